"""Drafts the changes that a set-up makes to the configuration files, and writes nothing.

A value comes from a flag, else from the files, else from what can be detected, else from a prompt.
"""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
from msgspec import convert

from mosaic_broker.config import loading
from mosaic_broker.config.businesses import project_file
from mosaic_broker.config.editing import Draft
from mosaic_broker.config.files import read_json
from mosaic_broker.config.variables import REGISTRY, RETIRED, Dollars
from mosaic_broker.host.places import Places
from mosaic_broker.landing import rehearsals
from mosaic_broker.launcher.harnesses import HARNESSES, cloud_providers
from mosaic_broker.setup import builds, survey
from mosaic_client.rendering import money

_COMMANDS = ("workspace.setup", "suites")
NO_SUITE = "With no suite nothing tests a change, and a review alone lets it land."
_DOLLARS, _TOKENS = "limits.dollarsPerDay", "limits.tokensPerDay"
#: What each definition gains, so that it can do by itself what its contract asks of it.
_WIDER = {"cto": ["git.push.working"], "pm": ["task.reassign", "task.scope.change"]}


@dataclass
class Choices:
    """From the flags. With `yes`, nothing is asked."""

    yes: bool
    harness: str | None = None
    model: str | None = None
    base_url: str | None = None
    key_file: Path | None = None
    forge_token_file: Path | None = None
    notify_file: Path | None = None
    dollars_per_day: float | None = None
    tokens_per_day: int | None = None
    brief_at: str | None = None
    suites: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()

    def ask(self, question: str, default: Any, **options: Any) -> Any:
        return default if self.yes else click.prompt(question, default, err=True, **options)

    def ask_text(self, question: str, *, secret: bool = False) -> str:
        """Empty for no answer."""
        hidden = secret and sys.stdin.isatty()
        return str(self.ask(question, "", hide_input=hidden, show_default=False)).strip()


@dataclass
class Proposal:
    draft: Draft = field(default_factory=Draft)
    #: What was found or chosen, for the operator to read.
    facts: dict[str, str] = field(default_factory=dict)
    #: Those that were typed in, by the file that is to hold each.
    secrets: dict[Path, str] = field(default_factory=dict, repr=False)
    #: Whether some role has no key.
    needs_login: bool = False
    #: The draft's `vars` in which the project's own settings go.
    project_values: dict[str, Any] = field(default_factory=dict)


def for_business(places: Places, id: str, root: Path, choices: Choices) -> Proposal:
    """What the files say is kept, unless a flag says otherwise.

    So is what a person has taken out of them: the first set-up of a business adds things that a
    later one does not put back.
    """
    proposal = Proposal()
    business = proposal.draft.open(places.config / "businesses" / f"{id}.json")
    values = business.setdefault("vars", {})
    facts = proposal.facts
    first = "$schema" not in business or "harness" not in values
    business.setdefault("$schema", "../schemas/business.json")
    for holder in (business, *business["projects"].values(), *business["roles"].values()):
        for key in RETIRED:
            holder.get("vars", {}).pop(key, None)

    found = choices.harness or values.get("harness") or survey.harness()
    harness = found or choices.ask("Which harness?", "claude", type=click.Choice(list(HARNESSES)))
    values["harness"] = facts["Harness"] = harness
    given = {
        "model": choices.model,
        "model.baseUrl": choices.base_url,
        "brief.at": choices.brief_at,
    }
    values |= {key: value for key, value in given.items() if value}
    _add_key(places, proposal, business, choices)

    facts["Cap"] = _add_caps(values, choices, first=first)

    for_project(places, proposal, business, root, choices, first=first)
    if choices.notify_file:
        business.setdefault("notifications", {})["setup"] = {"file": str(choices.notify_file)}
    notified = business.get("notifications") or "discord.userId" in values
    if notified and (first or choices.notify_file):
        values.setdefault("brief.at", "07:00")
    if "brief.at" in values:
        facts["Brief"] = f"daily at {values['brief.at']}"
    if advice := cloud_providers.advice(business, os.environ):
        facts["Cloud"] = advice
        if proposal.needs_login:
            facts["Key"] = "none"
    if first:
        _widen(places, proposal, business)
    return proposal


def dollars(text: str | float) -> float:
    """An amount as a person types it."""
    with suppress(ValueError):
        amount = convert(float(str(text).strip().removeprefix("$")), Dollars)
        return int(amount) if amount % 1 == 0 else amount
    raise click.BadParameter("Give a number of dollars up to a million, such as 20 or 7.50.")


def _add_caps(values: dict[str, Any], choices: Choices, *, first: bool) -> str:
    """Returns those that will hold, in words."""
    flags = {_DOLLARS: choices.dollars_per_day, _TOKENS: choices.tokens_per_day}
    given = {key: value for key, value in flags.items() if value is not None}
    values |= given
    if first and not given and _DOLLARS not in values:
        question = "How many dollars may the team spend in a day? 0 is for no cap"
        values[_DOLLARS] = choices.ask(question, REGISTRY[_DOLLARS].default, type=dollars)
    amount = values.get(_DOLLARS, REGISTRY[_DOLLARS].default)
    tokens = values.get(_TOKENS, REGISTRY[_TOKENS].default)
    caps = [f"{money(amount)} a day for the team"] if amount else []
    if tokens:
        caps.append(f"{tokens:,} tokens a day for each role")
    return ", and ".join(caps) or "none"


