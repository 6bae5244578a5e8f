"""What a harness's module provides: its command line, and its side of a headless conversation.

`Harness` is the first, and is used for every launch. `Protocol` is the second: it does no I/O, and
turns the harness's own messages into the events below, on which launcher/headless.py acts.
"""

import json
import shlex
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from mosaic_broker.config.variables import T3, Settings, settings_of
from mosaic_broker.host import files, processes
from mosaic_broker.launcher import harness_start
from mosaic_broker.launcher.harness_start import Order
from mosaic_broker.launcher.proxy.logins import Login, Subscription
from mosaic_broker.launcher.run_files import RunFiles
from mosaic_schema.activity import FailureKind
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan, Reference

#: The variable in which a harness finds its `model` credential, also one that is kept in a file.
KEY_VARIABLE = "MOSAIC_CREDENTIAL_MODEL"
#: An interactive harness can only be woken once it has ended a turn, so it gets a first one.
FIRST_PROMPT = "You have just taken your seat. Deal with any mail, then end your turn."
#: The bus gives a failed turn again, and shows that. So a harness need not try for long.
OWN_RETRIES = 2
#: What a host is given as the model, where the role names none.
ANY_MODEL = "default"
ANTHROPIC_API = "https://api.anthropic.com"
OPENAI_API = "https://api.openai.com/v1"

Message = dict[str, Any]


class Ready(NamedTuple):
    """The harness can be given a turn."""


class Named(NamedTuple):
    conversation: str


class Began(NamedTuple):
    """A turn has begun. A harness may begin one by itself, when work in the background ends."""


class Thinking(NamedTuple):
    """The model is producing something that cannot be shown yet."""


class Said(NamedTuple):
    text: str


class Called(NamedTuple):
    tool: str
    arguments: object


class Returned(NamedTuple):
    output: object


class Used(NamedTuple):
    """Tokens since the last such event. `input` leaves out those that were `cached`."""

    input: int
    cached: int
    output: int
    cost_usd: float | None = None


class Retrying(NamedTuple):
    """The harness met an error, and tries again by itself."""

    detail: str


class NotCompacted(NamedTuple):
    """The harness has failed to shorten its conversation, and may well try again."""

    detail: str


class Ended(NamedTuple):
    """The turn is over. An error's `kind` is left out where only its words tell it."""

    error: str | None = None
    kind: FailureKind | None = None
    resets_at: float | None = None


class Refused(NamedTuple):
    """The harness cannot start or resume its conversation."""

    detail: str


class Delegated(NamedTuple):
    """An event of a sub-agent, which may outlast the turn that started it."""

    event: "Event"


Work = Thinking | Said | Called | Returned
Event = Ready | Named | Began | Work | Used | Retrying | NotCompacted | Ended | Refused | Delegated


class Protocol(ABC):
    """One process's protocol, without I/O. Whatever the harness asks is answered at once."""

    def __init__(self, harness: "Harness", send: Callable[[Message], None]) -> None:
        self.harness, self.send = harness, send

    @abstractmethod
    def start(self, conversation: str | None) -> None:
        """Leads to `Ready` or `Refused`."""

    @abstractmethod
    def turn(self, text: str) -> None:
        """Leads to `Ended`."""

    @abstractmethod
    def interrupt(self) -> None:
        """Leads to `Ended` sooner."""

    @abstractmethod
    def receive(self, message: Message) -> Iterator[Event]:
        """Nothing, for a message that it does not know."""

    def from_host(self, message: Message) -> list[Message]:
        """What the harness gets for a message of a program that hosts it."""
        return [message]

    def overhear(self, message: Message) -> list[Message] | None:
        """None if the harness's message is for its host. Else what the harness gets for it."""
        return None


