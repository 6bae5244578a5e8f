"""Takes each landing as far as it can go, one at a time in each project.

Each turn starts from the latest step and from what the remote has now, so any turn may be the first
after a crash. `watch_project` looks after the landings that wait: a person may merge one by hand
or mend the branch that blocks it, and the forge may finish its checks.
"""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import trio
from msgspec.structs import replace

from mosaic_broker.config import plans
from mosaic_broker.config.model import Business, Config, Project
from mosaic_broker.config.variables import seconds
from mosaic_broker.forges.text import harmless, without_commands
from mosaic_broker.git import changesets, screening
from mosaic_broker.git.origins import Origin, lands_work
from mosaic_broker.git.pushes import Update
from mosaic_broker.host.backoff import Backoff
from mosaic_broker.host.waiting import first_of
from mosaic_broker.landing import (
    cleanup,
    commits,
    concerns,
    lifecycle,
    pull_transitions,
    queries,
    rehearsals,
    transitions,
)
from mosaic_broker.landing.candidates import Ancestry, Candidate
from mosaic_broker.landing.commits import Committer
from mosaic_broker.landing.lifecycle import AT_THE_FORGE, LANDINGS, ClearUp, Failure, Land, Step
from mosaic_broker.landing.merge_check import Failed, MergeCheck
from mosaic_broker.landing.pull_requests import Proposal
from mosaic_broker.landing.pull_transitions import Wait
from mosaic_broker.landing.transitions import report
from mosaic_broker.launcher.saved_launch import Shell
from mosaic_broker.network import hosts
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.server.effects import Pending
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import as_refusal
from mosaic_broker.tasks import queries as task_queries
from mosaic_schema import errors
from mosaic_schema.git import Changeset
from mosaic_schema.inert import short
from mosaic_schema.runs import Prepare

#: Of the output of the branch's own tests, which every view of the change shows.
_OUTPUT_CHARACTERS = 1000
_LONGEST_PAUSE = 60


