"""What the classifier is told about a call, and what it answers."""

from pathlib import Path
from typing import NamedTuple


class Surroundings(NamedTuple):
    cwd: str
    #: Branch globs; main and master are among them.
    protected: list[str]
    #: A glob. If set, a push to an unprotected branch outside it counts as protected.
    working: str | None
    #: Lower-case host names of the project's forge.
    forges: frozenset[str]
    #: Git is asked only about real paths inside these; anything else is unresolved. None: anywhere.
    reach: list[Path] | None
    #: The run's HOME, for `~` and its global git settings.
    home: Path | None


class Finding(NamedTuple):
    action: str
    #: Exact, one line, at most 1000 characters, never a secret.
    target: str
    #: Another part of the call could change what this does, so no approval can be bound to it.
    alone: bool = False
