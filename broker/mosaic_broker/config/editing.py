"""Changes to configuration files, which are shown first and then made whole or not at all."""

import difflib
import json
from pathlib import Path
from typing import Any

from mosaic_broker.config import loading
from mosaic_broker.config.files import read_json, read_text
from mosaic_broker.config.scaffold import as_text
from mosaic_broker.host import files
from mosaic_broker.host.places import Places


class Draft:
    def __init__(self) -> None:
        self._before: dict[Path, str] = {}
        self._files: dict[Path, dict[str, Any]] = {}

    def open(self, path: Path, new: dict[str, Any] | None = None) -> dict[str, Any]:
        """The file's content, to be changed in place. `new` stands for a file that is not there."""
        if path not in self._files:
            exists = new is None or path.exists()
            if exists:
                read_json(path)  # For its refusals.
            self._files[path] = json.loads(read_text(path)) if exists else new or {}
            self._before[path] = as_text(self._files[path]) if exists else ""
        return self._files[path]

    @property
    def changed(self) -> list[Path]:
        return [path for path, found in self._files.items() if as_text(found) != self._before[path]]

    def diff(self) -> str:
        return "".join(
            line
            for path in self.changed
            for line in difflib.unified_diff(
                self._before[path].splitlines(True),
                as_text(self._files[path]).splitlines(True),
                str(path),
                str(path),
                n=1,
            )
        )

    def apply(self, places: Places) -> None:
        """If the result does not load, every file is put back as it was."""
        saved = {path: path.read_bytes() if path.exists() else None for path in self.changed}
        try:
            for path in saved:
                replace(path, as_text(self._files[path]).encode())
            loading.load(places)
        except BaseException:
            for path, content in saved.items():
                path.unlink(missing_ok=True) if content is None else replace(path, content)
            raise


def replace(path: Path, content: bytes) -> None:
    """A link, as to a repository of dotfiles, stays a link. A new file gets mode 0600."""
    path = path.resolve()
    files.replace(path, content, mode=path.stat().st_mode & 0o777 if path.exists() else 0o600)
