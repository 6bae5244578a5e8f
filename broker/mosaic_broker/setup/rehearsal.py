"""Runs a project's set-up and suites on its default branch, as a landing would, until they pass.

Each round is one merge check. When it fails for something that a setting can mend, a refused host
or a hidden path, the operator is offered that, and the next round shows what else the branch needs.
So the last round has run with exactly the settings that are then in the files.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import click
import trio
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from mosaic_broker.config import loading, plans
from mosaic_broker.config.editing import Draft
from mosaic_broker.config.model import Business, Project, Seat
from mosaic_broker.git.origins import Origin
from mosaic_broker.host import destinations, processes
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.landing import rehearsals
from mosaic_broker.landing.commits import Committer
from mosaic_broker.landing.merge_check import HOOK, MergeCheck
from mosaic_broker.landing.rehearsals import Problem, Rehearsal
from mosaic_broker.launcher import scripts
from mosaic_broker.launcher.saved_launch import Shell
from mosaic_broker.launcher.scripts import Ended
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.remotes import HEADS, is_local, local_path
from mosaic_broker.setup import diagnosis, drafting, starting, survey
from mosaic_schema.egress import RefuseHost
from mosaic_schema.errors import Refusal, SigningFailed
from mosaic_schema.inert import GUTTER, inert, one_line, short
from mosaic_schema.runs import Prepare
from mosaic_schema.wire import BUS

#: A project that still asks for more hosts after so many rounds is told so, and may go on.
_ROUNDS = 12
_OUTPUT_LINES = 25
_THEN_REHEARSE = "Then run `busctl rehearse`."


@dataclass
class Rehearser:
    places: Places
    business_id: str
    project_id: str
    #: Allows public hosts unasked. With neither this nor `asks`, it changes no setting.
    yes: bool
    asks: bool
    role: str | None = None
    fresh: bool = False
    #: What it has added to the settings.
    allowed: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    #: The end of the output of the command that failed.
    output: str = ""

    def run(self) -> Rehearsal:
        """Raises KeyboardInterrupt, and then leaves the last result as it was."""
        starting.remember_shell(self.places)
        for rounds_left in reversed(range(_ROUNDS)):
            self._config = loading.load(self.places)
            result, failed = self._round()
            self.fresh = False
            if not (failed and rounds_left and self._mend(failed)):
                break
        self.output = failed.output if failed else ""
        rehearsals.save(self._config.data_root, self.business_id, self.project_id, result)
        return result

    def facts(self, result: Rehearsal) -> dict[str, str]:
        facts = {"Allowed": ", ".join(self.allowed), "Shown": ", ".join(self.shown)}
        if self.allowed:
            facts["Hosts"] = ", ".join(self._seat.settings.network_allow)
        if result.unneeded:
            facts["Refused"] = f"{', '.join(result.unneeded)}, which it does without"
        where = f" on {result.branch} at {short(result.commit)}" if result.commit else ""
        how = "failed" if result.problems else "passed"
        facts["Rehearsal"] = f"{how}{where}, in {result.seconds:.0f} s"
        if not self._project.settings.suites:
            suggestion = diagnosis.other_commands(self._project)
            facts["Tests"] = f"none. {drafting.NO_SUITE} {suggestion}".strip()
        return {label: words for label, words in facts.items() if words}

    @property
    def _business(self) -> Business:
        return self._config.business(self.business_id)

    @property
    def _project(self) -> Project:
        return self._business.project(self.project_id)

    @property
    def _seat(self) -> Seat:
        """A landing has its author's sandbox. So by default this is the likeliest author's."""
        if self.role:
            return self._project.seat(self.role)
        return max(
            self._project.seats.values(),
            key=lambda seat: ("git.push.working" in seat.classes, seat.role.startswith("coder")),
        )

    def _round(self) -> tuple[Rehearsal, Ended | None]:
        """The result, and the command that failed."""
        seat = self._seat
        began = time.monotonic()
        result = Rehearsal(
            at=time.time(),
            role=seat.role,
            settings=rehearsals.decisive_settings(seat),
            once_allowed=list(dict.fromkeys([*self._once_allowed, *seat.settings.network_allow])),
        )
        self._hosts = [*seat.settings.network_allow, *self._approved_hosts(seat.role)]
        ended = trio.run(self._until_interrupted, result)
        if ended is None:
            print("busctl: Interrupted. `busctl rehearse` starts it again.", file=sys.stderr)
            raise KeyboardInterrupt
        result.seconds = time.monotonic() - began
        passed = [each for each in ended if each.status == 0]
        refused = (wanted.host for each in passed for wanted in each.traffic.refused)
        result.unneeded = list(dict.fromkeys(refused))
        if len(passed) == len(ended):
            return result, None
        failed = ended[-1]
        if failed.script == HOOK:
            said = one_line(failed.output[-300:], 300)
            cause = f"The project's pre-commit hook fails in a sandbox: {said}"
            result.warnings.append(Problem(cause, "Mend that, or the agents' commits fail too."))
        else:
            hosts = diagnosis.hosts_wanted(failed, self._hosts)
            found = diagnosis.problems(
                failed,
                hosts,
                self._business,
                self._project,
                self._checkout_top,
                result.branch or "",
            )
            result.problems = [*found, *result.problems]
        return result, failed

    async def _until_interrupted(self, result: Rehearsal) -> list[Ended] | None:
        ended = None

        async def work() -> None:
            nonlocal ended
            try:
                ended = await self._try(result)
            except (Refusal, OSError) as error:
                words = error.message if isinstance(error, Refusal) else f"{error}."
                result.problems.append(Problem(words, _THEN_REHEARSE))
                ended = []
            nursery.cancel_scope.cancel()

        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(work)
                await anext(signals)
                nursery.cancel_scope.cancel()
        return ended

    async def _try(self, result: Rehearsal) -> list[Ended]:
        config, settings = self._config, self._project.settings
        with CommandProgress(f"Rehearsing {self.project_id} as {result.role}") as progress:
            origin = await Origin.of(config, self._business, self._project)
            remote = await origin.refresh(None)
            result.branch = branch = origin.landing_branch(remote)
            result.commit = head = remote.refs.get(HEADS + branch)
            if not head:
                fix = "Push it there, or set `landing.branch` to one that it has."
                result.problems.append(Problem(f"{origin.url} has no branch {branch}.", fix))
                return []
            if refusal := await _push_refusal(origin, branch):
                result.problems.append(refusal)
            await self._try_signing(origin, head, result)
            if not settings.workspace_setup and not settings.suites:
                return []
            asked = Prepare(result.role, self.project_id, business=self.business_id)
            plan = plans.plan_for(config, asked, [])
            check = MergeCheck(origin, self.places.runtime, plan, self._hosts, os.environ)
            async with check.turn():
                ended = await check.rehearse(head, progress.watch, fresh=self.fresh)
            await check.tidy()
        lacks = [Problem(lack, _THEN_REHEARSE) for lack in check.lacking]
        if ended[-1].status == 0 or ended[-1].script == HOOK:
            result.warnings += lacks
        else:
            result.problems += lacks
        return ended

    async def _try_signing(self, origin: Origin, head: str, result: Rehearsal) -> None:
        """In the daemon's environment, which may lack the agent that this shell has."""
        env = dict(os.environ)
        with suppress(Refusal), LocalBus(self.places) as bus:
            env = processes.environment(bus.status().pid) or env
        committer = await Committer.of(origin, env | Shell.recall(self._config.data_root).env)
        result.signs = committer.signs
        try:
            await committer.commit(f"{head}^{{tree}}", [head], "A rehearsal")
        except SigningFailed as refusal:
            result.problems.append(Problem(refusal.message, _THEN_REHEARSE))
        else:
            if await committer.needs_passphrase():
                cause = "Your GPG key signs only while its agent remembers the passphrase."
                fix = "Let it remember for the whole night (`max-cache-ttl`), or use another key."
                result.warnings.append(Problem(cause, fix))

    def _mend(self, failed: Ended) -> bool:
        """Returns whether a setting has changed."""
        if not (self.yes or self.asks):
            return False
        wanted = diagnosis.hosts_wanted(failed, self._hosts)
        hosts = [entry for each in wanted for entry in self._offer_host(each, failed)]
        paths = []
        if not hosts and not self.yes:  # Only a person can say what the agents may read.
            for path in map(str, diagnosis.paths_wanted(failed, self._checkout_top)):
                if _confirm(f"It needs {path}. May the agents read that?", default=False):
                    paths.append(path)
        draft = Draft()
        values = draft.open(self._business.path).setdefault("vars", {})
        for key, added in (("network.allow", hosts), ("sandbox.readOnly", paths)):
            if added:
                values[key] = list(dict.fromkeys([*values.get(key, ()), *added]))
        if not draft.changed:
            return False
        draft.apply(self.places)
        starting.reload_daemon(self.places)
        self.allowed = list(dict.fromkeys([*self.allowed, *hosts]))
        self.shown += paths
        print(f"Allowed {one_line(', '.join(hosts + paths), 500)}. Once more:", file=sys.stderr)
        return True

    def _offer_host(self, wanted: RefuseHost, failed: Ended) -> list[str]:
        """The entries to add. Unasked, a private address is allowed only for a package registry."""
        place = destinations.entry(wanted.host)
        private = diagnosis.private_addresses(place)
        name = wanted.name or place.host
        registry = [
            str(address)
            for each in self._registries
            if each.host == name and place.port in (None, each.port)
            for address in diagnosis.private_addresses(each)
        ]
        entries = list(dict.fromkeys([wanted.host, *registry]))
        removed = wanted.host in self._once_allowed
        usual = not removed and (not private or bool(registry))
        if self.yes:
            return entries if usual else []
        remark = " It is on your own machine or network." if private else ""
        if removed:
            remark += " You have removed it before."
        question = f"`{failed.script}` asks for {wanted.host}.{remark} May the agents reach it?"
        return entries if _confirm(question, default=usual) else []

    def _approved_hosts(self, role: str) -> list[str]:
        with suppress(Refusal), LocalBus(self.places) as bus:
            approved = bus.list_hosts(business=self.business_id).hosts
            return [each.host for each in approved if each.role in (role, BUS)]
        return []

    @cached_property
    def _once_allowed(self) -> list[str]:
        return rehearsals.once_allowed(self._config.data_root, self.business_id)

    @cached_property
    def _registries(self) -> list[destinations.Destination]:
        return survey.registries(self._project.root)

    @cached_property
    def _checkout_top(self) -> Path:
        checkout = Checkout.of(self._project.root)
        return checkout.top if checkout else self._project.root


