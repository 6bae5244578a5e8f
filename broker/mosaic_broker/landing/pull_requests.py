"""The part of a landing that takes place on the forge, where that protects the branch.

The bus pushes the tested commit to a branch of its own, opens a pull request, and waits for the
forge's checks and rules. With an approval it then merges exactly that head. One pull request
carries all of a task's rounds. People may act on it at any time, so each look starts with
`see_merge` and `follow`. What has landed is asked of git, and never taken from a merge's answer.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import trio
from msgspec.structs import replace

from mosaic_broker.forges import finding, text
from mosaic_broker.forges.interface import Forge
from mosaic_broker.forges.model import Check, MergeRefused, PullRequest, Remark, Rules
from mosaic_broker.git import changesets, screening
from mosaic_broker.git.origins import Origin
from mosaic_broker.git.pushes import Update
from mosaic_broker.landing import lifecycle, pull_transitions, removals, transitions
from mosaic_broker.landing.lifecycle import ClosePull, Failure, Pull, Step
from mosaic_broker.landing.pull_transitions import Wait
from mosaic_broker.landing.snapshots import Snapshot
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.requirements import reading as requirements
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.effect_runner import TryAgain
from mosaic_broker.server.effects import Pending
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks import queue
from mosaic_client import rendering
from mosaic_schema import errors
from mosaic_schema.git import Changeset
from mosaic_schema.inert import inert, one_line

_LOGS, _LOG_CHARACTERS, _REQUIREMENT_BYTES = 3, 4000, 20_000
#: Where the branch has checks and requires none, a pull request's have this long to show up.
_STARTING_SECONDS = 60
#: Work can be on the branch a moment before the forge shows its pull request as merged.
_SETTLING_SECONDS = 3


@dataclass
class Proposal(Snapshot):
    """One look at a landing's pull request."""

    forge: Forge
    rules: Rules
    #: What this look has read.
    _found: PullRequest | None = field(default=None, init=False)
    _remarks: list[Remark] = field(default_factory=list, init=False)

    @classmethod
    @asynccontextmanager
    async def of(
        cls, broker: Broker, origin: Origin, step: Step, remote: Listing, branch: str
    ) -> "AsyncIterator[Proposal | None]":
        """None where the landing is a plain push. If the forge cannot be asked, nothing lands."""
        via = origin.project.settings.landing_via
        if via == "push" or HEADS + branch not in remote.refs:
            yield None
            return
        is_wanted = via == "pull-request" or bool(step.pull)
        where = origin.config, origin.business, origin.project, origin.checkout
        async with finding.of_project(*where) as forge:
            if not forge and is_wanted:
                raise errors.InvalidConfiguration(
                    "A pull request needs GitHub, Gitea or Forgejo, and a token. Run `busctl setup "
                    "--forge-token-file FILE`, or set `landing.via` to `push`."
                )
            if forge and ((rules := await forge.rules(branch)).protected or is_wanted):
                yield cls(broker, origin, step, remote, branch, forge, rules)
            else:
                yield None

    @property
    def _pull(self) -> Pull:
        assert self.step.pull
        return self.step.pull

    @property
    def _base(self) -> str:
        return self.remote.refs[HEADS + self.branch]

    @property
    def _tip(self) -> str | None:
        return self.remote.refs.get(HEADS + self.step.pull.branch) if self.step.pull else None

    @property
    def is_current(self) -> bool:
        """Whether the pull request is open, with the commit that is to land as its head."""
        change = self.step.change
        if not (self._found and change) or self._pull.pushing:
            return False
        return change.commit == self._tip == self._pull.head

    async def see_merge(self) -> bool:
        """Reads the pull request. Returns whether that has changed the landing."""
        pull = self.step.pull
        number = pull and (pull.number or await self.forge.find_pull_request(pull.branch))
        if not (pull and number):
            return False
        self._found = found = await self.forge.pull_request(number)
        if not pull.number:
            await self.report(pull_transitions.found, number, found.url)
        elif found.state == "merged" and found.base == self.branch:
            await self._arrive(found)
        else:
            return False
        return True

    async def follow(self) -> bool:
        """Takes in what else people have done to it. Returns whether there was anything."""
        if not (found := self._found):
            return False
        pull, number = self._pull, found.number
        self._remarks = await self.forge.writers_remarks(number)
        new = [
            replace(each, text=self._without_secrets(text.as_shown(each.text)))
            for each in self._remarks
            if each.id not in pull.heard
        ]
        if found.state != "open":
            await self.report(pull_transitions.closed, new)
        elif self._tip and self._tip not in (pull.head, pull.pushing, pull.theirs):
            await self._see_push(self._tip)
        elif new:
            await self.report(pull_transitions.remarked, new)
        else:
            return False
        return True

    async def _arrive(self, found: PullRequest) -> None:
        mirror, commit = self.origin.mirror, found.merged_as or found.head
        stands = await self._is_on_the_branch(commit)
        shown = lifecycle.last_of_round(self.broker.read(), self.step, self._pull.round).change
        as_tested = not stands or bool(
            shown and await changesets.have_one_tree(mirror.git, shown.commit, commit)
        )
        how = transitions.words_of_arrival(self.step, self.branch, commit)
        if found.merged_by and not self.step.may_have_arrived:
            how += f" {one_line(found.merged_by, 80)} merged it on the forge."
        await self.report(pull_transitions.merged, commit, how, as_tested=as_tested)
        if not stands:  # A person has forced the branch since.
            await removals.look(self.broker, self.origin, [self.step])

    async def _is_on_the_branch(self, commit: str) -> bool:
        """It looks twice, since a forge's git can be a moment behind its API."""
        for pause in (0, _SETTLING_SECONDS):
            await trio.sleep(pause)
            head = (await self.origin.refresh(None)).refs.get(HEADS + self.branch)
            if await self.origin.mirror.contains(head, commit):
                return True
        return False

    async def _see_push(self, tip: str) -> None:
        pull, mirror = self._pull, self.origin.mirror
        ours = pull.head or pull.pushing or self._base
        changes = {await changesets.fingerprint(mirror.git, self._base, end) for end in (ours, tip)}
        if len(changes) == 1 and not pull.theirs:
            await self.report(pull_transitions.updated, tip)
            return
        asked = ("log", "-20", "--no-merges", "--format=%an <%ae>", tip, "--not", ours, self._base)
        authors = [
            one_line(each, 200) for each in (await mirror.git.ask(*asked) or "").splitlines()
        ]
        is_in = await mirror.contains(self.step.candidate, tip)
        await self.report(pull_transitions.pushed_to, tip, authors, is_in=is_in)

    async def open(self, change: Changeset) -> None:
        """Or brings the open one up to this commit."""
        tip = self._tip
        if not await self.report(pull_transitions.begin, change, tip):
            return
        pull, ref = self._pull, HEADS + self._pull.branch
        if tip != change.commit:
            if refused := await self.origin.push(None, [Update(ref, tip, change.commit)]):
                await self.report(transitions.refused, refused[ref])
                return
        title, body = _description(self.broker.read(), self.step, change)
        body = self._without_secrets(body)
        if number := pull.number:  # Not its title, with which a person may have made it a draft.
            await self.forge.edit_pull_request(number, body=body)
        else:
            number = await self.forge.open_pull_request(pull.branch, self.branch, title, body)
        url = pull.url or (await self.forge.pull_request(number)).url
        await self.report(pull_transitions.opened, number, url)

    async def merge_or_wait(self) -> None:
        """For the driver, once the landing is approved."""
        if (checks := await self._checks()) is None:
            return
        if wait := await self._wait(checks):
            await self.report(pull_transitions.waits, wait)
            return
        method = self.rules.method_for(self.origin.project.settings.landing_method)
        assert method
        number, head = self._pull.number or 0, self._pull.head or ""
        message = await self.origin.mirror.git.run("log", "-1", "--format=%B", head)
        # Only a fast-forward names the base that it expects, so this is asked as late as can be.
        if (await self.origin.refresh(None)).refs.get(HEADS + self.branch) != self._base:
            return
        if await self.report(transitions.begin_push):
            try:
                await self.forge.merge(number, head, method, message)
            except MergeRefused as refusal:
                await self.report(transitions.refused, str(refusal))

    async def look(self) -> None:
        """For a landing that waits. It goes back to the driver when there is something to do."""
        step = self.step
        if not self.is_current:
            is_due = step.stage in lifecycle.AT_THE_FORGE
        elif (checks := await self._checks()) is None:
            return
        elif step.stage in lifecycle.AT_THE_FORGE:
            wait = await self._wait(checks)
            # A new head would undo what a person has begun, such as its place in a merge queue.
            is_stale = self._base != step.details.head and not (wait and wait.awaited == "person")
            is_due = is_stale or not wait
            if wait and not is_due:
                await self.report(pull_transitions.waits, wait)
        else:
            is_due = step.stage == "blocked"
        if is_due:
            await self.report(lifecycle.resume)

    async def _checks(self) -> list[Check] | None:
        """The required ones, or else all. None after a failure, which is now dealt with."""
        head, required = self._pull.head or "", self.rules.checks
        checks = [
            each
            for each in await self.forge.checks(head)
            if not required or any(fnmatchcase(each.name, glob) for glob in required)
        ]
        if not (failed := [each for each in checks if each.state == "failed"]):
            return checks
        base = self.step.details.head or self._base
        on_the_branch = {_job(e) for e in await self.forge.checks(base) if e.state == "failed"}
        if own := [each for each in failed if _job(each) not in on_the_branch]:
            failure = await self._failure(own, head)
            failure = replace(failure, why=f"On its pull request, {failure.why} {self._pull.url}")
            await self.report(transitions.send_back, failure)
        elif self.step.stage not in ("blocked", "asked", "refused"):
            await self.report(transitions.blocked, await self._failure(failed, head), head=base)
        return None

    async def _failure(self, failed: list[Check], head: str) -> Failure:
        parts = []
        for check in failed[:_LOGS]:
            log = text.end_of_log(await self.forge.log_of(check, head) or "", _LOG_CHARACTERS)
            said = check.summary[:_LOG_CHARACTERS]
            parts.append(
                "\n".join(filter(None, [f"{check.name}: {check.word}", check.url, said, log]))
            )
        details = self._without_secrets("\n\n".join(parts))
        return Failure(
            f"the forge's check {_names([each.name for each in failed])} failed.", details
        )

    async def _wait(self, checks: list[Check]) -> Wait | None:
        """None if it may be merged."""
        found, rules, forge = self._found, self.rules, self.forge
        assert found
        # A check fails or runs that is not required. It counts if none is, also if it is hidden.
        if found.objection == "unstable" and (rules.checks or forge.shows_all_checks):
            found = replace(found, objection=None)
        if found.head != self._pull.head:
            return Wait("forge", f"{forge.name} to show its latest commit.")
        if found.base != self.branch:
            return Wait("person", f"a person, who has made {_names([found.base])} its base.")
        if found.objection == "draft":
            return Wait("person", "a person, who has made it a draft.")
        if wait := await self._wait_for_checks(checks, found):
            return wait
        verdicts = {each.author: each.verdict for each in self._remarks if each.verdict}
        if (given := list(verdicts.values()).count("approve")) < rules.approvals:
            return Wait("person", f"a required approval: it has {given} of {rules.approvals}.")
        if rules.merge_queue:
            return Wait("person", "the merge queue. The bus cannot put it there: a person must.")
        if not (rules.may_merge and rules.methods):
            return Wait("person", "a person to merge it, because the bus's token may not.")
        if found.objection == "blocked":
            words = "That mostly means a required approval, or a conversation to resolve."
            return Wait("forge", f'a rule of the branch: {forge.name} calls it "blocked". {words}')
        if found.objection:
            return Wait("forge", f"{forge.name}, which calls it {_names([found.objection])}.")
        return None

    async def _wait_for_checks(self, checks: list[Check], found: PullRequest) -> Wait | None:
        if running := [each for each in checks if each.state == "waiting"]:
            said = self._without_secrets(f"{running[0].word} {running[0].summary}")
            names = _names([each.name for each in running])
            return Wait("checks", f"the check {names}: {one_line(' '.join(said.split()), 120)}.")
        missing = [g for g in self.rules.checks if not any(fnmatchcase(c.name, g) for c in checks)]
        if missing and (self.forge.shows_all_checks or found.objection):
            names = _names([re.sub(r"\[(.)\]", r"\1", glob) for glob in missing])
            return Wait("checks", f"the required check {names}, which has not reported.")
        tx = self.broker.read()
        is_new = tx.time < epoch(self._pull.pushed_at or tx.now) + _STARTING_SECONDS
        if is_new and not (checks or self.rules.checks) and await self.forge.checks(self._base):
            return Wait("checks", "its checks to start.")
        return None

    def _without_secrets(self, said: str) -> str:
        return screening.without_secrets(said, self.origin.config)


