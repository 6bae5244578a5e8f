"""Works out the changes to the files, and asks for what it cannot find."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from mosaic_broker.busctl.setup import survey
from mosaic_broker.config import unattended
from mosaic_broker.config.businesses import project_file
from mosaic_broker.config.editing import Draft
from mosaic_broker.config.files import read_json
from mosaic_broker.host.places import Places
from mosaic_broker.launching.harnesses import HARNESSES

#: With one of these set, a run's package manager needs it too.
_MIRRORS = (
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "npm_config_registry",
    "NPM_CONFIG_REGISTRY",
    "GOPROXY",
)


@dataclass
class Wishes:
    """From the flags. With `yes`, nothing is asked."""

    yes: bool
    harness: str | None = None
    model: str | None = None
    base_url: str | None = None
    key_file: Path | None = None
    notify_file: Path | None = None
    tokens_per_day: int | None = None
    brief_at: str | None = None
    suites: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()

    def ask(self, question: str, default: Any, **options: Any) -> Any:
        return default if self.yes else click.prompt(question, default, err=True, **options)


@dataclass
class Proposal:
    draft: Draft = field(default_factory=Draft)
    #: What was found or chosen, for the operator to read.
    facts: dict[str, str] = field(default_factory=dict)
    #: Those that were typed in, by the file that is to hold each.
    secrets: dict[Path, str] = field(default_factory=dict, repr=False)


def for_business(places: Places, id: str, root: Path, wishes: Wishes) -> Proposal:
    """A value that the files have already is kept, unless a flag or a switch says otherwise."""
    proposal = Proposal()
    business = proposal.draft.open(places.config / "businesses" / f"{id}.json")
    business.setdefault("$schema", "../schemas/business.json")
    values, facts = business.setdefault("vars", {}), proposal.facts
    values |= unattended.SWITCHES

    found = wishes.harness or values.get("harness") or survey.harness()
    choices = click.Choice(list(HARNESSES))
    values["harness"] = facts["Harness"] = found or wishes.ask(
        "Which harness?", "claude", type=choices
    )
    given = {"model": wishes.model, "model.baseUrl": wishes.base_url, "brief.at": wishes.brief_at}
    values |= {key: value for key, value in given.items() if value}
    _add_key(places, proposal, business, wishes)

    cap = wishes.tokens_per_day
    if cap is None and not (cap := values.get("limits.tokensPerDay")):
        question = "How many tokens may each role use in a day, cached ones included?"
        cap = wishes.ask(question, unattended.LIMITS["limits.tokensPerDay"], type=click.IntRange(0))
    values |= {key: values.get(key) or limit for key, limit in unattended.LIMITS.items()}
    values["limits.tokensPerDay"] = cap
    facts["Cap"] = f"{cap:,} tokens a day for each role" if cap else "none"

    for_project(proposal, business, root, wishes)
    if wishes.notify_file:
        business.setdefault("notifications", {})["setup"] = {"file": str(wishes.notify_file)}
    if business.get("notifications") or "discord.userId" in values:
        facts["Brief"] = f"daily at {values.setdefault('brief.at', '07:00')}"
    _widen(places, proposal, business)
    return proposal


def for_project(proposal: Proposal, business: dict[str, Any], root: Path, wishes: Wishes) -> None:
    """Where a business has several projects, each keeps its own settings in its project file."""
    shared = values = business.setdefault("vars", {})
    file, alone = project_file(root), len(business["projects"]) == 1
    if not alone or (
        file.exists() and read_json(file).get("vars", {}).keys() & {"suites", "workspace.setup"}
    ):
        values = proposal.draft.open(file, {"projectVersion": 1}).setdefault("vars", {})
    if "landing.branch" not in values:
        values["landing.branch"] = survey.default_branch(root)
    found = survey.tests(root)
    suites = list(wishes.suites) or values.get("suites") or found.suites
    if not suites and "suites" not in values:
        typed = wishes.ask(
            "Which command tests the project? (Enter for none)", "", show_default=False
        )
        suites = [typed.strip()] if typed.strip() else []
    values["suites"] = suites
    values["workspace.setup"] = list(wishes.setup) or values.get("workspace.setup", found.setup)
    hosts = [*shared.get("network.allow", ()), *wishes.allow, *survey.package_hosts(root)]
    shared["network.allow"] = list(dict.fromkeys(hosts))
    if mirrors := [name for name in _MIRRORS if "@" not in os.environ.get(name, "@")]:
        shared["sandbox.env"] = list(dict.fromkeys([*shared.get("sandbox.env", ()), *mirrors]))
    proposal.facts |= {
        "Branch": values["landing.branch"],
        "Tests": "; ".join(values["workspace.setup"] + suites) or "none, so work lands untested",
        "Hosts": ", ".join(shared["network.allow"]) or "none",
    }


def _add_key(places: Places, proposal: Proposal, business: dict[str, Any], wishes: Wishes) -> None:
    roles, file = business["roles"].values(), wishes.key_file
    lacking = [role for role in roles if file or "model" not in role.get("credentials", {})]
    if not file and len(lacking) == len(roles):
        question = "The model's API key (Enter to use a subscription)"
        if key := wishes.ask(
            question, "", hide_input=sys.stdin.isatty(), show_default=False
        ).strip():
            proposal.secrets[file := places.config / "keys" / f"{business['id']}.model"] = key
    for role in lacking if file else ():
        role.setdefault("credentials", {})["model"] = {"file": str(file)}
    none = "none. Run `busctl login ROLE` for each role" if lacking else "as it was"
    proposal.facts["Key"] = f"in {file}" if file else none


def _widen(places: Places, proposal: Proposal, business: dict[str, Any]) -> None:
    gains = []
    for name, actions in unattended.WIDER.items():
        if any(role["definition"] == name for role in business["roles"].values()):
            authority = proposal.draft.open(places.config / "roles" / f"{name}.json").get(
                "authority", {}
            )
            own = authority.setdefault("withinRole", []) if authority else actions
            if new := [action for action in actions if action not in own]:
                own += new
                authority["crossRole"] = [a for a in authority.get("crossRole", ()) if a not in new]
                gains.append(f"{name} may now do {' and '.join(new)} by itself")
    if gains:
        proposal.facts["Widened"] = f"{', and '.join(gains)}, in every business"
