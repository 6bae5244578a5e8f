"""A subscription's login, kept where no run can see it.

A business has one folder for each harness, in `<dataRoot>/logins`:

    team.json         what `busctl login` got. Every role borrows it
    roles/ROLE.json   what was found in that role's home. Only that role borrows it, since a run may
                      have written it, and only while the team has none
    inside/ROLE       says that the role's login is meant to lie in its home
    lock              held by whoever changes one of these files

Each file is in the harness's own format, which its `Subscription` knows.
"""

import fcntl
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from mosaic_broker.host import files
from mosaic_broker.host.places import private_folder

Content = dict[str, Any]
#: What reading JSON of the wrong shape raises.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


@dataclass(frozen=True)
class Token:
    secret: str = field(repr=False)
    #: The address of the model's API that takes it.
    api: str
    refresh: str | None = field(default=None, repr=False)
    expires_at: float | None = None
    #: What the API wants beside it.
    headers: dict[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for text in (self.secret, *self.headers.values()):
            if not (text and text.isascii() and text.isprintable()):
                raise ValueError("It cannot be sent in a header.")


class Subscription(ABC):
    """How one harness keeps its login, and how its vendor renews it."""

    #: Below the home.
    file: ClassVar[str]
    token_url: ClassVar[str]
    #: The model's own requests, as method and path. No other gets the token.
    requests: ClassVar[tuple[str, ...]]
    #: With one of these in its environment, the harness has another way to a model.
    other_access: ClassVar[tuple[str, ...]]
    #: The harness's own variable for what `model.baseUrl` says.
    url_variable: ClassVar[str | None] = None

    @abstractmethod
    def token(self, content: Content) -> Token:
        """Raises one of `MALFORMED` if there is none."""

    @abstractmethod
    def refresh_request(self, content: Content) -> Content:
        """The body to send to `token_url`."""

    @abstractmethod
    def refreshed(self, content: Content, reply: Content) -> Content:
        """The file's content, with the tokens of that request's reply."""

    def without_login(self, content: Content) -> Content:
        """What else the harness keeps in the file."""
        return {}

    def variables(self, content: Content, placeholder: str) -> dict[str, str]:
        """What the harness needs in order to send the placeholder as it would its login."""
        return {}

    def parse(self, data: bytes | None) -> Content | None:
        """None unless it holds a login."""
        with suppress(*MALFORMED):
            content: Content = json.loads(data or b"")
            self.token(content)
            return content
        return None

    def in_home(self, home: Path) -> Content | None:
        return self.parse(files.read_below(home, self.file))


@dataclass(frozen=True)
class Login:
    """The login that one role borrows. It is read anew for each use, since others renew it."""

    subscription: Subscription
    folder: Path
    role: str
    #: The role's `model.baseUrl`. The team's login goes to the vendor alone, and never there.
    base_url: str | None = None

    @property
    def team_file(self) -> Path:
        return self.folder / "team.json"

    @property
    def file(self) -> Path:
        if self.team_file.exists() and not self.base_url:
            return self.team_file
        return self._own_file

    @property
    def way_out(self) -> str:
        return f"`busctl login {self.role}{' --inside' if self.base_url else ''}`"

    @property
    def is_inside(self) -> bool:
        return self._inside_mark.exists()

    def set_inside(self, inside: bool) -> None:
        if inside:
            files.replace(self._inside_mark, b"", sync=True)
        else:
            self._inside_mark.unlink(missing_ok=True)

    def read(self) -> Content | None:
        file = self.file
        return self.subscription.parse(files.read_below(file.parent, file.name))

    def find(self, home: Path | None) -> Content | None:
        """Also one that `move_out` has yet to take from the role's home."""
        return self.read() or (self.subscription.in_home(home) if home else None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with open(private_folder(self.folder) / "lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def move_out(self, home: Path) -> None:
        """Takes a login out of the role's home, once a copy is on the disk. No link is followed."""
        if self.is_inside or not (content := self.subscription.in_home(home)):
            return
        with self.locked():
            file = self._own_file
            earlier = file.read_bytes() if file.exists() else None
            if earlier is not None and self.subscription.parse(earlier) != content:
                name = f"{self.role}.{hashlib.sha256(earlier).hexdigest()[:12]}.json"
                _write(self.folder / "replaced" / name, earlier)
            save(file, content)
        with files.below(home, self.subscription.file) as path:
            if rest := self.subscription.without_login(content):
                files.replace(path, json.dumps(rest).encode(), sync=True)
            else:
                path.unlink()

    @property
    def _own_file(self) -> Path:
        return self.folder / "roles" / f"{self.role}.json"

    @property
    def _inside_mark(self) -> Path:
        return self.folder / "inside" / self.role


def save(file: Path, content: Content) -> None:
    """Whole or not at all, and on the disk when it returns. Hold the lock."""
    _write(file, json.dumps(content).encode())


def _write(file: Path, data: bytes) -> None:
    files.replace(file, data, sync=True)
    for folder in file.parents[:2]:  # Its own folder may be new.
        files.sync(folder)
