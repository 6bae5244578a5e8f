"""Lands approved candidates one at a time, and watches for those that a person merges."""

import os
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from mosaic_broker.config import plans
from mosaic_broker.git import changesets
from mosaic_broker.git.mirror import KEPT
from mosaic_broker.git.origins import Origin, lands_work
from mosaic_broker.git.pushes import Update
from mosaic_broker.host.waiting import first_of
from mosaic_broker.landing import lifecycle, rehearsals, transitions
from mosaic_broker.landing.lifecycle import Step
from mosaic_broker.landing.merge_check import Failed, MergeCheck
from mosaic_broker.network import hosts
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.server.effect_runner import Settle, TryAgain
from mosaic_broker.server.effects import Pending
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import intents, queue
from mosaic_broker.tasks import queries as task_queries
from mosaic_schema import errors
from mosaic_schema.git import Changeset
from mosaic_schema.inert import one_line, short
from mosaic_schema.runs import Prepare

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class Landings:
    """The performer. Each turn starts from the store and the remote, so any may be the first."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def perform(self, pending: Pending, *, awaited: bool) -> Settle | None:
        try:
            while step := _step_of(self._broker.read(), pending):
                if not await self._advance(step):
                    break
        except errors.RemoteUnavailable as refusal:
            raise TryAgain(refusal, outage=True) from None
        except errors.GitFailed as refusal:
            raise TryAgain(refusal) from None
        return None

    def abandon(
        self, tx: Ledger, pending: Pending, refusal: errors.Refusal, *, awaited: bool
    ) -> None:
        if step := _step_of(tx, pending):
            business = self._broker.config.even_if_removed(step.business)
            transitions.send_back(tx, business, step, "The bus could not land it.", refusal.message)

    async def _advance(self, step: Step) -> bool:
        """Takes one step. False if the next is the human's."""
        broker = self._broker
        business = broker.config.business(step.business)
        project, write = business.project(step.project), broker.bus.submit
        review = queue.entry(broker.read(), step.business, step.ref).rounds[step.round - 1]
        if review.nothing_to_merge or not await lands_work(broker.config, business, project):
            await write(
                lambda tx: transitions.arrived(
                    tx, business, step, None, "There was nothing to merge."
                )
            )
            return True
        origin = await Origin.of(broker.config, business, project)
        remote = await origin.refresh(None)
        branch = step.branch or origin.landing_branch(remote)
        head = remote.refs.get(HEADS + branch)
        if not await origin.mirror.git.ask("show-ref", "--verify", KEPT + step.candidate):
            why = "Its review was requested for no commit that the bus has."
            await write(lambda tx: transitions.send_back(tx, business, step, why))
        elif commit := await _arrival(origin, step, head):
            how = f"It has landed on {branch}, in {short(commit)}."
            await write(lambda tx: transitions.arrived(tx, business, step, branch, how))
        elif step.stage == "asked":
            return False
        elif not step.change or step.change.base != head:
            if begun := await write(
                lambda tx: transitions.go_on(tx, business, step, "check", branch)
            ):
                await self._check(origin, begun, head)
                latest = lifecycle.latest_step(broker.read(), step.business, step.ref)
                return not latest or latest.stage != "held"
        else:
            return await self._push(origin, step, step.change, branch)
        return True

    async def _check(self, origin: Origin, step: Step, head: str | None) -> None:
        """Ends early if the landing is called off."""
        broker, business = self._broker, origin.business

        async def watch(scope: trio.CancelScope) -> None:
            while lifecycle.latest_step(broker.read(), step.business, step.ref) == step:
                await broker.bus.next_commit(lifecycle.LANDINGS).wait()
            scope.cancel()

        outcome: Changeset | Exception | None = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch, nursery.cancel_scope)
            try:
                outcome = await self._try(origin, step, head)
            except (Failed, errors.Refusal) as error:  # Out of a nursery it would come in a group.
                outcome = error
            nursery.cancel_scope.cancel()
        match outcome:
            case Changeset() as change:
                before = step.change.base if step.change else None
                rewound = bool(before and not await origin.mirror.contains(head, before))
                await broker.bus.submit(
                    lambda tx: transitions.passed(tx, business, step, change, rewound=rewound)
                )
            case Failed(why=why, details=details, refused=refused):
                rehearsal = rehearsals.last(broker.config.data_root, step.business, step.project)
                unneeded = rehearsal.unneeded if rehearsal else []
                needed = [each for each in refused if each.host not in unneeded]
                await broker.bus.submit(
                    lambda tx: transitions.failed(tx, business, step, why, details, needed)
                )
            case Exception():
                raise outcome

    async def _try(self, origin: Origin, step: Step, head: str | None) -> Changeset:
        broker, project, tx = self._broker, origin.project, self._broker.read()
        title = task_queries.require(tx, step.business, step.ref).title
        review = queue.entry(tx, step.business, step.ref).rounds[step.round - 1]
        message = f"Land task {step.ref}: {one_line(title)}\n\nReviewed-by: {review.reviewer}"
        role = (
            review.requested_by
            if review.requested_by in project.seats
            else next(iter(project.seats))
        )
        asked = Prepare(role, project.id, business=step.business)
        plan = plans.plan_for(broker.config, asked, [broker.stores.reports_path.parent])
        allowed = hosts.allowed_for_landing(tx, step.business, project.seat(role))
        trial = MergeCheck(
            origin, broker.places.runtime, plan, allowed, os.environ | broker.shell_secrets
        )
        try:
            async with trial.turn():
                await trial.warm_up(head)
                commit = await trial.merge(head, step.candidate, message)
                if not (change := await changesets.summarise(origin.mirror.git, head, commit)):
                    raise Failed("The change is too large to be listed. Split it.")
                return replace(change, suites=await trial.test())
        finally:
            broker.spawn(trial.tidy)

    async def _push(self, origin: Origin, step: Step, change: Changeset, branch: str) -> bool:
        business, write = origin.business, self._broker.bus.submit

        def begin(tx: Ledger) -> Step | None:
            if intents.is_changing(tx, step.business, step.project, step.ref):
                raise errors.RemoteUnavailable("A change to the task still waits for the tracker.")
            return transitions.go_on(tx, business, step, "push", branch)

        if not (begun := await write(begin)):
            return True
        if refused := await origin.push(None, [Update(HEADS + branch, change.base, change.commit)]):
            if (await origin.refresh(None)).refs.get(HEADS + branch) == change.base:
                await write(
                    lambda tx: transitions.refused(tx, business, begun, refused[HEADS + branch])
                )
                return False
            await write(lambda tx: transitions.go_on(tx, business, begun, "miss", branch))
        return True


