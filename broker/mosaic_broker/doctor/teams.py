"""Checks of the configuration and what it names: credentials, harnesses, remotes and services."""

import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import trio

from mosaic_broker.config import contracts, credentials, loading
from mosaic_broker.config.model import Business, Config, Project
from mosaic_broker.config.t3 import Seats
from mosaic_broker.config.variables import T3, seconds
from mosaic_broker.doctor import Finding, Level, cause_and_fix, forges
from mosaic_broker.git.origins import access_to
from mosaic_broker.host.places import Places, role_home
from mosaic_broker.integrations import notifier
from mosaic_broker.integrations.discord.api import Failed, Rest
from mosaic_broker.integrations.t3 import reach
from mosaic_broker.landing import rehearsals
from mosaic_broker.launcher.harnesses import HARNESSES
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import Git
from mosaic_broker.repositories.remotes import is_local
from mosaic_broker.repositories.team_remote import team_remote_path
from mosaic_broker.storage.store import timestamp
from mosaic_broker.views import phrases
from mosaic_schema.errors import GitFailed, InvalidConfiguration, RemoteUnavailable
from mosaic_schema.runs import Reference

_FEW_DISCORD_LOGINS = 200
_WEEK_SECONDS = 7 * 86400
_T3_SETUP = "Run `busctl t3 setup`."


def configuration(places: Places) -> Iterator[Finding]:
    config = loading.load(places)
    yield Finding("configuration", "ok", f"The files in {places.config} are valid.")
    yield from bound_credentials(config)
    if names := contracts.outdated(config.folder):
        words = f"An earlier version's, in {config.folder}: {', '.join(names)}."
        fix = "Restart the daemon. It replaces them, if it may write there."
        yield Finding("contracts", "warn", words, fix)
    for yours, shipped, only_added in contracts.edited(config.folder):
        words = f"{yours} is edited, and is kept as it is."
        if only_added:
            yield Finding("contracts", "info", words)
        else:
            fix = f"It may not fit how the bus now works. Compare it with {shipped}."
            yield Finding("contracts", "warn", words, fix)
    for business in config.businesses.values():
        yield from readiness(business)
        yield from logins(config, business)
        yield from discord(config, business)
        yield from t3(config, business)
        for project in business.projects.values():
            yield from remotes(config, business, project)
            yield from forges.examine(config, business, project)
            yield from stranded_work(config, business, project)
            yield from rehearsal(config, business, project)
        yield from unbound_credentials(business)


def unbound_credentials(business: Business) -> Iterator[Finding]:
    unbound = []
    for role, seat in business.default_project.seats.items():
        needed = (need.service for need in seat.definition.needs)
        if lacking := [service for service in needed if service not in seat.credentials]:
            unbound.append(f"{role} ({', '.join(lacking)})")
    if unbound:
        fix = f"If you use such a service, set `roles.ROLE.credentials` in {business.path}."
        yield Finding("credentials", "info", f"Not bound: {', '.join(unbound)}.", fix)


def bound_credentials(config: Config) -> Iterator[Finding]:
    """One finding for each reference. No secret is read but a notification's URL."""
    for business in config.businesses.values():
        for field, name, reference in _references(business):
            try:
                credentials.check(reference, name, config.worked_in())
            except InvalidConfiguration as refusal:
                cause, fix = cause_and_fix(refusal)
                if reference.env:
                    cause += " That is fine if the daemon or the launching shell has it."
                level: Level = "warn" if reference.env else "fail"
                yield Finding("credentials", level, f"{business.path}: `{field}`: {cause}", fix)
                continue
            problem = None
            if field.startswith("notifications"):
                problem = notifier.problem_with(credentials.read(reference, name, []))
            if problem:
                yield Finding("credentials", "fail", f"{business.path}: `{field}`:", problem)
            else:
                yield Finding("credentials", "ok", f"`{field}` of {business.id} is in place.")