def last_lines(output: str) -> list[str]:
    """As a terminal would show them: a carriage return wipes out what came before it."""
    if not output.strip():
        return []
    lines = output.replace("\r\n", "\n").strip().split("\n")[-_OUTPUT_LINES:]
    return [GUTTER + line.rpartition("\r")[2] for line in lines]


async def _push_refusal(origin: Origin, branch: str) -> Problem | None:
    """A forge's protection of one branch shows only at a real push."""
    url, ref = origin.url, HEADS + branch
    if said := await origin.mirror.refuses_pushes(origin.access(None), origin.timeout, ref):
        return Problem(
            f"{url} takes no push from the bus: {said}",
            "Give the business a `git` credential that may push, or make a fork the remote.",
        )
    if not is_local(url):
        return None
    path = local_path(url)
    if path.exists() and not os.access(path, os.W_OK):
        return Problem(f"You may not write to {path}.", "Make a remote of your own the `origin`.")
    if survey.is_checked_out(path, ref):
        return Problem(
            f"{path} has {branch} checked out, so git takes no push to it.",
            "Make a bare repository the remote, or remove the remote: the bus then keeps one.",
        )
    return None


def _confirm(question: str, *, default: bool) -> bool:
    """No, where the input has run out."""
    try:
        return click.confirm(inert(question), default, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        return False


class CommandProgress:
    """Shows on stderr which of a project's commands is running, and how each has ended.

    A terminal also gets the time so far, and the command's latest line.
    """

    def __init__(self, title: str) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._told = 0
        latest = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
        self._bar = Progress(
            SpinnerColumn(),
            TimeElapsedColumn(),
            latest,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("fetching, and waiting for any landing under test")
        self._say(title)

    def __enter__(self) -> Self:
        self._bar.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def watch(self, out: bytes, errors: str) -> None:
        reports = scripts.reports(out)
        for report in reports[self._told :]:
            if isinstance(report, scripts.Began):
                self._say(f"  $ {report.script}")
            elif isinstance(report, scripts.Ended):
                how = "done" if report.status == 0 else "failed"
                self._say(f"    {how} in {report.seconds:.0f} s")
        self._told = len(reports)
        latest = "".join(errors.strip().splitlines()[-1:])
        self._bar.update(self._task, description=one_line(latest, max(self._console.width - 12, 8)))

    def _say(self, line: str) -> None:
        self._console.print(one_line(line, 500), soft_wrap=True, emoji=False)