def _step_of(tx: Ledger, pending: Pending) -> Step | None:
    assert isinstance(pending.effect, lifecycle.Land)
    step = lifecycle.latest_step(tx, pending.business, pending.effect.ref)
    return step if step and not step.is_over else None


async def _arrival(origin: Origin, step: Step, head: str | None) -> str | None:
    """The commit in which the work is on the branch. A forge's squash keeps only its tree."""
    mirror, tested = origin.mirror, step.change
    if tested and await mirror.contains(head, tested.commit):
        return tested.commit
    if await mirror.contains(head, step.candidate):
        return head
    if tested and tested.base and head and tested.file_count:
        tree = await mirror.git.run("rev-parse", f"{tested.commit}^{{tree}}")
        since = await mirror.git.run(
            "log", "--first-parent", "--format=%T %H", f"{tested.base}..{head}"
        )
        return dict(map(str.split, since.splitlines())).get(tree)
    return None


async def watch_branches(broker: Broker) -> None:
    """Looks for what a person has merged by hand. A start or a reload tries each landing again."""
    config, pause = None, _FIRST_PAUSE
    while True:
        commits = [broker.bus.next_commit(topic) for topic in (lifecycle.LANDINGS, CONFIGURATION)]
        again, config = config is not broker.config, broker.config
        heads: dict[tuple[str, str], tuple[Origin, Listing]] = {}
        for step in (waiting := lifecycle.waiting_steps(broker.read())):
            if again or (pause > _FIRST_PAUSE and await _has_arrived(broker, step, heads)):
                await broker.insist(partial(lifecycle.schedule, step=step))
        await first_of(*commits, seconds=pause if waiting else None)
        moved = any(commit.is_set() for commit in commits)
        pause = _FIRST_PAUSE if moved else min(pause * 1.2, _LONGEST_PAUSE)


async def _has_arrived(
    broker: Broker, step: Step, seen: dict[tuple[str, str], tuple[Origin, Listing]]
) -> bool:
    """`seen` saves asking one remote once for each of its landings."""
    with suppress(errors.Refusal):
        if (key := (step.business, step.project)) not in seen:
            business = broker.config.business(step.business)
            origin = await Origin.of(broker.config, business, business.project(step.project))
            seen[key] = origin, await origin.refresh(None)
        origin, remote = seen[key]
        head = remote.refs.get(f"{HEADS}{step.branch}")
        moved = not step.change or head != step.change.base
        return bool(moved and await _arrival(origin, step, head))
    return False
