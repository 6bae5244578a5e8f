"""For the hook: finds the actions that a shell command would take, and lets it pass or not."""

import re
import time
from functools import lru_cache, partial
from pathlib import Path

import trio

from mosaic_broker.daemon import jobs
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.gating import mentions
from mosaic_broker.gating.verdicts import Finding, Surroundings
from mosaic_broker.host import git
from mosaic_broker.host.checkouts import Checkout
from mosaic_broker.host.places import role_home
from mosaic_broker.host.remotes import forge_of
from mosaic_broker.host.team_remote import team_remote_path
from mosaic_broker.mirrors import changesets
from mosaic_broker.rules import pushes
from mosaic_broker.rules.callers import Holder
from mosaic_broker.rules.decisions import gates
from mosaic_client.git_remote import ADDRESS
from mosaic_schema.errors import TooCostly
from mosaic_schema.git import Changeset

_SHORT_COMMAND = 4096
_REMOTE_SECONDS, _REMEMBERED_SECONDS = 3, 600
_PUSH = re.compile(r"\S+ refs/heads/(\S+) ([0-9a-f]{40,64})( .*)?")
_SHOWN_PUSHES = 3


async def check(session: Session, cwd: str, command: str) -> None:
    caller = session.stamp()
    own = caller.seat.settings.gating_commands
    if len(command) < _SHORT_COMMAND and not mentions.suspects(command, own):
        return
    where = await trio.to_thread.run_sync(_surroundings, session, caller, cwd)
    try:
        findings = await session.compute(jobs.classify, command, where, gives=list[Finding])
    except TooCostly:  # The parser has crashed or hung.
        findings = mentions.unreadable(command, where)
    changes = {}
    for found in findings[:_SHOWN_PUSHES]:
        if caller.seat.class_of(found.action) != "within-role":
            if change := await _change_of(caller, found):
                changes[found.target] = pushes.with_verdict(session.broker.read(), caller, change)
    if findings:
        await session.write(partial(gates.pass_command, findings=findings, changes=changes))


async def _change_of(caller: Holder, finding: Finding) -> Changeset | None:
    """As the run's own workspace tells it, which is all that there is before a direct push."""
    if not finding.action.startswith("git.push") or not (push := _PUSH.fullmatch(finding.target)):
        return None
    ask = partial(git.query, caller.run.workspace)
    base = await ask("rev-parse", "--verify", f"refs/remotes/origin/{push[1]}")
    base = base or await ask("merge-base", "refs/remotes/origin/HEAD", push[2])
    return await changesets.summarise(ask, base, push[2])


def _surroundings(session: Session, caller: Holder, cwd: str) -> Surroundings:
    settings, root, data = (
        caller.seat.settings,
        caller.project.root,
        session.broker.config.data_root,
    )
    file, team = (
        root / ".git" / "config",
        team_remote_path(data, caller.business.id, caller.project.id),
    )
    edition = file.stat().st_mtime_ns if file.is_file() else 0, time.time() // _REMEMBERED_SECONDS
    checkout = _checkout(root, edition)
    remote = checkout and (checkout.remote or str(team))
    protected = settings.protected_branches
    carried = [url for url in (remote, checkout and checkout.address, ADDRESS) if url]
    home, reach = Path.home(), None
    if caller.run.confinement == "confined":
        # Elsewhere the run's files are not the daemon's, or are none of the run's business.
        home = role_home(data, caller.business.id, caller.role)
        extra = (Path(path).expanduser().resolve() for path in settings.sandbox_writable)
        workspace, depth = Path(caller.run.workspace), len(checkout.folder.parts) if checkout else 0
        reach = [(workspace, *workspace.parents)[depth], home, *extra]
        if checkout and reach[0] == checkout.top:
            reach.append(checkout.common_dir)
    hosts = (forge_of(url) for url in (remote, settings.forge_base_url) if url)
    return Surroundings(
        cwd,
        protected,
        settings.working_branches,
        frozenset(filter(None, hosts)),
        reach,
        home,
        settings.gating_commands,
        carried,
    )


@lru_cache
def _checkout(root: Path, _edition: object) -> Checkout | None:
    return Checkout.of(root)
