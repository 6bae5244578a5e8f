"""What `busctl t3 setup` has made: the pairing with T3 Code, and each role's thread."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from mosaic_broker.config import editing
from mosaic_broker.config.model import Config


class Pairing(Struct, frozen=True):
    #: T3's data folder.
    home: str
    environment: str
    #: It can start an unconfined agent, so it lies where no run can see it.
    token: str
    expires: float
    #: One that the operator has accepted, besides those that the adapter knows.
    version: str | None = None

    def __repr__(self) -> str:
        return f"Pairing({self.home})"


class Seats:
    def __init__(self, config: Config) -> None:
        self._pairing = config.folder / "keys" / "t3"
        self._root = config.data_root / "t3"

    def pairing(self) -> Pairing | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._pairing.read_bytes(), type=Pairing)
        return None

    def pair(self, pairing: Pairing) -> None:
        editing.replace(self._pairing, msgspec.json.encode(pairing))

    def folder(self, business: str, role: str) -> Path:
        """It has the role's `agent`, which T3 starts, and the id of its `thread`."""
        return self._root / business / role

    def thread(self, business: str, role: str) -> str | None:
        with suppress(OSError):
            return (self.folder(business, role) / "thread").read_text().strip()
        return None
