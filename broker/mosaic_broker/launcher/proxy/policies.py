"""What one proxy allows, and how it refuses the rest.

The launcher works out a `Policy` once. `Permits` applies it to each host, and asks the daemon
every time, so that a host which the human allows is open at once. The proxy of a project's own
commands has no daemon to ask, and keeps a record of their `Traffic` instead.
"""

import socket
from ipaddress import ip_address
from typing import Literal

import trio
from msgspec import Struct

from mosaic_broker.host import destinations
from mosaic_broker.host.destinations import Destination
from mosaic_broker.launcher.proxy.logins import Login
from mosaic_client.awaiting import AsyncLink
from mosaic_schema.egress import RefuseHost
from mosaic_schema.errors import Refusal
from mosaic_schema.methods import Method, R
from mosaic_schema.operator import Operator
from mosaic_schema.wire import Nothing, Request

#: In a sealed sandbox. It lies above the ports that the kernel hands out.
PORT = 61128
PROXY_ADDRESS = Destination("127.0.0.1", PORT)

_ANSWER_SECONDS, _REST_SECONDS = 5, 1
_AWAY = "The bus is away, so nobody can be asked now. Try again later."
_LISTED = "The operator can add it to `network.allow`."
_REMEMBERED = 50


class Route(Struct, frozen=True):
    """A fixed way to one API, at `/<name>`, which puts the real key in the placeholder's place."""

    name: Literal["model", "forge"]
    upstream: str
    key: str | None
    #: In place of a key. Its token says which API takes it, unless the role names an address.
    login: Login | None = None

    def __repr__(self) -> str:
        return f"Route({self.name})"


class Policy(Struct, frozen=True):
    #: If not, the run has the machine's network, and the proxy serves only its routes.
    sealed: bool
    #: The entries that count until the daemon gives newer ones.
    allowed: list[str] = []
    #: Hosts that the operator's other settings name, and that may have any address.
    trusted: list[str] = []
    #: Hosts that the harness tries by itself. They are refused without a word to anyone.
    chatter: list[str] = []
    routes: list[Route] = []
    #: Stands for each key. On the machine's own loopback it also keeps other users out.
    placeholder: str = ""


class Traffic(Struct):
    """What the proxy has seen of one of a project's own commands."""

    refused: list[RefuseHost] = []
    #: Whether it let the command through to any host. None where there is no proxy to tell.
    used: bool | None = None
    #: Why the last allowed host that gave no answer did not.
    unreachable: str | None = None


class Refused(Exception):
    """The proxy's own answer to a request. `kind` is for the error's JSON."""

    def __init__(self, status: int, message: str, kind: str = "permission_error") -> None:
        self.status, self.message, self.kind = status, f"Mosaic Bus: {message}", kind


class Unreachable(Refused):
    """Nothing was sent."""

    def __init__(self, where: object, why: str) -> None:
        self.cause = f"{where} cannot be reached: {why}."
        super().__init__(502, f"{self.cause} Try again later.", "api_error")


class Daemon:
    """The proxy's calls to the daemon, which may be away.

    One call at a time, so that a thousand connections take no more of the daemon than one.
    """

    def __init__(self, path: str) -> None:
        self._link = AsyncLink(path, patience=0)
        self._calling = trio.Lock()
        self._silent_until = 0.0

    async def ask(self, method: Method[..., R], request: Request) -> R | None:
        """None if it cannot say."""
        async with self._calling:
            if trio.current_time() > self._silent_until:
                with trio.move_on_after(_ANSWER_SECONDS):
                    try:
                        return await self._link.call(method, request)
                    except Refusal:
                        return None
                self._silent_until = trio.current_time() + _REST_SECONDS
        return None


class Permits:
    """Decides whether the run may reach a host, and at which addresses."""

    def __init__(self, policy: Policy, daemon: Daemon | None) -> None:
        self._daemon = daemon
        #: Kept for a caller that has no daemon to tell.
        self.traffic = Traffic(used=False)
        self._allowed = list(map(destinations.entry, policy.allowed))
        self._trusted = list(map(destinations.entry, policy.trusted))
        self._chatter = list(map(destinations.entry, policy.chatter))

    def take_traffic(self) -> Traffic:
        """Since the last call."""
        traffic, self.traffic = self.traffic, Traffic(used=False)
        return traffic

    @property
    def on_loopback(self) -> list[Destination]:
        """The machine's own servers that are allowed. A tool asks no proxy for these."""
        return [to for to in self._allowed + self._trusted if to.address and to.address.is_loopback]

    async def refresh(self) -> None:
        if self._daemon and (permits := await self._daemon.ask(Operator.permits, Nothing())):
            self._allowed = list(map(destinations.entry, permits.hosts))

    async def ways_to(self, wanted: Destination, *, resolve: bool) -> list[Destination]:
        """What may be dialled. A name is resolved once, unless an upstream proxy is to do that."""
        trusted = destinations.allows(self._trusted, wanted)
        if not trusted:
            await self.refresh()
            if not destinations.allows(self._allowed, wanted):
                advice = await self._refuse(wanted, RefuseHost(str(wanted.as_entry)))
                raise Refused(403, f"{wanted.as_entry} is not an allowed host. {advice}")
        if wanted.address or not resolve:
            self.traffic.used = True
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
        self.traffic.used = True
        return ways

    async def _refuse(self, wanted: Destination, refusal: RefuseHost) -> str:
        refused = self.traffic.refused
        if not self._daemon and refusal not in refused and len(refused) < _REMEMBERED:
            refused.append(refusal)
        if not self._daemon or destinations.allows(self._chatter, wanted):
            return _LISTED
        recorded = await self._daemon.ask(Operator.refuse_host, refusal)
        return recorded.advice if recorded else _AWAY
