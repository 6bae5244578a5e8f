"""Notices when a person takes landed work off the branch, so that the brief stays true.

They may revert its commit, or force the branch to a history without it. The landing is then
`undone`, as after `busctl task undo`. A rewritten history that keeps the change only gives it
another commit. The bus looks for two days after a landing, and also while the branch is known
to fail, since they may have mended it.
"""

import re
from contextlib import suppress

from msgspec.structs import replace

from mosaic_broker.config.model import Business, Config, Project
from mosaic_broker.config.variables import seconds
from mosaic_broker.git import changesets
from mosaic_broker.git.origins import Origin
from mosaic_broker.host.waiting import first_of
from mosaic_broker.landing import lifecycle, queries, transitions
from mosaic_broker.landing.lifecycle import Step
from mosaic_broker.landing.transitions import report
from mosaic_broker.repositories.git import Git
from mosaic_broker.repositories.remotes import HEADS
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import short

_WATCHED_SECONDS = 2 * 86400
#: It looks at every so many of `tracker.pollInterval`.
_INTERVALS = 4
_REVERTS = re.compile(r"^This reverts commit ([0-9a-f]{40,64})", re.MULTILINE)


async def watch(broker: Broker, config: Config, business: Business, project: Project) -> None:
    while broker.config is config:
        reloaded, tx = broker.bus.next_commit(CONFIGURATION), broker.read()
        since = tx.later(-_WATCHED_SECONDS)
        steps = lifecycle.landed_since(tx, business.id, project.id, since)
        if steps or queries.failing_commit(tx, business.id, project.id):
            with suppress(Refusal):
                await look(broker, await Origin.of(config, business, project), steps)
        await first_of(reloaded, seconds=_INTERVALS * seconds(project.settings.poll_interval))


async def look(broker: Broker, origin: Origin, steps: list[Step]) -> None:
    git, remote = origin.mirror.git, await origin.refresh(None)
    branch = origin.landing_branch(remote)
    landed = {s.view.commit or "": s for s in steps if (s.stage, s.branch) == ("landed", branch)}
    if not (head := remote.refs.get(HEADS + branch)):
        return
    where = origin.business, origin.project.id, branch, head
    await broker.bus.submit(lambda tx: transitions.branch_moved(tx, *where))
    # The mirror has never seen a commit that the forge made and a person took off at once.
    listing = ("rev-list", "--ignore-missing", head, *landed)
    standing = set((await git.run(*listing, "--no-walk")).split())
    standing -= set((await git.run(*listing, "--not", head)).split())
    reverts = await _reverts(git, head)
    for commit, step in landed.items():
        if commit in reverts:
            how = f"A person has reverted it on {branch}, in {short(reverts[commit])}."
            work = report(_removed, origin.business, step, reverts[commit], how)
        elif commit in standing:
            continue
        elif step.change and (copy := await changesets.find_copy(git, step.change, head)):
            work = report(_rewritten, origin.business, step, copy)
        else:
            how = f"A person has taken its commit off {branch}, which is now at {short(head)}."
            work = report(_removed, origin.business, step, head, how)
        await broker.bus.submit(work)


async def _reverts(git: Git, head: str) -> dict[str, str]:
    """For each commit that is reverted, its revert, unless that was reverted in turn."""
    asked = ("log", "-z", "-200", "--topo-order", "--grep=^This reverts commit", "--format=%H %B")
    found: dict[str, str] = {}
    for entry in (await git.run(*asked, head)).split("\0"):
        commit, _, message = entry.partition(" ")
        if commit not in found:
            found |= dict.fromkeys(_REVERTS.findall(message), commit)
    return found


def _removed(tx: Ledger, business: Business, step: Step, commit: str, how: str) -> None:
    lifecycle.take(tx, business, step, "remove", note=how, arrived=commit)


def _rewritten(tx: Ledger, business: Business, step: Step, commit: str) -> None:
    note = f"It is on {step.branch} in {short(commit)}, since a person has rewritten the branch."
    step = replace(step, note=note, details=replace(step.details, arrived=commit))
    lifecycle.write(tx, step, "landing.rewritten")
