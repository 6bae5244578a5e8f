"""The variables: where each may be set, and how its values merge."""

import re
from collections.abc import Callable
from functools import reduce
from operator import or_
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta, Struct, convert, field, structs

from mosaic_broker.config.files import (
    Argument,
    Command,
    Count,
    Duration,
    EnvName,
    Location,
    Origin,
    Prefix,
    Snowflake,
    TimeOfDay,
    Url,
    Word,
)
from mosaic_broker.config.roles import Network, Tool
from mosaic_schema import limits
from mosaic_schema.egress import Tokens
from mosaic_schema.wire import Request

SYSTEM, BUSINESS, PROJECT, AGENT = "system", "business", "project", "agent"
T3, QUESTION = "t3", "question"
_TEAM = (BUSINESS, PROJECT, AGENT)
_SHARED = (BUSINESS, PROJECT)
# Agents commit to the project file, so it may not choose what runs or what a sandbox shows.
_PRIVATE = (BUSINESS, AGENT)

Merge = Callable[[Any, Any], Any]


def override(_: Any, new: Any) -> Any:
    return new


def intersect(old: list[str], new: list[str]) -> list[str]:
    return [item for item in old if item in new]


def union(old: list[str], new: list[str]) -> list[str]:
    return list(dict.fromkeys(old + new))


def union_by_key(old: dict[str, list[str]], new: dict[str, list[str]]) -> dict[str, list[str]]:
    return {key: union(old.get(key, []), new.get(key, [])) for key in old | new}


def narrowest(old: str, new: str) -> str:
    return min(old, new, key=get_args(Network).index)


def lowest(old: float, new: float) -> float:
    """Zero stands for no limit."""
    return min(old, new) or max(old, new)


Dollars = Annotated[float, Meta(ge=0, le=10**6)]