def _job(check: Check) -> str:
    """Gitea adds to a job's name what has started it."""
    return re.sub(r" \((push|pull_request\w*)\)$", "", check.name)


def _names(names: list[str]) -> str:
    return screening.some([f'"{one_line(name, 70)}"' for name in names])


def _description(tx: Ledger, step: Step, change: Changeset) -> tuple[str, str]:
    """A title and a body. All that an agent has written is in blocks of code."""
    card = task_queries.require(tx, step.business, step.ref)
    review, title = transitions.review_of(tx, step), one_line(card.title, 200)
    parts = [f"Mosaic Bus has tested this commit of task `{step.ref}`, on `{step.branch}`."]
    if undo := step.details.undo:
        title = f'Revert "{title}"'
        parts.append(f"It takes back {undo.commit}.")
    elif card.description:
        said = rendering.cut(card.description, _REQUIREMENT_BYTES, "the task has it whole")
        parts += ["### The task", text.as_code(inert(said))]
    cited = requirements.cited(tx, step.business, card.requirement_ref)
    if cited and cited.source:
        parts += ["### The requirement", f"It is part of the work on {cited.source}"]
    elif cited and cited.text:
        said = rendering.cut(cited.text, _REQUIREMENT_BYTES, "the bus has it whole")
        parts += ["### The requirement", text.as_code(f"{cited.ref}\n\n{inert(said)}")]
    if not undo:
        change = replace(change, verdict=queue.verdict_in(step.ref, review))
    parts += ["### The evidence", text.as_code("\n".join(rendering.change(change)))]
    parts.append(
        "You may merge it, by any method. A request for changes returns the task to its author, "
        "and closing it says no. A commit that you push here goes into the next round."
    )
    if re.match(r"\W*(wip|draft)\b", title, re.IGNORECASE):  # A forge would make it a draft.
        title = f"Task: {title}"
    return text.harmless(title), "\n\n".join(parts)


