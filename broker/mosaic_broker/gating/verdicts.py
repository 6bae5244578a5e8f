"""What the classifier is told about a call, and what it answers."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Surroundings(NamedTuple):
    cwd: str
    #: Branch globs; main and master are among them.
    protected: list[str]
    #: Globs. A push to an unprotected branch outside them counts as protected.
    working: list[str]
    #: The project's forge, as `host:port`, or as a host alone where its port is not known.
    forges: frozenset[str]
    #: Git is asked only about real paths inside these; anything else is unresolved. None: anywhere.
    reach: list[Path] | None
    #: The run's HOME, for `~` and its global git settings.
    home: Path | None
    #: For an action, the first words of the project's own commands that take it.
    commands: Mapping[str, list[str]] = {}
    #: The spellings of the remote for which the bus itself judges pushes. None: it judges none.
    carried: list[str] | None = None


class Finding(NamedTuple):
    action: str
    #: Exact, one line, at most 1000 characters, never a secret.
    target: str
    #: Another part of the call could change what this does, so no approval can be bound to it.
    alone: bool = False
