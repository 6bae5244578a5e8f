"""Keeps the contracts that the bus ships up to date in a configuration, unless they were edited."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mosaic_broker.config.editing import SHIPPED, replace
from mosaic_broker.config.files import read_text
from mosaic_schema.errors import InvalidConfiguration

#: The digests of each contract as it was shipped before. Add the old one when a text changes.
_EARLIER = {
    "contracts/team.md": ("2a5cac8c942b00f9",),
    "roles/coder.md": ("40c4feccf45f0951", "7a7255c41ccb5b84"),
    "roles/cto.md": ("293ed9baabfbb3d6", "b95abc6d7cee8bc9"),
    "roles/pm.md": ("3a283aad3ef56ba2", "e346a253f2916efb", "f88328c441142960"),
    "roles/reviewer.md": ("4022527413c3d871", "ab854e6d0f05a214"),
}


def renew(folder: Path) -> list[Path]:
    """Replaces each that is still an earlier version's. Returns those that it has replaced."""
    renewed = []
    for name in outdated(folder):
        with suppress(OSError):  # A folder that is kept read-only. `doctor` then names it.
            replace(folder / name, (SHIPPED / name).read_bytes())
            renewed.append(folder / name)
    return renewed


def outdated(folder: Path) -> list[str]:
    """The names of those that are still an earlier version's."""
    return [name for name, text in _installed(folder) if _digest(text) in _EARLIER[name]]


def edited(folder: Path) -> Iterator[tuple[Path, Path, bool]]:
    """Each that no version has shipped, today's text, and whether it only adds to that."""
    for name, text in _installed(folder):
        shipped = read_text(SHIPPED / name)
        if _digest(text) not in (_digest(shipped), *_EARLIER[name]):
            lines = {line.strip() for line in text.splitlines()}
            yield (
                folder / name,
                SHIPPED / name,
                lines >= {line.strip() for line in shipped.splitlines()},
            )


def _installed(folder: Path) -> Iterator[tuple[str, str]]:
    for name in _EARLIER:
        with suppress(InvalidConfiguration):
            yield name, read_text(folder / name)


def _digest(text: str) -> str:
    """Of the words alone, since an editor or git may have changed the ends of the lines."""
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:16]