class Closings:
    """Performs the effect `ClosePull`. A branch that has a person's unmerged commits stays."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def perform(self, pending: Pending, *, awaited: bool) -> None:
        config, effect = self._broker.config, pending.effect
        assert isinstance(effect, ClosePull)
        business, pull = config.business(effect.business), effect.pull
        own = {pull.head, pull.pushing}
        try:
            origin = await Origin.of(config, business, business.project(effect.project))
            async with finding.of_project(
                config, business, origin.project, origin.checkout
            ) as forge:
                number = forge and (pull.number or await forge.find_pull_request(pull.branch))
                if forge and number:
                    found = await forge.pull_request(number)
                    if found.state == "open" and effect.words:
                        await trio.sleep(_SETTLING_SECONDS)
                        found = await forge.pull_request(number)
                    if found.state == "merged":
                        own.add(found.head)
                    elif found.state == "open" and effect.words:
                        await forge.edit_pull_request(number, state="closed")
                        with suppress(errors.ForgeRefused):
                            await forge.comment_once(number, "closed", effect.words)
            ref = HEADS + pull.branch
            if (tip := (await origin.refresh(None)).refs.get(ref)) and tip in own:
                await origin.push(None, [Update(ref, tip, None)])
        except (errors.RemoteUnavailable, errors.ForgeRefused) as refusal:
            raise TryAgain(refusal, outage=True) from None

    def abandon(
        self, tx: Ledger, pending: Pending, refusal: errors.Refusal, *, awaited: bool
    ) -> None:
        """The human is told, and can close it."""
