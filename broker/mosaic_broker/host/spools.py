"""Counts that the daemon does not have yet, as files that outlast the supervisor."""

from contextlib import suppress
from pathlib import Path

import msgspec

from mosaic_broker.host import files
from mosaic_schema.egress import Use


def spools(data_root: Path) -> Path:
    """It has a folder for each run, named by the run's id."""
    return data_root / "usage"


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, use: Use) -> None:
        files.replace(self.folder / use.id, msgspec.json.encode(use))

    def remove(self, id: str) -> None:
        (self.folder / id).unlink(missing_ok=True)

    def read(self) -> list[Use]:
        found = []
        for file in self.folder.glob("[!.]*"):
            with suppress(OSError, msgspec.DecodeError):  # A power cut may leave one empty.
                found.append(msgspec.json.decode(file.read_bytes(), type=Use))
        return found