class Landings:
    """Performs the effects `Land` and `ClearUp`."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def perform(self, pending: Pending, *, awaited: bool) -> None:
        broker, effect = self._broker, pending.effect
        assert isinstance(effect, Land | ClearUp)
        business = broker.config.even_if_removed(effect.business)
        if isinstance(effect, ClearUp):
            with suppress(errors.Refusal):
                origin = await Origin.of(broker.config, business, business.project(effect.project))
                await cleanup.clear_up(origin, broker.bus)
            return
        while step := _drivers_step(broker.read(), effect):
            try:
                await self._advance(step)
            except Exception as error:  # None of these is the candidate's fault.
                refusal = as_refusal(error)
                if step := _drivers_step(broker.read(), effect):
                    await broker.bus.submit(report(transitions.failed, business, step, refusal))

    def abandon(
        self, tx: Ledger, pending: Pending, refusal: errors.Refusal, *, awaited: bool
    ) -> None:
        """A landing records its own failures. If even that fails, a reload takes it up again."""

    async def _advance(self, step: Step) -> None:
        broker = self._broker
        business = broker.config.business(step.business)
        project = business.project(step.project)
        nothing_to_merge = transitions.review_of(broker.read(), step).nothing_to_merge
        if nothing_to_merge or not await lands_work(broker.config, business, project):
            how = "There was nothing to merge."
            await broker.bus.submit(report(transitions.arrived, business, step, None, None, how))
            return
        origin = await Origin.of(broker.config, business, project)
        remote = await origin.refresh(None)
        branch = step.branch if step.may_have_arrived else origin.landing_branch(remote)
        await _Turn(broker, origin, step, remote, branch or "").take()


@dataclass
class _Turn:
    """One step of one landing."""

    broker: Broker
    origin: Origin
    step: Step
    remote: Listing
    branch: str

    @property
    def head(self) -> str | None:
        """Where the branch is now."""
        return self.remote.refs.get(HEADS + self.branch)

    async def take(self) -> None:
        step, details = self.step, self.step.details
        is_reviewed = transitions.is_reviewed(self.broker.read(), step)
        checked = step.branch, details.head, details.settings, details.after
        is_current = checked == (self.branch, self.head, self._settings, [])
        tested = step.change if is_reviewed and is_current and step.stage != "checking" else None
        if is_reviewed:
            async with self._proposal() if tested or step.pull else nullcontext() as proposal:
                if await self._see_people(proposal):
                    return
                if tested and not step.may_have_arrived:
                    await self._land(tested, proposal)
                    return
        if step.may_have_arrived:
            await self._report(transitions.missed)
        elif await self._report(transitions.begin_check, self.branch):
            await self._check_until_called_off()

    async def _land(self, change: Changeset, proposal: Proposal | None) -> None:
        step = self.step
        if step.stage == "queued" and not step.details.committed:
            change = await self._commit(change, proposed=bool(proposal))
        if proposal and not proposal.is_current:
            await proposal.open(change)
        elif step.stage != "approved":
            await self._report(transitions.decide, change)
        elif proposal:
            await proposal.merge_or_wait()
        elif await self._report(transitions.begin_push):
            await self._push(change)

    async def look(self) -> None:
        """For a landing that waits, or has gone back to its author and left a pull request."""
        step, effects = self.step, self.broker.effects
        if step.is_over and step.pull and not step.pull.number:
            if effects.lock(Land(step.business, step.project, step.ref).lane).locked():
                return  # It was called off just as the driver opened that.
        async with self._proposal() if step.pull else nullcontext() as proposal:
            if await self._see_people(proposal):
                return
            if step.is_over:
                await self._report(pull_transitions.given_up)
            elif step.stage in ("blocked", "refused") and self.head != step.details.head:
                await self._report(lifecycle.resume)
            elif proposal:
                await proposal.look()
            elif step.stage in AT_THE_FORGE:
                await self._report(lifecycle.resume)

    def _proposal(self) -> AbstractAsyncContextManager[Proposal | None]:
        return Proposal.of(self.broker, self.origin, self.step, self.remote, self.branch)

    async def _see_people(self, proposal: Proposal | None) -> bool:
        """Whether the work has arrived, or a person has done something else to it."""
        if proposal and await proposal.see_merge():
            return True
        if transitions.is_reviewed(self.broker.read(), self.step) and await self._see_arrival():
            return True
        return bool(proposal and await proposal.follow())

    async def _see_arrival(self) -> bool:
        """A squash by hand keeps only the tree, or only the change."""
        mirror, step, head = self.origin.mirror, self.step, self.head
        change, found = step.change, None
        if change and head == step.details.head:
            return False
        if change and await mirror.contains(head, change.commit):
            found = change.commit
        elif not step.details.undo and await mirror.contains(head, step.candidate):
            found = step.candidate
        elif change and change.base and head not in (None, change.base) and not step.details.after:
            found = await changesets.find_copy(mirror.git, change, head or "")
        if found:
            await self._arrive(found)
        return bool(found)

    async def _arrive(self, commit: str) -> None:
        step = self.step
        how = transitions.words_of_arrival(step, self.branch, commit)
        if (
            step.change and step.pull and step.pull.round == step.round
        ):  # Git is ahead of the forge.
            same = await changesets.have_one_tree(
                self.origin.mirror.git, step.change.commit, commit
            )
            await self._report(pull_transitions.merged, commit, how, as_tested=same)
        else:
            await self._report(transitions.arrived, self.branch, commit, how)

    async def _report(self, rule: Callable[..., object], *arguments: Any, **fields: Any) -> bool:
        """Whether the landing is still the driver's, and at the step that the rule has taken."""
        work = report(rule, self.origin.business, self.step, *arguments, **fields)
        taken = await self.broker.bus.submit(work)
        self.step = taken or self.step
        return bool(taken and taken.is_the_drivers)

    @property
    def _settings(self) -> str:
        """A digest of those on which a check depends."""
        found = self.origin.project.settings
        guards = found.tests_paths, found.landing_guarded, found.landing_method
        return plans.digest([found.workspace_setup, found.suites, *guards])[-16:]

    async def _check_until_called_off(self) -> None:
        bus, step = self.broker.bus, self.step

        async def watch() -> None:
            while lifecycle.latest_step(bus.read(), step.business, step.ref) == step:
                await bus.next_commit(LANDINGS).wait()
            nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                await self._check()
                nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _check(self) -> None:
        check = self._merge_check()
        try:
            ancestry = await self._inspect()
            async with check.turn():
                await check.warm_up(self.head)
                await self._merge_and_test(check, ancestry)
        except errors.WrongCandidate as refusal:
            await self._report(transitions.send_back, Failure(refusal.message))
        except Failed as failed:
            await self._report(transitions.send_back, failed.failure)
        finally:
            self.broker.spawn(check.tidy)

    async def _inspect(self) -> Ancestry:
        step, mirror = self.step, self.origin.mirror
        if step.details.undo:
            return Ancestry()
        if not await mirror.git.ask("cat-file", "-t", "--end-of-options", step.candidate):
            raise Failed("Its review was requested for no commit that the bus has.")
        await mirror.keep(step.candidate)
        where = step.business, step.ref, step.candidate
        ancestry = await Candidate(
            mirror, self.broker.read, *where, self.branch, self.head
        ).inspect()
        if step.pull and step.pull.theirs:
            if not await mirror.contains(step.candidate, step.pull.theirs):
                raise Failed(pull_transitions.lacks_theirs(step.pull))
        offered = queries.offered(self.broker.read(), *where)
        if offered and not ancestry.own.keys() <= offered:
            raise Failed(
                f"It would now bring commits to {self.branch} that were not offered with it."
            )
        return ancestry

    async def _merge_and_test(self, check: MergeCheck, ancestry: Ancestry) -> None:
        step, git, settings = self.step, self.origin.mirror.git, self.origin.project.settings
        if undo := step.details.undo:
            base, commit = await check.revert(self.head, undo.change)
        else:
            base, commit = await check.merge(self.head, step.candidate, ancestry)
        before = await changesets.before(git, base)
        if not (changed := await concerns.entries(git, before, commit)):
            return await self._changes_nothing()
        if not (change := await changesets.summarise(git, base, commit, list(ancestry.own))):
            raise Failed("The change is too large to be listed. Split it.")
        change = screening.scrubbed(change, self.origin.config)
        folder, altered = str(self.origin.checkout.folder), []
        if not undo:
            change.concerns = await concerns.of(git, changed, settings, folder, self.head)
            if step.details.denied:
                change.concerns.append(concerns.DENIED)
            altered = await concerns.altered_tests(git, changed, settings, folder)
        results: dict[str, str] = {}
        found: dict[str, Any] = {"change": change, "head": self.head}
        found |= {"after": ancestry.after, "results": results}
        found |= {"may_merge": not (undo or ancestry.landed)}
        try:
            change.suites = await self._result(check, commit, results)
        except Failed as failed:
            change.suites = f"failed: {failed.failure.why}"
            return await self._find_fault(check, failed, found)
        flaky = check.flaky
        if altered and settings.suites:
            try:
                theirs = await check.with_the_branchs_tests(commit, altered)
                change.own_tests = await self._result(check, theirs, results)
            except Failed as failed:
                output = failed.failure.details[-_OUTPUT_CHARACTERS:]
                change.own_tests = f"failed: {Failure(failed.failure.why, output)}"
                change.concerns = [*(change.concerns or ()), concerns.failing_own_tests(altered)]
        await self._report(
            transitions.passed, flaky or check.flaky, settings=self._settings, **found
        )
        return None

    async def _result(self, check: MergeCheck, commit: str, results: dict[str, str]) -> str:
        """A tree that has passed is not tested again."""
        tree = await self.origin.mirror.git.run("rev-parse", f"{commit}^{{tree}}")
        key = f"{tree} {self._settings}"
        results[key] = self.step.details.results.get(key) or await check.test(commit)
        return results[key]

    async def _find_fault(self, check: MergeCheck, failed: Failed, found: dict[str, Any]) -> None:
        step = self.step
        where = "On the revert" if step.details.undo else "On the merge"
        failure = replace(failed.failure, why=f"{where}, {failed.failure.why}")
        if failed.refused:
            await self._report(transitions.lacked_hosts, failure, failed.refused, **found)
            return
        try:
            if self.head:
                await check.test(self.head)
        except Failed as alone:
            await self._report(transitions.blocked, alone.failure, **found)
        else:
            await self._report(transitions.to_blame, failure)

    async def _changes_nothing(self) -> None:
        """If it did change something at an earlier check, somebody has put that on the branch."""
        step = self.step
        was_a_change = step.change and transitions.is_reviewed(self.broker.read(), step)
        if not (self.head and (step.details.undo or (was_a_change and not step.details.after))):
            raise Failed(
                f"All that it changes is on {self.branch} already. If that completes the task, "
                "request the review with `--nothing-to-merge`."
            )
        what = "gone from" if step.details.undo else "on"
        how = f"Its change is {what} {self.branch} already, as of {short(self.head)}."
        await self._report(transitions.arrived, self.branch, self.head, how)

    def _merge_check(self) -> MergeCheck:
        """In the sandbox of the author's role."""
        broker, project, step = self.broker, self.origin.project, self.step
        role = transitions.review_of(broker.read(), step).requested_by
        seat = project.seats.get(role) or next(iter(project.seats.values()))
        asked = Prepare(seat.role, project.id, business=step.business)
        plan = plans.plan_for(broker.config, asked, [broker.stores.reports_path.parent])
        allowed = hosts.allowed_for_landing(broker.read(), step.business, seat)
        rehearsal = rehearsals.last(broker.config.data_root, step.business, step.project)
        env = os.environ | broker.shell_secrets
        unneeded = rehearsal.unneeded if rehearsal else []
        return MergeCheck(self.origin, broker.places.runtime, plan, allowed, env, unneeded)

    async def _commit(self, change: Changeset, *, proposed: bool) -> Changeset:
        """The tested tree, as the one commit that is to land."""
        step, origin, tx = self.step, self.origin, self.broker.read()
        card, review = (
            task_queries.require(tx, step.business, step.ref),
            transitions.review_of(tx, step),
        )
        trailers = [("Task", step.ref), ("Requirement", card.requirement_ref)]
        if undo := step.details.undo:
            lines = [f"This reverts commit {undo.commit}."]
            text = commits.message(f'Revert "{card.title}"', lines, trailers)
        else:
            trailers += [("Role", review.requested_by), ("Reviewed-by", review.reviewer)]
            trailers += (
                ("Co-authored-by", each) for each in (step.pull.authors if step.pull else ())
            )
            lines = [f"* {each.subject}" for each in reversed(change.commits)]
            text = commits.message(card.title, lines if lines[1:] else [], trailers)
        parents = [self.head] if self.head else []
        if origin.project.settings.landing_method == "merge" and step.details.may_merge:
            own = await origin.mirror.git.run(
                "log", "--format=%B", step.candidate, "--not", *parents
            )
            if without_commands(own) == own:
                parents.append(step.candidate)
        if proposed:
            text = harmless(text)
        committer = await Committer.of(
            origin, os.environ | Shell.recall(origin.config.data_root).env
        )
        commit = await committer.commit(f"{change.commit}^{{tree}}", parents, text)
        await origin.mirror.keep(commit)
        return replace(change, commit=commit)

    async def _push(self, change: Changeset) -> None:
        ref = HEADS + self.branch
        refused = await self.origin.push(None, [Update(ref, self.head, change.commit)])
        if not refused:
            await self._arrive(change.commit)
        elif (await self.origin.refresh(None)).refs.get(ref) == self.head:
            await self._report(transitions.refused, refused[ref])
        # Otherwise the branch has moved, and the next turn sees whether that was this push.


