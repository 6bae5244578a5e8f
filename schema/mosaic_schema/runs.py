"""Runs, and the roles they hold."""

from typing import Annotated, Any, get_args

from msgspec import Meta, field

from mosaic_schema.activity import State
from mosaic_schema.reports import Grant
from mosaic_schema.wire import Id, Line, Reply, Request, Scoped, Seq, Text


class Identity(Reply):
    business: str
    project: str
    role: str
    run: str
    holder: bool
    confined: bool
    within_role: list[str]
    cross_role: list[str]
    reporting: Grant
    team: list[str]
    tools: Annotated[list[str], Meta(description="Those that `mosaic mcp` offers it.")]


class Release(Request):
    reason: Line | None = None


class Reference(Request):
    """Where a secret is: a file, or an environment variable. Never the secret itself."""

    file: Text | None = None
    env: Text | None = None


class Prepare(Scoped):
    role: Id
    project: Id | None = None


class LaunchPlan(Reply):
    """What the launcher needs to know of the configuration in force."""

    business: str
    project: str
    role: str
    project_root: str
    data_root: str
    variables: dict[str, Any]
    prompt: str
    credentials: dict[str, Reference]
    withheld: list[Reference]
    protected: list[str]
    worked_in: list[str]
    digest: str
    routed: Annotated[
        dict[str, Reference], Meta(description="For the supervisor's routes. The run lacks them.")
    ] = field(default_factory=dict)


class Guards(Request):
    """What is really in force for a run."""

    sealed: Annotated[bool, Meta(description="Its one way out is the proxy.")] = False
    metered: Annotated[bool, Meta(description="It reaches its model by the route.")] = False
    seccomp: bool = False
    memory_megabytes: Seq | None = None
    processes: Seq | None = None
    tmp_megabytes: Seq | None = None
    subscription: Annotated[bool, Meta(description="A subscription pays for its model.")] = False


class Launch(Scoped):
    role: Id
    digest: Annotated[Id, Meta(description="Of the plan that the launcher followed.")]
    cwd: Text
    workspace: Text
    confined: bool
    harness: Id
    project: Id | None = None
    unit: Line | None = None
    address: Line | None = None
    source_revision: Line | None = None
    detached: bool | None = None
    requested_by: Annotated[Id, Meta(description="The role that asked for it.")] | None = None
    headless: bool | None = None
    effect: Annotated[Seq, Meta(description="The stored launch that this answers.")] | None = None
    guards: Guards | None = None


class Launched(Reply):
    run: str
    mark: Annotated[int, Meta(description="The hard RLIMIT_LOCKS that the run must carry.")]


class CheckedIn(Launched):
    paused: bool = False
    stopping: bool = False


class Finish(Request):
    exit_code: Annotated[int, Meta(ge=0, le=255)]
    stopped: bool | None = None
    problem: Annotated[Text, Meta(description="What the human is to be told.")] | None = None
    out_of_memory: bool | None = None


class Halt(Scoped):
    role: Annotated[Id, Meta(description="Leave out to stop every run.")] | None = None


class Halted(Reply):
    roles: list[str]
    pids: list[int]


class Start(Scoped):
    role: Id


class Pause(Scoped):
    role: Id
    paused: bool


class Revoke(Scoped):
    role: Id
    reason: Text


class Revoked(Reply):
    role: str
    run: str
    decision: str


class AskStatus(Scoped):
    by_person: Annotated[bool, Meta(description="Counts as the human's input.")] | None = None


_STATES = f"Such as {', '.join(get_args(State))}. Unheld, also restarting or failed."


class RoleStatus(Reply):
    """A role instance, and the run that holds it."""

    business: str
    role: str
    unread: int
    run: str | None = None
    since: str | None = None
    project: str | None = None
    harness: str | None = None
    confinement: str | None = None
    network: str | None = None
    detached: bool = False
    paused: bool = False
    pid: int | None = None
    headless: bool = False
    state: Annotated[str, Meta(description=_STATES)] | None = None
    state_note: Annotated[str, Meta(description="Why it is in that state.")] | None = None
    active_at: Annotated[str, Meta(description="Its last sign of life.")] | None = None
    guards: Guards | None = None

    @property
    def can_be_stopped(self) -> bool:
        return bool(self.run) or self.state == "restarting"


class TeamStatus(Reply):
    roles: list[RoleStatus]
    open_decisions: int
    unread: int
    reload_needed: bool
    pid: int
    version: str
    projects: Annotated[dict[str, list[str]], Meta(description="By business.")] = field(
        default_factory=dict
    )


class Reloaded(Reply):
    businesses: list[str]
    warnings: list[str] = field(default_factory=list)