class Price(Request):
    """Where the cache's prices are left out, they are the input's."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    cache_write: Dollars | None = None


class Variable(NamedTuple):
    type: Any
    layers: tuple[str, ...]
    merge: Merge
    default: Any
    meaning: str


_DECLARED: dict[str, tuple[tuple[str, ...], Merge, Any, str]] = {}


def _variable(
    key: str, layers: tuple[str, ...], merge: Merge, default: Any, meaning: str, unset: Any = None
) -> Any:
    """`unset` stands in for a value that only a role has, where there is no role."""
    _DECLARED[key] = layers, merge, default, meaning
    return field(name=key, default_factory=lambda: unset if default is None else default)


# fmt: off
class Settings(Struct, frozen=True):
    """Every variable, declared once, with its value where the layers have been merged."""

    environment: Word | None = _variable(
        "environment", (SYSTEM,), override, None,
        "A label for this installation.")
    data_root: Location | None = _variable(
        "dataRoot", (SYSTEM,), override, None,
        "Holds the databases, and each role's home and clone.")
    execution_backend: Word | None = _variable(
        "execution.backend", (SYSTEM,), override, None,
        "Recorded with each launch. Runs always use bubblewrap.")
    execution_provider: Word | None = _variable(
        "execution.provider", (SYSTEM,), override, None,
        "Pi's model provider, where `model` is unset.")
    execution_model: Word | None = _variable(
        "execution.model", (SYSTEM,), override, None,
        "The model, where `model` is unset.")
    web_origin: Origin | None = _variable(
        "web.origin", (SYSTEM,), override, None,
        "The HTTPS address of the web desk, where it is behind a proxy.")
    web_port: Annotated[int, Meta(ge=1, le=65535)] | None = _variable(
        "web.port", (SYSTEM,), override, None,
        "The port on loopback that the web desk serves, if not 8470.")
    oidc_issuer: Url | None = _variable(
        "web.oidc.issuer", (SYSTEM,), override, None,
        "An OpenID provider with which to log in to the web desk.")
    oidc_client_id: Word | None = _variable(
        "web.oidc.clientId", (SYSTEM,), override, None,
        "The desk's id there, as a public client.")
    oidc_subjects: list[Word] | None = _variable(
        "web.oidc.subjects", (SYSTEM,), override, None,
        "The ids (`sub`) of the users who may log in that way.")
    harness: Word = _variable(
        "harness", _TEAM, override, "claude",
        "`claude`, `pi`, `codex` or `t3`. Any other name needs a `command`.")
    t3_agent: Literal["claude", "codex"] = _variable(
        "t3.agent", _TEAM, override, "claude",
        "The harness that T3 Code starts, where `harness` is `t3`.")
    harness_mode: Literal["interactive", "headless"] | None = _variable(
        "harness.mode", _TEAM, override, None,
        "Whether the harness has its own terminal. Unset, only a detached run is headless.")
    harness_args: list[Argument] = _variable(
        "harness.args", _PRIVATE, override, [],
        "Further arguments for the harness.")
    model: Word | None = _variable(
        "model", _TEAM, override, None,
        "The model, as the harness names it.")
    model_base_url: Url | None = _variable(
        "model.baseUrl", _PRIVATE, override, None,
        "The address of the model's API, as the harness's own setting takes it.")
    model_prices: dict[str, Price] = _variable(
        "model.prices", _PRIVATE, override, {},
        "For a glob of models, dollars for a million tokens of each kind, in place of the list's.")
    thinking: Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"] | None = _variable(
        "thinking", _TEAM, override, None,
        "How hard the model thinks.")
    command: Command | None = _variable(
        "command", _PRIVATE, override, None,
        "What a launch runs in place of the harness.")
    workspace: Literal["clone", "shared"] = _variable(
        "workspace", _PRIVATE, override, "clone",
        "The role's own clone, or the project root.")
    tools: list[Tool] = _variable(
        "tools", _TEAM, intersect, None,
        "The harness's built-in tools. Starts from the role file.", unset=[])
    network: Network = _variable(
        "network", _TEAM, narrowest, None,
        "`none`, `api-only` or `open`. Starts from the role file.", unset="none")
    network_allow: list[str] = _variable(
        "network.allow", _PRIVATE, union, [],
        "What the proxy lets through: `host`, `*.domain` or `host:port`.")
    authority: list[str] = _variable(
        "authority", _TEAM, intersect, None,
        "The actions that the role keeps. Starts from the role file.", unset=[])
    sandbox_read_only: list[Location] = _variable(
        "sandbox.readOnly", _PRIVATE, union, [],
        "More paths that a confined run can read.")
    sandbox_writable: list[Location] = _variable(
        "sandbox.writable", _PRIVATE, union, [],
        "More paths that a confined run can write.")
    sandbox_env: list[EnvName] = _variable(
        "sandbox.env", _PRIVATE, union, [],
        "More of the launcher's environment variables that a confined run gets.")
    sandbox_seccomp: bool = _variable(
        "sandbox.seccomp", _PRIVATE, override, True,
        "Whether a confined run is denied risky system calls.")
    workspace_setup: list[str] = _variable(
        "workspace.setup", _SHARED, override, [],
        "Shell commands that install, run confined in each clone and before a landing's suites.")
    git_timeout: Duration = _variable(
        "git.timeout", (BUSINESS,), override, "30s",
        "How long the remote may stay silent before the bus gives up on a fetch or a push.")
    landing_branch: Word | None = _variable(
        "landing.branch", _SHARED, override, None,
        "Where work lands, if not on the remote's default branch.")
    landing_method: Literal["squash", "merge"] = _variable(
        "landing.method", _SHARED, override, "squash",
        "Whether a task lands as one commit, or as its own commits under one merge.")
    landing_via: Literal["auto", "push", "pull-request"] = _variable(
        "landing.via", _SHARED, override, "auto",
        "How work gets there. `auto` opens a pull request if the forge protects the branch.")
    landing_guarded: list[str] = _variable(
        "landing.guarded", _SHARED, union, [],
        "More globs for the paths that no standing approval lets a landing touch.")
    tests_paths: list[str] | None = _variable(
        "tests.paths", _SHARED, override, None,
        "Globs for the tests and the files that run them, if not the usual ones.")
    working_branch: Word | None = _variable(
        "git.workingBranch", _TEAM, override, None,
        "A glob for the branches that count as working. Unset, any unprotected one does.")
    protected_branches: list[Word] = _variable(
        "git.protectedBranches", _TEAM, union, ["main", "master"],
        "Globs for the branches that only the human may let a run change.")
    forge_base_url: Url | None = _variable(
        "forge.baseUrl", _PRIVATE, override, None,
        "The forge, where it is not the host of the project's remote.")
    forge_kind: Literal["github", "gitea"] | None = _variable(
        "forge.kind", _SHARED, override, None,
        "Which API the forge has, where the bus cannot tell. Forgejo has Gitea's.")
    issues_label: Annotated[str, Meta(max_length=100, pattern="^[^,]*$")] = _variable(
        "issues.label", _SHARED, override, "mosaic",
        "The label that makes an issue of the forge's a requirement. Empty for none.")
    issues_repo: Word | None = _variable(
        "issues.repo", _SHARED, override, None,
        "Where issues are filed. Told to the agent.")
    suites: list[str] = _variable(
        "suites", _SHARED, override, [],
        "The shell commands that test the project. Told to the agent, and run for each landing.")
    suites_deadline: Duration = _variable(
        "suites.deadline", _SHARED, override, "30m",
        "How long `workspace.setup` and `suites` may take together.")
    review_required: bool = _variable(
        "review.required", _SHARED, override, True,
        "Where the project is no git repository: whether a started task needs a review to close.")
    tracker_kind: Literal["local", "vikunja"] = _variable(
        "tracker.kind", (BUSINESS,), override, "local",
        "Where tasks live.")
    tracker_base_url: Url | None = _variable(
        "tracker.baseUrl", (BUSINESS,), override, None,
        "Vikunja's address, without `/api`.")
    tracker_project_id: Annotated[int, Meta(ge=1)] | None = _variable(
        "tracker.projectId", _SHARED, override, None,
        "The number of the Vikunja project.")
    poll_interval: Duration = _variable(
        "tracker.pollInterval", (BUSINESS,), override, "30s",
        "How often the forge's issues are read, and Vikunja is checked for a person's edits.")
    tracker_user: Word | None = _variable(
        "tracker.user", (AGENT,), override, None,
        "The role's Vikunja user, if not `bot-<role>`.")
    approval_ttl: Duration = _variable(
        "decisions.approvalTtl", _PRIVATE, override, "24h",
        "How long an approval stays usable.")
    require_signature: list[str] = _variable(
        "decisions.requireSignature", (BUSINESS,), union, [],
        "The actions that you can approve only with a passkey.")
    stuck_after: Duration = _variable(
        "decisions.stuckAfter", (BUSINESS,), override, "5m",
        "How long a decision waits for an absent arbiter before the human is told.")
    discord_user_id: Snowflake | Annotated[int, Meta(ge=1)] | None = _variable(
        "discord.userId", (BUSINESS,), override, None,
        "Your own id in Discord, to which the bot writes.")
    discord_answerable: list[str] = _variable(
        "discord.answerable", (BUSINESS,), override, [QUESTION],
        "What you can answer there: `question`, and the names of actions.")
    discord_base_url: Url = _variable(
        "discord.baseUrl", (BUSINESS,), override, "https://discord.com/api/v10",
        "Discord's API.")
    delivery_command: Command | None = _variable(
        "delivery.command", (AGENT,), override, None,
        "Gets each of the role's messages as JSON on stdin.")
    writes_per_second: Count = _variable(
        "limits.writesPerSecond", _PRIVATE, lowest, limits.WRITES_PER_SECOND,
        "Writes that one run may make, with a burst of ten seconds' worth. 0 for no limit.")
    megabytes_per_hour: Count = _variable(
        "limits.megabytesPerHour", _PRIVATE, lowest, 200,
        "What one run may store, with a burst of a quarter of that. 0 for no limit.")
    push_megabytes: Count = _variable(
        "limits.pushMegabytes", _PRIVATE, lowest, 500,
        "The largest push that the bus carries. 0 for no limit.")
    dollars_per_day: Dollars = _variable(
        "limits.dollarsPerDay", _SHARED, lowest, 50,
        "The dollars that the whole team may spend in a day. 0 for no cap.")
    tokens_per_day: Tokens = _variable(
        "limits.tokensPerDay", _TEAM, lowest, 50_000_000,
        "The tokens that each role may use in a day, a cached one as a tenth. 0 for no cap.")
    business_tokens_per_day: Tokens = _variable(
        "limits.businessTokensPerDay", (BUSINESS,), lowest, 0,
        "The tokens of all its roles together, likewise.")
    memory_megabytes: Count = _variable(
        "limits.memoryMegabytes", _PRIVATE, lowest, 8192,
        "The memory of a detached run, where systemd gives it a scope. 0 for no limit.")
    processes: Count = _variable(
        "limits.processes", _PRIVATE, lowest, 4096,
        "Its processes and threads, likewise.")
    tmp_megabytes: Count = _variable(
        "limits.tmpMegabytes", _PRIVATE, lowest, 2048,
        "The size of each private temporary folder of a confined run. 0 for no limit.")
    wakes_per_hour: Count = _variable(
        "limits.wakesPerHour", _PRIVATE, lowest, 30,
        "How often other agents may wake the role. 0 for no limit.")
    stall_after: Duration = _variable(
        "supervision.stallAfter", _PRIVATE, override, "15m",
        "How long work may lie still, or a run stay silent, before the bus acts.")
    restart: bool = _variable(
        "supervision.restart", _PRIVATE, override, True,
        "Whether the bus restarts a crashed or stalled role, and pauses one that loops.")
    brief_at: TimeOfDay | None = _variable(
        "brief.at", (BUSINESS,), override, None,
        "The local time, such as 07:00, at which the brief is mailed to you each day.")
    gating_commands: dict[str, list[Prefix]] = _variable(
        "gating.commands", _TEAM, union_by_key, {},
        "For an action, the first words of the project's own commands that take it.")

    def __post_init__(self) -> None:
        landing = self.landing_branch and self.landing_branch.removeprefix("refs/heads/")
        structs.force_setattr(self, "landing_branch", landing)
        protected = _branches(*self.protected_branches, landing or "")
        structs.force_setattr(self, "protected_branches", protected)

    @property
    def agent(self) -> str:
        """The harness that really runs."""
        return self.t3_agent if self.harness == T3 else self.harness

    @property
    def is_sealed(self) -> bool:
        """Whether a confined run has no way out but the proxy."""
        return self.network == "api-only"

    @property
    def working_branches(self) -> list[str]:
        return _branches(self.working_branch or "*")
# fmt: on


def _branches(*given: str) -> list[str]:
    """As people write them: also as a whole ref, or several with commas between."""
    parts = []
    for text in given:
        parts += [text] if "{" in text else [text, *text.split(",")]
    return list(dict.fromkeys(part.removeprefix("refs/heads/") for part in parts if part))


def _without_none(kind: Any) -> Any:
    """A file leaves a variable out, and never sets it to null."""
    if NoneType not in get_args(kind):
        return kind
    return reduce(or_, (each for each in get_args(kind) if each is not NoneType))


REGISTRY = {
    found.encode_name: Variable(_without_none(found.type), *_DECLARED[found.encode_name])
    for found in structs.fields(Settings)
}

#: A file may still set these, to no effect. With each, what is now always so.
RETIRED = {
    "git.access": "the bus always carries git",
    "landing.enabled": "approved work always lands",
    "network.enforce": "keys always stay outside a run, and an `api-only` one is always sealed",
}


def settings_of(values: dict[str, Any]) -> Settings:
    return convert(values, Settings)


def seconds(duration: float | str) -> float:
    """A `Duration` as a number. Raises ValueError for anything else."""
    if not isinstance(duration, str):
        return duration
    if not (match := re.fullmatch(r" *(\d{1,9}(?:\.\d+)?) ?([smhd]?) *", duration)):
        raise ValueError(f"{duration!r} is not a duration such as 90s, 15m, 8h or 2d")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]
