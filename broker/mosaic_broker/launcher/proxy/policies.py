"""What one proxy allows, as the launcher has worked it out."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from mosaic_broker.launcher.proxy.logins import Login
from mosaic_schema.egress import RefuseHost

#: In a sealed sandbox. It lies above the ports that the kernel hands out.
PORT = 61128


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


class Home(Struct, frozen=True):
    """Where a run's proxy reports. A project's own commands have a proxy that does not."""

    socket: Path
    spool: Path


class Traffic(Struct, frozen=True):
    """What such a proxy has seen of one command."""

    refused: list[RefuseHost] = []
    #: Whether it let the command through to any host. None where there is no proxy to tell.
    used: bool | None = None
    #: Why the last allowed host that gave no answer did not.
    unreachable: str | None = None