def readiness(business: Business) -> Iterator[Finding]:
    """What the business lacks to work unattended: a harness, a notification, or suites."""
    seats = [seat for project in business.projects.values() for seat in project.seats.values()]
    for name in dict.fromkeys(seat.settings.agent for seat in seats if not seat.settings.command):
        if found := shutil.which(name):
            yield Finding("harness", "ok", f"{business.id} uses {found}.")
        else:
            problem = f"{business.id} uses the harness {name}, which is not on PATH."
            fix = "Install it, or set `harness` to one that is."
            yield Finding("harness", "warn", problem, fix)
    if not (business.notifications or "discord" in business.credentials):
        problem = f"{business.id} has no notification, so nothing reaches you while you are away."
        fix = "Put an Apprise URL in a file, and run `busctl setup --notify-file FILE`."
        yield Finding("notifications", "warn", problem, fix)
    for project in business.projects.values():
        if project.is_repository and not project.settings.suites:
            cause = f"{project.id} has no `suites`, so its work lands untested, on a review alone."
            yield Finding("suites", "warn", cause, "Run `busctl setup --suite COMMAND` there.")


def logins(config: Config, business: Business) -> Iterator[Finding]:
    """For the roles that have no key. No login is tried, since a refresh would spend it."""
    found: dict[tuple[Level, str, str | None], list[str]] = {}
    for role, seat in business.default_project.seats.items():
        kind = HARNESSES.get(seat.settings.agent)
        if not kind or seat.settings.command or "model" in seat.credentials:
            continue
        url = seat.settings.model_base_url
        home = role_home(config.data_root, business.id, role)
        login = kind.login_of(config.data_root, business.id, role, url)
        passed = set(seat.settings.sandbox_env)
        state: tuple[Level, str, str | None]
        if not login:
            fix = "Give each a `model` credential, or run `busctl login ROLE --inside`."
            state = "info", f"{kind.name} cannot borrow the team's login", fix
        elif login.is_inside:
            fix = "`busctl login ROLE` keeps it outside."
            state = "warn", f"The agent can read its login of {kind.name}", fix
        elif kind.has_other_provider(home) or passed.intersection(login.subscription.other_access):
            continue
        elif login.find(home):
            state = "ok", f"The route lends a login of {kind.name}", None
        elif url:
            continue
        else:
            fix = "Run `busctl login`, or give each a `model` credential."
            state = "warn", f"There is no key and no login for {kind.name}", fix
        found.setdefault(state, []).append(role)
    for (level, words, way_out), roles in found.items():
        yield Finding("login", level, f"{words}: {', '.join(roles)} of {business.id}.", way_out)


def rehearsal(
    config: Config, business: Business, project: Project, when: Callable[[str], str] = phrases.clock
) -> Iterator[Finding]:
    again = f"Run `busctl rehearse` in {project.root}."
    if not (last := rehearsals.last(config.data_root, business.id, project.id)):
        if project.is_repository:
            yield Finding("rehearsal", "warn", f"{project.id} has never been rehearsed.", again)
        return
    how = "failed" if last.problems else "passed"
    said = f"The last rehearsal of {project.id} {how}, at {when(timestamp(last.at))}."
    seat = project.seats.get(last.role)
    changed = last.changed_in(seat) if seat else ["roles"]
    if changed:
        names = ", ".join(f"`{key}`" for key in changed)
        yield Finding("rehearsal", "warn", f"{said} Settings have changed since: {names}.", again)
    else:
        yield Finding("rehearsal", "info" if last.problems else "ok", said)
        yield from of_rehearsal(project.id, last)


def of_rehearsal(project: str, result: rehearsals.Rehearsal) -> Iterator[Finding]:
    for problem in result.problems:
        yield Finding("rehearsal", "fail", f"{project}: {problem.cause}", problem.fix)
    for warning in result.warnings:
        yield Finding("rehearsal", "warn", f"{project}: {warning.cause}", warning.fix)