def _drivers_step(tx: Ledger, effect: Land) -> Step | None:
    step = lifecycle.latest_step(tx, effect.business, effect.ref)
    return step if step and step.is_the_drivers else None


async def watch_project(
    broker: Broker, config: Config, business: Business, project: Project
) -> None:
    await broker.insist(lambda tx: transitions.resume_troubled(tx, business, project.id))
    longest = min(seconds(project.settings.poll_interval), _LONGEST_PAUSE)
    backoff, due, seen = Backoff(min(1, longest), longest, factor=1.2), 0.0, list[Step]()
    while broker.config is config:
        changes = [broker.bus.next_commit(topic) for topic in (LANDINGS, CONFIGURATION)]
        waiting = _waiting(broker.read(), business.id, project.id)
        if waiting != seen:
            backoff.reset()
            soon = trio.current_time() + backoff.next()
            seen, due = waiting, min(due, soon) if seen else soon
        if waiting and trio.current_time() >= due:
            await _look_at(broker, business, project, waiting)
            due = trio.current_time() + backoff.next()
        await first_of(*changes, seconds=due - trio.current_time() if waiting else None)


def _waiting(tx: Ledger, business: str, project: str) -> list[Step]:
    """The landings on which a person or the forge may act meanwhile."""
    steps = [
        step
        for step in lifecycle.unfinished_steps(tx, business)
        if step.project == project and not step.is_the_drivers and step.stage != "retrying"
    ]
    steps = [step for step in steps if step.pull or step.stage != "tested"]
    return steps + lifecycle.returned_with_pulls(tx, business, project)


async def _look_at(broker: Broker, business: Business, project: Project, steps: list[Step]) -> None:
    try:
        origin = await Origin.of(broker.config, business, project)
        remote = await origin.refresh(None)
    except errors.Refusal as refusal:
        for step in steps:
            await _cannot_look(broker, business, step, refusal)
        return
    for step in steps:
        try:
            await _Turn(
                broker, origin, step, remote, step.branch or origin.landing_branch(remote)
            ).look()
        except errors.Refusal as refusal:
            await _cannot_look(broker, business, step, refusal)


async def _cannot_look(
    broker: Broker, business: Business, step: Step, refusal: errors.Refusal
) -> None:
    if step.stage in AT_THE_FORGE:
        may_pass = isinstance(refusal, errors.RemoteUnavailable)
        wait = Wait("forge" if may_pass else "person", f"the forge. {refusal.message}")
        await broker.note(report(pull_transitions.waits, business, step, wait))
