"""Where a run may connect: strict names, the entries of `network.allow`, and the address rules."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address

#: What an entry without a port allows.
WEB_PORTS = (80, 443)

_AUTHORITY = re.compile(r"(\[[0-9A-Fa-f:.]+]|[A-Za-z0-9_.-]+)(?::([1-9][0-9]{0,4}))?")
#: The last label starts with a letter, because a resolver takes 0x7f.1 and 127.1 for addresses.
_NAME = re.compile(r"([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9_-]{0,62}")
_LONGEST_NAME = 253
_GLOBAL_UNICAST, _NAT64 = ip_network("2000::/3"), ip_network("64:ff9b::/96")
#: These look public. The first is a cloud's service for its own machines, and the rest are relays.
_SPECIAL = tuple(
    map(
        ip_network, ("168.63.129.16/32", "192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16")
    )
)


class Destination(NamedTuple):
    """A normalised host and port. Only an allow-list's entry may lack a port, or have a `*.`."""

    host: str
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def address(self) -> Address | None:
        is_name = ":" not in self.host and not self.host.rpartition(".")[2].isdigit()
        return None if is_name else ip_address(self.host)

    @property
    def as_entry(self) -> "Destination":
        """The entry that a person would write for it."""
        return self._replace(port=None) if self.port in WEB_PORTS and not self.address else self


def parse(authority: str, port: int | None = None) -> Destination:
    """`port` is the default. Raises ValueError."""
    found = _AUTHORITY.fullmatch(authority)
    if not found or int(found[2] or 0) > 65535:
        raise ValueError("it is not of the form host or host:port")
    host = found[1].lower().removesuffix(".")
    if host.startswith("["):
        address = IPv6Address(host[1:-1])
        host = str(address.ipv4_mapped or address)
    elif host == "localhost":
        host = "127.0.0.1"
    elif len(host) > _LONGEST_NAME or not _NAME.fullmatch(host):
        try:
            host = str(IPv4Address(host))
        except ValueError:
            raise ValueError("it is neither a host's name nor an address") from None
    return Destination(host, int(found[2]) if found[2] else port)


def of_url(url: str) -> Destination:
    parts = urlsplit(url)
    return parse(parts.netloc.rpartition("@")[2], 80 if parts.scheme == "http" else 443)


def entry(text: str) -> Destination:
    """An item of `network.allow`. Raises ValueError."""
    wildcard = "*." if text.strip().startswith("*.") else ""
    found = parse(text.strip().removeprefix(wildcard))
    if found.address and (wildcard or not found.port):
        raise ValueError("an address needs its port, and takes no `*`")
    return found._replace(host=wildcard + found.host)


def allows(entries: Iterable[Destination], wanted: Destination) -> bool:
    def covers(host: str) -> bool:
        within = host.startswith("*.") and wanted.host.endswith(host[1:])
        return host == wanted.host or within

    return any(
        covers(host) and wanted.port in ([port] if port else WEB_PORTS) for host, port in entries
    )


def is_public(address: Address) -> bool:
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    routed = address.version == 4 or address in _GLOBAL_UNICAST
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return routed and address.is_global and not special


def may_dial(entries: Iterable[Destination], address: Address, port: int | None) -> bool:
    """For an address that an allowed name has turned out to have."""
    return is_public(address) or Destination(str(address), port) in entries


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