def for_project(
    places: Places,
    proposal: Proposal,
    business: dict[str, Any],
    root: Path,
    choices: Choices,
    *,
    first: bool,
) -> None:
    """Where a business has several projects, each has its own `vars` in the business file.

    A project's own file has the last word, and git can take that away: a stash does, if it is
    untracked. So its commands are kept in the business file as well.
    """
    shared = values = business.setdefault("vars", {})
    projects = business["projects"].values()
    entry = next(
        each for each in projects if Path(each["root"]).expanduser().resolve() == root.resolve()
    )
    file = project_file(root)
    in_file = file.exists() and read_json(file).get("vars", {}).keys() & _COMMANDS
    came_first = "suites" in shared and not first
    if in_file:
        values = proposal.draft.open(file).setdefault("vars", {})
    elif "vars" in entry or not (len(projects) == 1 or came_first):
        values = entry.setdefault("vars", {})
    proposal.project_values = values
    if first and "landing.branch" not in values:
        values["landing.branch"] = survey.default_branch(root)
    if choices.suites:
        values["suites"] = list(choices.suites)
    if choices.setup:
        values["workspace.setup"] = list(choices.setup)
    if first or "suites" not in values:
        _find_commands(values, root, choices, inherits=values is not shared)
    if in_file:
        entry.setdefault("vars", {}).update(
            {key: values[key] for key in _COMMANDS if key in values}
        )

    hosts = [*shared.get("network.allow", ()), *choices.allow]
    if first:  # A tool asks no proxy for these, so a rehearsal could not see it try.
        removed = rehearsals.once_allowed(loading.data_root(places), business["id"])
        local = (to for to in survey.registries(root) if to.address and to.address.is_loopback)
        hosts += (host for host in map(str, local) if host not in removed)
    if first or hosts:
        shared["network.allow"] = list(dict.fromkeys(hosts))
    commands = [*values.get("workspace.setup", ()), *values.get("suites", ())]
    proposal.facts |= {
        "Branch": values.get("landing.branch", "the remote's default"),
        "Tests": "; ".join(commands),
        "Hosts": ", ".join(shared.get("network.allow", ())) or "none",
    }


def _find_commands(values: dict[str, Any], root: Path, choices: Choices, *, inherits: bool) -> None:
    """Where nothing is found and nobody is asked, `suites` stays unset, for a later set-up."""
    found = builds.find(root)
    if "suites" not in values and found.suites:
        values["suites"] = found.suites
    elif "suites" not in values and not choices.yes:
        print(f"This project fits no build system that the bus knows. {NO_SUITE}", file=sys.stderr)
        question = "Which command tests the project? (Enter for none)"
        typed = choices.ask_text(question)
        values["suites"] = [typed] if typed else []
        if typed and not found.setup and "workspace.setup" not in values:
            question = "Which command installs what that needs? (Enter for none)"
            typed = choices.ask_text(question)
            values["workspace.setup"] = [typed] if typed else []
    elif inherits:  # Or it would get the commands of the business's first project.
        values.setdefault("suites", [])
    if "suites" in values:
        values.setdefault("workspace.setup", found.setup)


def _add_key(
    places: Places, proposal: Proposal, business: dict[str, Any], choices: Choices
) -> None:
    roles = business["roles"].values()
    file = choices.key_file
    lacking = [role for role in roles if file or "model" not in role.get("credentials", {})]
    if not file and len(lacking) == len(roles):
        key = choices.ask_text("The model's API key (Enter to use a subscription)", secret=True)
        if key:
            file = places.config / "keys" / f"{business['id']}.model"
            proposal.secrets[file] = key
    if file:
        for role in lacking:
            role.setdefault("credentials", {})["model"] = {"file": str(file)}
    kind = HARNESSES.get(business["vars"]["harness"])
    login = kind.login_of(loading.data_root(places), business["id"], "", None) if kind else None
    if file or not lacking:
        proposal.facts["Key"] = f"in {file}" if file else "as it was"
    elif login and login.team_file.exists():
        proposal.facts["Key"] = "none. The team's login serves"
    else:
        proposal.needs_login = True
        inside = kind and not kind.subscription
        how = "`busctl login ROLE --inside` for each role" if inside else "`busctl login`"
        proposal.facts["Key"] = f"none. Run {how}"


def _widen(places: Places, proposal: Proposal, business: dict[str, Any]) -> None:
    gains = []
    for name, actions in _WIDER.items():
        if any(role["definition"] == name for role in business["roles"].values()):
            definition = proposal.draft.open(places.config / "roles" / f"{name}.json")
            authority = definition.get("authority", {})
            if not authority:
                continue
            own = authority.setdefault("withinRole", [])
            if new := [action for action in actions if action not in own]:
                own += new
                authority["crossRole"] = [a for a in authority.get("crossRole", ()) if a not in new]
                gains.append(f"{name} may now do {' and '.join(new)} by itself")
    if gains:
        proposal.facts["Widened"] = f"{', and '.join(gains)}, in every business"
