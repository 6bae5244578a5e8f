"""What a role's headless runs were told, said and did, as inert text of a bounded size."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mosaic_broker.host.places import private_folder
from mosaic_schema.inert import one_line, quoted

#: The file is set aside at this size, and replaces the one that was set aside before.
FILE_BYTES = 1024 * 1024
_TEXT_CHARACTERS, _OUTPUT_CHARACTERS = 8000, 1000
_SHORTEST_SECRET = 8
#: Where harnesses put the readable part of a tool's arguments or result.
_READABLE = ("command", "text", "content")


class Transcript:
    """Each line of an entry's text starts with `|`, so that no agent can forge an entry."""

    def __init__(self, data_root: Path, business: str, role: str, *, shown_on: int = 1) -> None:
        self._shown_on = shown_on
        self.file = data_root / "transcripts" / business / f"{role}.txt"
        self._earlier = self.file.with_name(f"{role}.txt.1")
        self._secrets: list[str] = []

    def keep_out(self, secrets: Iterable[str]) -> None:
        self._secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]

    def censored(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "(secret)")
        return text

    def write(self, heading: str, text: str = "", *, brief: bool = False) -> None:
        """Also shows the entry. A full disk or a closed terminal costs only the entry."""
        text = self.censored(text)
        size = _OUTPUT_CHARACTERS if brief else _TEXT_CHARACTERS
        entry = f"{time.strftime('%m-%d %H:%M:%S')} {one_line(self.censored(heading), 300)}\n"
        if text.strip():
            entry += quoted(f"{text[:size]}…" if len(text) > size else text) + "\n"
        with suppress(OSError):
            private_folder(self.file.parent)
            if self.file.exists() and self.file.stat().st_size > FILE_BYTES:
                self.file.replace(self._earlier)
            with self.file.open("ab") as file:
                file.write(entry.encode())
        with suppress(OSError):
            os.write(self._shown_on, entry.encode())

    def text(self) -> str | None:
        files = [file for file in (self._earlier, self.file) if file.exists()]
        return "".join(file.read_text("utf-8", "replace") for file in files) if files else None

    def follow(self) -> Iterator[str]:
        """What was set aside, then the file, and then each time what has been added to it."""
        yield self._earlier.read_text("utf-8", "replace") if self._earlier.exists() else ""
        while True:
            with (
                suppress(FileNotFoundError),
                self.file.open(encoding="utf-8", errors="replace") as file,
            ):
                while os.path.samestat(os.fstat(file.fileno()), self.file.stat()):
                    yield file.read()
                yield file.read()
            yield ""


def readable(value: object) -> str:
    """A tool's arguments or result, without the wrapping around plain text."""
    match value:
        case None | str():
            return value or ""
        case list():
            return "\n".join(map(readable, value))
        case dict() if not {"path", "file_path"} & value.keys():
            if name := next((name for name in _READABLE if name in value), None):
                return readable(value[name])
    return json.dumps(value, ensure_ascii=False)
