"""Token counts that the daemon does not have yet, as files that outlast the supervisor."""

from contextlib import suppress
from pathlib import Path

import msgspec

from mosaic_broker.host.places import private_folder
from mosaic_schema.egress import Use


def spools(data_root: Path) -> Path:
    """The folder that holds each run's spool, under the run's id."""
    return data_root / "usage"


class Spool:
    """A file for each request, in which the last whole line counts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, use: Use) -> None:
        # It appends, because each request waits for this and replacing a file is slower.
        with (private_folder(self.folder) / use.id).open("ab") as file:
            file.write(msgspec.json.encode(use) + b"\n")

    def remove(self, id: str) -> None:
        (self.folder / id).unlink(missing_ok=True)

    def read(self) -> list[Use]:
        found = {}
        for file in self.folder.glob("*"):
            with suppress(OSError, msgspec.DecodeError):  # A power cut may leave half a line.
                for line in file.read_bytes().splitlines():
                    found[file] = msgspec.json.decode(line, type=Use)
        return list(found.values())
