"""For the hook: finds the actions that a shell command would take, and lets it pass or not."""

import time
from functools import lru_cache, partial
from pathlib import Path

import trio

from mosaic_broker.commands import approvals
from mosaic_broker.commands.classify import classify, suspects, unreadable
from mosaic_broker.commands.programs import Finding, Surroundings
from mosaic_broker.repositories import git
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.remotes import forge_of, without_password
from mosaic_broker.repositories.team_remote import team_remote_path
from mosaic_broker.server.callers import Holder
from mosaic_broker.server.sessions import Session
from mosaic_client.git_remote import ADDRESS
from mosaic_schema.errors import TooCostly

_SHORT_COMMAND = 4096
_CACHE_SECONDS = 600


async def check(session: Session, command: str) -> None:
    caller = session.stamp()
    own = caller.seat.settings.gating_commands
    # A long command is searched by the worker, where that holds up nobody else.
    named = suspects(command, own) if len(command) < _SHORT_COMMAND else None
    if named == {}:
        return
    checkout = await trio.to_thread.run_sync(_checkout_of, caller.project.root)
    where = _surroundings(caller, checkout, session.broker.config.data_root)
    if named is None or "git" in named:
        where = where._replace(
            git_settings=await _git_settings(caller, checkout),
            branch=await git.branch(caller.run.workspace),
        )
    try:
        findings = await session.compute(classify, command, where, gives=list[Finding])
    except TooCostly:  # The parser has crashed or hung.
        findings = await trio.to_thread.run_sync(unreadable, command, where)
    if findings:
        await session.write(partial(approvals.pass_command, findings=findings))


def _surroundings(caller: Holder, checkout: Checkout | None, data_root: Path) -> Surroundings:
    settings = caller.seat.settings
    remote = None
    addresses = {ADDRESS}
    if checkout:
        team = team_remote_path(data_root, caller.business.id, caller.project.id)
        remote = checkout.remote or str(team)
        # A run's git is told to replace just these two with the bus's address.
        addresses |= {remote, without_password(checkout.address or remote)}
    forges = (forge_of(url) for url in (remote, settings.forge_base_url) if url)
    return Surroundings(
        frozenset(filter(None, forges)), settings.gating_commands, frozenset(addresses), {}, None
    )


async def _git_settings(caller: Holder, checkout: Checkout | None) -> dict[str, list[str]]:
    """Those of the run's workspace, as its own git sees them."""
    workspace = Path(caller.run.workspace)
    top = (workspace, *workspace.parents)[len(checkout.folder.parts) if checkout else 0]
    if checkout is None or top != checkout.top:
        entries = await git.settings(top)
    else:
        # In a shared checkout the launcher leads even an address with a password to the bus,
        # and a sandbox is not shown where the operator pushes.
        confined = caller.run.confinement == "confined"
        entries = [
            (key, ADDRESS if value == checkout.address and key.endswith(".url") else value)
            for key, value in checkout.settings
            if not (confined and key.endswith(".pushurl"))
        ]
    settings: dict[str, list[str]] = {}
    for key, value in entries:
        if key.startswith(("remote.", "branch.")):
            settings.setdefault(key, []).append(value)
    return settings


def _checkout_of(root: Path) -> Checkout | None:
    """Cached until its settings change, and for ten minutes at most."""
    file = root / ".git" / "config"
    changed = file.stat().st_mtime_ns if file.is_file() else 0
    return _cached_checkout(root, (changed, time.time() // _CACHE_SECONDS))


@lru_cache
def _cached_checkout(root: Path, _cache_key: object) -> Checkout | None:
    return Checkout.of(root)
