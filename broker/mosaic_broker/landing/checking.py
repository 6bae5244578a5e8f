"""The stage `checking` of a landing: merges the candidate, tests it, and says whose a failure is.

`candidates` decides whether the commits are the task's own, and `merge_check` runs git and the
suites. If those fail on the merge, they are run on the branch alone, which tells a bad candidate
from a broken branch. If they pass and the change has altered tests, the branch's own versions of
those are run against it too.
"""

import os
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from mosaic_broker.config import plans
from mosaic_broker.config.variables import Settings
from mosaic_broker.git import changesets, screening
from mosaic_broker.host.waiting import background_tasks
from mosaic_broker.landing import (
    concerns,
    lifecycle,
    pull_transitions,
    queries,
    rehearsals,
    transitions,
)
from mosaic_broker.landing.candidates import Ancestry, Candidate
from mosaic_broker.landing.lifecycle import LANDINGS, Failure
from mosaic_broker.landing.merge_check import Failed, MergeCheck
from mosaic_broker.landing.snapshots import Snapshot
from mosaic_broker.network import hosts
from mosaic_schema import errors
from mosaic_schema.inert import short
from mosaic_schema.runs import Prepare

#: Of the output of the branch's own tests, which every view of the change shows.
_OUTPUT_CHARACTERS = 1000


def settings_digest(settings: Settings) -> str:
    """Of the settings on which a check depends."""
    commands = [settings.workspace_setup, settings.suites]
    guards = [settings.tests_paths, settings.landing_guarded, settings.landing_method]
    return plans.digest([*commands, *guards])[-16:]


class Check(Snapshot):
    async def run(self) -> None:
        """It stops as soon as the landing is called off."""
        bus, step = self.broker.bus, self.step

        async def watch() -> None:
            while lifecycle.latest_step(bus.read(), step.business, step.ref) == step:
                await bus.next_commit(LANDINGS).wait()
            nursery.cancel_scope.cancel()

        async with background_tasks() as nursery:
            nursery.start_soon(watch)
            await self._check()

    async def _check(self) -> None:
        check = self._merge_check()
        try:
            ancestry = await self._inspect()
            async with check.turn():
                await check.warm_up(self.head)
                await self._merge_and_test(check, ancestry)
        except errors.WrongCandidate as refusal:
            await self.report(transitions.send_back, Failure(refusal.message))
        except Failed as failed:
            await self.report(transitions.send_back, failed.failure)
        finally:
            self.broker.spawn(check.tidy)

    async def _inspect(self) -> Ancestry:
        step, mirror = self.step, self.origin.mirror
        if step.details.undo:
            return Ancestry()
        if not await mirror.git.ask("cat-file", "-t", "--end-of-options", step.candidate):
            raise Failed("Its review was requested for no commit that the bus has.")
        await mirror.keep(step.candidate)
        candidate = Candidate(
            mirror,
            self.broker.read,
            step.business,
            step.ref,
            step.candidate,
            self.branch,
            self.head,
        )
        ancestry = await candidate.inspect()
        if step.pull and step.pull.theirs:
            if not await mirror.contains(step.candidate, step.pull.theirs):
                raise Failed(pull_transitions.lacks_theirs(step.pull))
        offered = queries.offered(self.broker.read(), step.business, step.ref, step.candidate)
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
            await self._changes_nothing()
            return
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
        found: dict[str, Any] = {
            "change": change,
            "head": self.head,
            "after": ancestry.after,
            "results": results,
            "may_merge": not (undo or ancestry.landed),
        }
        try:
            change.suites = await self._result(check, commit, results)
        except Failed as failed:
            change.suites = f"failed: {failed.failure.why}"
            await self._find_fault(check, commit, failed, found)
            return
        flaky = check.flaky
        if altered and settings.suites:
            try:
                theirs = await check.with_the_branchs_tests(commit, altered)
                change.own_tests = await self._result(check, theirs, results)
            except Failed as failed:
                output = failed.failure.details[-_OUTPUT_CHARACTERS:]
                change.own_tests = f"failed: {Failure(failed.failure.why, output)}"
                change.concerns = [*(change.concerns or ()), concerns.failing_own_tests(altered)]
        digest = settings_digest(settings)
        await self.report(transitions.passed, flaky or check.flaky, settings=digest, **found)

    async def _result(self, check: MergeCheck, commit: str, results: dict[str, str]) -> str:
        """A tree that has passed is not tested again."""
        tree = await self.origin.mirror.git.run("rev-parse", f"{commit}^{{tree}}")
        key = f"{tree} {settings_digest(self.origin.project.settings)}"
        results[key] = self.step.details.results.get(key) or await check.test(commit)
        return results[key]

    async def _find_fault(
        self, check: MergeCheck, commit: str, failed: Failed, found: dict[str, Any]
    ) -> None:
        step = self.step
        where = "On the revert" if step.details.undo else "On the merge"
        failure = replace(failed.failure, why=f"{where}, {failed.failure.why}")
        if failed.refused:
            await self.report(transitions.lacked_hosts, failure, failed.refused, **found)
            return
        try:
            if self.head:
                await check.test(self.head)
        except Failed as alone:
            await self.report(transitions.blocked, alone.failure, **found)
            return
        if failed.lacked_room:  # The branch had room. Work that fills the disk itself fails again.
            with suppress(Failed):
                await check.test(commit)
                raise errors.DiskFull("The disk was full while the suites ran. Free more room.")
        await self.report(transitions.to_blame, failure)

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
        await self.report(transitions.arrived, self.branch, self.head, how)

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
