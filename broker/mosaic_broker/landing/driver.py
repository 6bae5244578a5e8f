"""Takes each landing as far as it can go, one at a time in each project.

Each turn starts from the latest step and from what the remote has now, so any turn may be the first
after a crash. A turn has the work checked (`checking`), makes its commit, asks for the approval, or
pushes. A landing that has to wait is left to `watcher`, which hands it back.
"""

import os
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from msgspec.structs import replace

from mosaic_broker.forges.text import harmless, without_commands
from mosaic_broker.git import changesets
from mosaic_broker.git.origins import Origin, lands_work
from mosaic_broker.git.pushes import Update
from mosaic_broker.landing import (
    cleanup,
    commits,
    lifecycle,
    pull_transitions,
    transitions,
)
from mosaic_broker.landing.checking import Check, settings_digest
from mosaic_broker.landing.commits import Committer
from mosaic_broker.landing.lifecycle import ClearUp, Land, Step
from mosaic_broker.landing.pull_requests import Proposal
from mosaic_broker.landing.snapshots import Snapshot
from mosaic_broker.landing.transitions import report
from mosaic_broker.launcher.saved_launch import Shell
from mosaic_broker.repositories.remotes import HEADS
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.effects import Pending
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import as_refusal
from mosaic_broker.tasks import queries as task_queries
from mosaic_schema import errors
from mosaic_schema.git import Changeset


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
        await Turn(broker, origin, step, remote, branch or "").take()


class Turn(Snapshot):
    """One step of one landing."""

    async def take(self) -> None:
        step, details = self.step, self.step.details
        is_reviewed = transitions.is_reviewed(self.broker.read(), step)
        is_current = (
            (step.branch, details.head) == (self.branch, self.head)
            and details.settings == settings_digest(self.origin.project.settings)
            and not details.after
        )
        tested = step.change if is_reviewed and is_current and step.stage != "checking" else None
        if is_reviewed:
            async with self.proposal() if tested or step.pull else nullcontext() as proposal:
                if await self.see_people(proposal):
                    return
                if tested and not step.may_have_arrived:
                    await self._land(tested, proposal)
                    return
        if step.may_have_arrived:
            await self.report(transitions.missed)
        elif await self.report(transitions.begin_check, self.branch):
            await Check(self.broker, self.origin, self.step, self.remote, self.branch).run()

    async def _land(self, change: Changeset, proposal: Proposal | None) -> None:
        step = self.step
        if step.stage == "queued" and not step.details.committed:
            change = await self._commit(change, proposed=bool(proposal))
        if proposal and not proposal.is_current:
            await proposal.open(change)
        elif step.stage != "approved":
            await self.report(transitions.decide, change)
        elif proposal:
            await proposal.merge_or_wait()
        elif await self.report(transitions.begin_push):
            await self._push(change)

    def proposal(self) -> AbstractAsyncContextManager[Proposal | None]:
        return Proposal.of(self.broker, self.origin, self.step, self.remote, self.branch)

    async def see_people(self, proposal: Proposal | None) -> bool:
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
        if step.change and step.pull and step.pull.round == step.round:
            # Git shows the merge of the pull request before the forge does.
            git = self.origin.mirror.git
            same = await changesets.have_one_tree(git, step.change.commit, commit)
            await self.report(pull_transitions.merged, commit, how, as_tested=same)
        else:
            await self.report(transitions.arrived, self.branch, commit, how)

    async def _commit(self, change: Changeset, *, proposed: bool) -> Changeset:
        """The tested tree, as the one commit that is to land."""
        step, origin, tx = self.step, self.origin, self.broker.read()
        card = task_queries.require(tx, step.business, step.ref)
        review = transitions.review_of(tx, step)
        trailers = [("Task", step.ref), ("Requirement", card.requirement_ref)]
        if undo := step.details.undo:
            lines = [f"This reverts commit {undo.commit}."]
            text = commits.message(f'Revert "{card.title}"', lines, trailers)
        else:
            trailers += [("Role", review.requested_by), ("Reviewed-by", review.reviewer)]
            if step.pull:
                trailers += [("Co-authored-by", each) for each in step.pull.authors]
            lines = [f"* {each.subject}" for each in reversed(change.commits)]
            text = commits.message(card.title, lines if len(lines) > 1 else [], trailers)
        parents = [self.head] if self.head else []
        if origin.project.settings.landing_method == "merge" and step.details.may_merge:
            own = await origin.mirror.git.run(
                "log", "--format=%B", step.candidate, "--not", *parents
            )
            if without_commands(own) == own:
                parents.append(step.candidate)
        if proposed:
            text = harmless(text)
        shell = os.environ | Shell.recall(origin.config.data_root).env
        committer = await Committer.of(origin, shell)
        commit = await committer.commit(f"{change.commit}^{{tree}}", parents, text)
        await origin.mirror.keep(commit)
        return replace(change, commit=commit)

    async def _push(self, change: Changeset) -> None:
        ref = HEADS + self.branch
        refused = await self.origin.push(None, [Update(ref, self.head, change.commit)])
        if not refused:
            await self._arrive(change.commit)
        elif (await self.origin.refresh(None)).refs.get(ref) == self.head:
            await self.report(transitions.refused, refused[ref])
        # Otherwise the branch has moved, and the next turn sees whether that was this push.


def _drivers_step(tx: Ledger, effect: Land) -> Step | None:
    step = lifecycle.latest_step(tx, effect.business, effect.ref)
    return step if step and step.is_the_drivers else None