def stranded_work(config: Config, business: Business, project: Project) -> Iterator[Finding]:
    """What landed while the project had no remote, and has not followed it to the one it has."""
    team = team_remote_path(config.data_root, business.id, project.id)
    checkout = Checkout.of(project.root)
    tip = team.exists() and Git.bare(team).ask_blocking("rev-parse", "--verify", "HEAD")
    if not (tip and checkout and checkout.remote):
        return
    if not Git.at(checkout.top).ask_blocking("for-each-ref", "--contains", tip):
        problem = f"Work of the team's from before {project.id} had a remote is only in {team}."
        fix = f"In {checkout.top}, run `git pull {shlex.quote(str(team))} HEAD`, and push."
        yield Finding("remote", "warn", problem, fix)


def remotes(config: Config, business: Business, project: Project) -> Iterator[Finding]:
    """Each access with which the bus reaches the project's remote is tried once."""
    checkout = Checkout.of(project.root)
    if not checkout or not (url := checkout.remote):
        return
    tried = []
    for seat in (None, *project.seats.values()):
        whose = f"{seat.role}'s token" if seat else "the bus's own access"
        access = access_to(config, business, project, checkout, url, seat)
        if access in tried:
            continue
        tried.append(access)
        try:
            access.listing(seconds(project.settings.git_timeout))
        except GitFailed as failure:
            problem = f"{url} cannot be read with {whose}: {access.scrubbed(failure.message)}"
            fix = "Check the address, the network and the token."
            yield Finding("remote", "fail", problem, fix)
        else:
            yield Finding("remote", "ok", f"{url} answers to {whose}.")
        if "SSH_AUTH_SOCK" in access.env and not is_local(url) and not url.startswith("http"):
            problem = f"{url} is reached by SSH, and a service may lack this shell's SSH agent."
            fix = "Give the business a `git` token, or use a key that needs no agent."
            yield Finding("remote", "warn", problem, fix)


def _references(business: Business) -> Iterator[tuple[str, str, Reference]]:
    holders = {"credentials": business.credentials, "notifications": business.notifications}
    for role, seat in business.default_project.seats.items():
        holders[f"roles.{role}.credentials"] = seat.credentials
    for field, held in holders.items():
        for name, reference in held.items():
            yield f"{field}.{name}", name, reference


def discord(config: Config, business: Business) -> Iterator[Finding]:
    if "discord" not in business.credentials:
        return
    user = str(business.settings.discord_user_id)
    try:
        rest = Rest.of(config, business)
        gateway = trio.run(rest.call, "GET", "/gateway/bot")
        trio.run(rest.call, "POST", "/users/@me/channels", {"recipient_id": user})
    except Failed as failure:
        fix = "Check the credential `discord`, `discord.userId` and the network."
        yield Finding("discord", "fail", f"For {business.id}, {failure.words}.", fix)
        return
    left = gateway.get("session_start_limit", {}).get("remaining", 0)
    words = f"The bot of {business.id} is accepted, and has {left} logins left today."
    if left < _FEW_DISCORD_LOGINS:
        yield Finding("discord", "warn", words, "Find what else logs in with its token so often.")
    else:
        yield Finding("discord", "ok", words)


def t3(config: Config, business: Business) -> Iterator[Finding]:
    settings = {role: seat.settings for role, seat in business.default_project.seats.items()}
    roles = [role for role, each in settings.items() if each.harness == T3 and not each.command]
    if not roles:
        return
    seats = Seats(config)
    if not (pairing := seats.pairing()):
        yield Finding("t3", "warn", "The bus is not paired with T3.", _T3_SETUP)
        return

    async def without_thread() -> list[str]:
        async with reach(Path(pairing.home), pairing) as server:
            threads = {role: seats.thread(business.id, role) for role in roles}
            return [
                role for role, id in threads.items() if not (id and await server.instance_of(id))
            ]

    try:
        lacking = trio.run(without_thread)
    except RemoteUnavailable as refusal:
        yield Finding("t3", "fail", *cause_and_fix(refusal))
        return
    if lacking:
        yield Finding("t3", "fail", f"T3 has no thread for {', '.join(lacking)}.", _T3_SETUP)
    elif pairing.expires < time.time() + _WEEK_SECONDS:
        yield Finding("t3", "warn", "The pairing with T3 ends within a week.", _T3_SETUP)
    else:
        yield Finding("t3", "ok", f"T3 has a thread for {', '.join(roles)}.")