@dataclass
class Harness(ABC):
    """A harness as one launch sets it up. It is wired by flags, for that launch alone."""

    #: Also the name of its program.
    name: ClassVar[str]
    tested_version: ClassVar[str]
    protocol: ClassVar[type[Protocol]]
    #: Whether flags can keep it under the role's `tools`. If not, its hook does.
    has_tool_switches: ClassVar[bool] = True
    #: None if the route cannot lend it a login.
    subscription: ClassVar[Subscription | None] = None
    #: What it needs to reach with a login of its own, where there is no route.
    login_hosts: ClassVar[tuple[str, ...]]
    #: What it tries by itself, and does well without. In a terminal it may try more.
    chatter: ClassVar[tuple[str, ...]]
    terminal_chatter: ClassVar[tuple[str, ...]] = ()

    plan: LaunchPlan
    run_files: RunFiles
    socket: Path
    cwd: Path
    #: The role's own, or for an unconfined run the operator's.
    home: Path
    confined: bool
    #: The address of the proxy's route to the model, which then stands for `model.baseUrl`.
    route_url: str | None = None
    #: Whether that route lends it a login.
    borrows_login: bool = False

    @classmethod
    def login_of(cls, data_root: Path, business: str, role: str, url: str | None) -> Login | None:
        """Where the role's login is kept, if there is one. `url` is its `model.baseUrl`."""
        if not cls.subscription:
            return None
        return Login(cls.subscription, data_root / "logins" / business / cls.name, role, url)

    @classmethod
    def has_other_provider(cls, home: Path) -> bool:
        """Whether its own settings choose a provider that takes no login."""
        return False

    @classmethod
    @abstractmethod
    def usual_url(cls, settings: Settings, key: Reference) -> str | None:
        """The `model.baseUrl` that it has when none is set. None if that is in doubt."""

    @abstractmethod
    def command(self) -> list[str]:
        """Adds the files that it names to the run files."""

    @abstractmethod
    def login(self) -> list[str]:
        """The command with which a person logs in."""

    def resuming(self, conversation: str) -> list[str]:
        """Further arguments for a headless start, unless the protocol resumes by itself."""
        return []

    def for_host(self, given: Sequence[str]) -> list[str]:
        """Those of a host's arguments that count. The others hold its token, or are the bus's."""
        return []

    def adjust(self, env: dict[str, str]) -> None:
        """Changes the run's environment."""
        return

    def prepare_home(self) -> None:
        """Answers first-run prompts that no flag can. Called only for a role's own home."""
        return

    def with_harness_start(self, command: list[str]) -> list[str]:
        """The command behind `harness_start`, which adds what the repository has for it."""
        find_program(self.name)
        order = Order(
            scratch=str(self.scratch),
            confined=self.confined,
            has_shell="bash" in self.settings.tools,
            gate=self.hook_command,
            model=self.model,
            thinking=self.settings.thinking,
        )
        file = self.run_files.add("start.json", json.dumps(order._asdict(), indent=2))
        return [*processes.module_command(harness_start.__name__), file, *command]

    @property
    def scratch(self) -> Path:
        """For the files that `harness_start` makes. A sandbox has a /tmp of its own."""
        return Path("/tmp/.mosaic-harness") if self.confined else self.run_files.folder / "harness"

    @property
    def hook_command(self) -> str:
        return shlex.join([str(self.run_files.mosaic), "hook", self.name])

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.plan.variables)

    @property
    def headless(self) -> bool:
        return self.hosted or self.settings.harness_mode == "headless"

    @property
    def hosted(self) -> bool:
        """Whether T3 Code gives it its turns, in the supervisor's place."""
        return self.settings.harness == T3

    @property
    def model(self) -> str | None:
        return self.settings.model or self.settings.execution_model

    @property
    def base_url(self) -> str | None:
        return self.route_url or self.settings.model_base_url

    @property
    def key(self) -> Reference | None:
        return (self.plan.credentials | self.plan.routed).get("model")

    @property
    def mcp_server(self) -> dict[str, Any]:
        env = {"MOSAIC_BUS_SOCKET": str(self.socket)}
        return {"command": str(self.run_files.mosaic), "args": ["mcp"], "env": env}


def find_program(name: str, folder: Path = Path()) -> Path:
    """On PATH, or from `folder` if its name has a slash."""
    if not (found := shutil.which(str(folder / name) if "/" in name else name)):
        raise LaunchRefused(
            f"There is no program {name!r} on PATH. Install it, give another command after `--`, "
            "or set the role's `harness` or `command`."
        )
    return Path(found).absolute()


def flag(name: str, value: str | None) -> list[str]:
    return [name, value] if value else []


def read_in_home(home: Path, name: str) -> str | None:
    """Follows no link. Empty if there is no such file, and None if it is no plain text file."""
    if (content := files.read_below(home, name)) is not None:
        with suppress(UnicodeError):
            return content.decode("utf-8-sig")
    return None
