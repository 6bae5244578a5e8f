"""Decides whether the run may reach a host, and at which addresses."""

import socket
from ipaddress import ip_address

import trio

from mosaic_broker.host import destinations
from mosaic_broker.host.destinations import Destination
from mosaic_broker.proxy.clients import Refused
from mosaic_broker.proxy.policies import Policy
from mosaic_broker.proxy.reporting import Daemon
from mosaic_broker.proxy.upstreams import Unreachable
from mosaic_schema.egress import RefuseHost
from mosaic_schema.operator import Operator
from mosaic_schema.wire import Nothing

_AWAY = "The bus is away, so nobody can be asked now. Try again later."
_LISTED = "The operator can add it to `network.allow`."
_REMEMBERED = 50


class Permits:
    def __init__(self, policy: Policy, daemon: Daemon | None) -> None:
        self._daemon = daemon
        #: Where no daemon is told: the hosts that were refused, and whether any was let through.
        self.refused: list[RefuseHost] = []
        self.used = False
        self._allowed, self._trusted, self._chatter = (
            list(map(destinations.entry, each))
            for each in (policy.allowed, policy.trusted, policy.chatter)
        )

    @property
    def on_loopback(self) -> list[Destination]:
        """The machine's own servers that are allowed. A tool asks no proxy for these."""
        found = (
            to for to in self._allowed + self._trusted if to.address and to.address.is_loopback
        )
        return list(dict.fromkeys(found))

    async def refresh(self) -> None:
        if self._daemon and (permits := await self._daemon.ask(Operator.permits, Nothing())):
            self._allowed = list(map(destinations.entry, permits.hosts))

    async def ways_to(self, wanted: Destination, *, resolve: bool) -> list[Destination]:
        """What may be dialled. A name is resolved once, unless an upstream proxy is to do that."""
        if not (trusted := destinations.allows(self._trusted, wanted)):
            await self.refresh()
            if not destinations.allows(self._allowed, wanted):
                advice = await self._refuse(wanted, RefuseHost(str(wanted.as_entry)))
                raise Refused(403, f"{wanted.as_entry} is not an allowed host. {advice}")
        if wanted.address or not resolve:
            self.used = True
            return [wanted]
        try:
            found = await trio.socket.getaddrinfo(wanted.host, 0, type=socket.SOCK_STREAM)
        except OSError:
            raise Unreachable(wanted, "its name cannot be resolved") from None
        addresses = list(dict.fromkeys(ip_address(each[4][0]) for each in found))
        ways = [
            Destination(str(address), wanted.port)
            for address in addresses
            if trusted or destinations.may_dial(self._allowed, address, wanted.port)
        ]
        if not ways:
            private = Destination(str(addresses[0]), wanted.port)
            advice = await self._refuse(wanted, RefuseHost(str(private), wanted.host))
            raise Refused(403, f"{wanted.host} leads to the private address {private}. {advice}")
        self.used = True
        return ways

    async def _refuse(self, wanted: Destination, refusal: RefuseHost) -> str:
        if not self._daemon and refusal not in self.refused and len(self.refused) < _REMEMBERED:
            self.refused.append(refusal)
        if not self._daemon or destinations.allows(self._chatter, wanted):
            return _LISTED
        recorded = await self._daemon.ask(Operator.refuse_host, refusal)
        return recorded.advice if recorded else _AWAY
