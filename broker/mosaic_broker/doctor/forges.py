"""Checks of a project's forge: the token's permissions, and the branch's rules."""

from collections.abc import Iterator
from typing import NamedTuple

import trio

from mosaic_broker.config.model import Business, Config, Project
from mosaic_broker.config.variables import Settings
from mosaic_broker.doctor import Finding, Level, cause_and_fix
from mosaic_broker.forges import finding
from mosaic_broker.forges.finding import Site
from mosaic_broker.forges.model import Rules
from mosaic_broker.landing import rehearsals
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import Git
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line

_TOKEN = "Run `busctl setup --forge-token-file FILE`, best with a token of an account for the bus."


class Survey(NamedTuple):
    #: None for a forge whose API the bus does not know.
    name: str | None
    #: None with no token, if the repository is private.
    rules: Rules | None = None
    lacks: tuple[str, ...] = ()


def survey(
    site: Site, token: str | None, settings: Settings, checkout: Checkout, branch: str
) -> Survey:
    """With no token, only a forge that git already reaches over HTTP is asked."""

    async def ask() -> Survey:
        async with finding.connected(site, token, settings, checkout) as forge:
            if not forge:
                return Survey(None)
            if token:
                rules = await forge.rules(branch)
                return Survey(forge.name, rules, tuple(await forge.lacks(branch)))
            try:
                return Survey(forge.name, await forge.rules(branch))
            except Refusal:
                return Survey(forge.name)

    if not token and not (checkout.remote or "").startswith("http"):
        return Survey("GitHub" if finding.is_github(site, settings) else None)
    return trio.run(ask)


def how_work_lands(found: Survey, token: str | None, settings: Settings, branch: str) -> str:
    rules = found.rules
    if not token:
        state = f"{branch} is protected, so" if rules and rules.protected else "If it is protected,"
        return (
            f"With no token, work is pushed to {branch} as you would push it. {state} you are "
            "asked to merge each task by hand, or it goes round the checks if you may do that"
        )
    if not rules:
        return f"It is not GitHub, Gitea or Forgejo, so work is pushed to {branch}"
    if _is_pushed(rules, settings):
        return f"Work is pushed to {branch}" + ("" if rules.protected else ", which is unprotected")
    needs = [f"the check {one_line(name, 60)}" for name in rules.checks]
    if rules.approvals:
        needs.append(f"{rules.approvals} approval{'s' if rules.approvals > 1 else ''}")
    method = rules.method_for(settings.landing_method) or "hand"
    words = f"Work reaches {branch} in pull requests, merged by {method}"
    return f"{words}. Each needs {', '.join(needs)}" if needs else words


def _is_pushed(rules: Rules, settings: Settings) -> bool:
    """Whether work lands by a push, and not in a pull request."""
    via = settings.landing_via
    return via == "push" or (via == "auto" and not rules.protected)


def examine(config: Config, business: Business, project: Project) -> Iterator[Finding]:
    checkout, settings = Checkout.of(project.root), project.settings
    if not checkout:
        return
    site = finding.site_of(checkout.remote, settings)
    rehearsal = rehearsals.last(config.data_root, business.id, project.id)
    branch = (
        settings.landing_branch or (rehearsal and rehearsal.branch) or _default_branch(checkout)
    )
    try:
        token = finding.token_of(config, business)
        found = survey(site, token, settings, checkout, branch) if site else Survey(None)
    except Refusal as refusal:
        cause, fix = cause_and_fix(refusal)
        level: Level = "fail" if "git" in business.credentials else "warn"
        yield Finding("forge", level, cause, fix.replace("The bus tries again", "Try again later"))
        return
    if settings.landing_via == "pull-request" and not (token and found.rules):
        problem = f"`landing.via` asks for pull requests, and {project.id} can have none."
        yield Finding("forge", "fail", problem, f"That needs GitHub, Gitea or Forgejo. {_TOKEN}")
    elif site:
        words = f"{found.name or site.root}, {site.repository}. "
        words += how_work_lands(found, token, settings, branch) + "."
        is_open = found.rules and not found.rules.protected
        if token or is_open:
            yield Finding("forge", "ok" if token and found.rules else "info", words)
        else:
            yield Finding("forge", "warn" if found.name else "info", words, _TOKEN)
    if token and found.rules:
        for lack in found.lacks:
            yield Finding("forge", "warn", f"The `git` token of {business.id}: {lack}", _TOKEN)
        signs = bool(rehearsal and rehearsal.signs)
        yield from _obstacles(found.rules, settings, branch, signs=signs)


def _default_branch(checkout: Checkout) -> str:
    name = f"refs/remotes/{checkout.remote_name}/"
    found = Git.at(checkout.top).ask_blocking("symbolic-ref", f"{name}HEAD")
    return found.removeprefix(name) if found else "main"


def _obstacles(rules: Rules, settings: Settings, branch: str, *, signs: bool) -> Iterator[Finding]:
    method = rules.method_for(settings.landing_method)
    if not rules.may_push:
        yield Finding("forge", "fail", "The token's account may not push.", "Give it write access.")
        return
    if settings.landing_via == "push" and rules.protected:
        problem = f"{branch} is protected, so a push is refused or goes round its checks."
        yield Finding("forge", "warn", problem, "Remove `landing.via`.")
    if _is_pushed(rules, settings):
        return
    if not method:
        problem = "The forge allows no way to merge a pull request that its rules accept."
        yield Finding("forge", "fail", problem, "Allow squash merges in the repository's settings.")
    elif settings.landing_method == "merge" and method not in ("fast-forward", "merge"):
        problem = f"{branch} takes no merge commit, so tasks land by {method}."
        yield Finding("forge", "warn", problem, "Set `landing.method` to `squash`.")
    if not rules.may_merge:
        problem = f"The token's account may not merge into {branch}, so a person must."
        yield Finding(
            "forge", "warn", problem, "Add it to those whom the branch's rule lets merge."
        )
    if rules.signatures and not signs:
        problem = f"{branch} requires signed commits, and the last rehearsal saw no signing key."
        fix = "Set `commit.gpgSign` in the checkout, with a key that the forge knows, and rehearse."
        yield Finding("forge", "fail", problem, fix)
    if rules.approvals:
        problem = f"{branch} requires an approval, so each task waits for a person on the forge."
        fix = "Nobody can approve their own pull request, so give the bus an account of its own."
        yield Finding("forge", "warn", problem, fix)
    if rules.merge_queue:
        problem = f"{branch} has a merge queue, and the bus cannot put a pull request there."
        fix = "Add each one yourself. Its task closes when it arrives."
        yield Finding("forge", "warn", problem, fix)
    elif method and method != "fast-forward" and not rules.up_to_date:
        problem = f"If {branch} moves in the instant of a merge, an untested tree can land."
        fix = "Have the forge require up-to-date branches, or on Gitea allow fast-forward merges."
        yield Finding("forge", "info", problem, fix)
    if rules.others:
        names = one_line(", ".join(rules.others))
        problem = f"{branch} has rules that the bus does nothing to meet: {names}."
        fix = "A task that one refuses waits for you, with the reason."
        yield Finding("forge", "warn", problem, fix)
