"""Clears up after a landing: its working branch on the remote, and what the mirror kept for it.

A branch goes only if its last commit has landed, runs alone have pushed to it, and no open review
names it. The mirror lets go of a commit only if no task can return to it. Git deletes the objects
two weeks later.
"""

from collections.abc import Callable
from contextlib import suppress

from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.git import pushes
from mosaic_broker.git.mirror import KEPT
from mosaic_broker.git.origins import Origin
from mosaic_broker.git.pushes import Update
from mosaic_broker.landing import lifecycle, queries
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer
from mosaic_broker.tasks import queue
from mosaic_schema.errors import GitFailed, RemoteUnavailable
from mosaic_schema.wire import BUS


async def clear_up(origin: Origin, bus: Writer[Ledger]) -> None:
    """What fails is left for the next time."""
    with suppress(RemoteUnavailable, GitFailed):
        deletions = _landed_branches(bus.read(), origin, await origin.refresh(None))
        refused = await origin.push(None, deletions)

        def record(tx: Ledger) -> None:
            for each in deletions:
                if each.ref not in refused:
                    facts = {"ref": each.ref, "old": each.old, "project": origin.project.id}
                    events.record(tx, Actor(origin.business, BUS), "git.tidied", None, **facts)

        await bus.submit(record)
    with suppress(GitFailed):
        await _release_commits(origin, bus.read)


def _landed_branches(tx: Ledger, origin: Origin, remote: Listing) -> list[Update]:
    business, project = origin.business.id, origin.project
    in_review = {
        queue.entry(tx, business, step.ref).rounds[-1].branch
        for step in lifecycle.unfinished_steps(tx, business)
    }
    found = {}
    for tip, task, branch in queries.landed_branches(tx, business, list(remote.refs.values())):
        ref = HEADS + branch
        if remote.refs.get(ref) != tip or branch in in_review:
            continue
        latest = lifecycle.latest_step(tx, business, task)
        if not latest or latest.stage != "landed":  # It was undone, or is being worked on again.
            continue
        if any(pushes.is_protected(seat.settings, remote, ref) for seat in project.seats.values()):
            continue
        if pushes.pushers_to(tx, business, project.id, ref, tip):
            found[ref] = Update(ref, tip, None)
    return list(found.values())


async def _release_commits(origin: Origin, read: Callable[[], Ledger]) -> None:
    git, business = origin.mirror.git, origin.business.id
    kept = (await git.run("for-each-ref", "--format=%(objectname)", f"{KEPT}*")).split()
    tx = read()
    needed = queries.still_needed(tx, business, kept)
    changes = [each.change for each in decision_queries.unclosed_for(tx, None, 0)]
    for step in lifecycle.unfinished_steps(tx, business):
        changes += [step.change, step.details.undo.change if step.details.undo else None]
    needed.update(
        end for change in changes if change for end in (change.base, change.commit) if end
    )
    orders = "".join(f"delete {KEPT}{commit}\n" for commit in kept if commit not in needed)
    await git.run("update-ref", "--stdin", input=orders.encode())
    await git.run("-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")
