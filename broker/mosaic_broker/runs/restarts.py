"""What follows the end of a run that the human did not stop: a restart, or a notice.

`plan` decides that as the run ends, and its answer is stored in the `session.ended` event.
`restart_due` reads those events and orders each launch, so a plan outlasts the daemon and a reboot.
"""

import signal
from typing import NamedTuple

from mosaic_broker.config.model import Business, Config
from mosaic_broker.host.backoff import Backoff
from mosaic_broker.host.processes import boot_id
from mosaic_broker.mail import delivery
from mosaic_broker.runs import orders, queries
from mosaic_broker.server import effects, events
from mosaic_broker.server.callers import Actor, Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_schema.inert import one_line, quoted, short
from mosaic_schema.wire import BUS

_FATAL = {128 + n for n in (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS)}
_CTRL_C = 128 + signal.SIGINT
_BACKOFF = Backoff(1, 600)
_CRASHES, _WINDOW_SECONDS = 5, 15 * 60
#: After a run that has lasted this long, the back-off starts again.
_STABLE_SECONDS = 30 * 60
#: A run's last lines are cut short, so only this much of a problem is looked for in them.
_OPENING = 60


class Ending(NamedTuple):
    exit_code: int | None
    reason: str
    problem: str | None
    lines: str


def plan(tx: Ledger, config: Config, run: Run, end: Ending, *, holding: bool) -> dict[str, object]:
    """Returns the fields of `session.ended` that say whether and when the role starts again."""
    if not (business := config.businesses.get(run.business)):
        return {}
    unattended = run.detached or run.harness != "command"  # A command shows its own failure.
    failed = end.exit_code is None or end.exit_code in _FATAL or (end.exit_code and unattended)
    crashed = end.reason not in ("stopped", "revoked") and bool(failed or end.problem)
    if not (holding and _is_restartable(tx, business, run)) or end.exit_code == _CTRL_C:
        if crashed:
            _alert(tx, config, run, end, "Its mail waits for the next holder.")
        return {}
    if run.boot_id != boot_id() or queries.has_event(tx, run, "restart.requested"):
        return {"restartAt": tx.now}
    if not crashed:  # A shutdown stops it just as a person's `kill` does.
        return {"afterReboot": True} if end.reason == "stopped" else {}
    streak = [*_streak(tx, run), tx.time]
    if sum(at > tx.time - _WINDOW_SECONDS for at in streak) >= _CRASHES:
        words = f"That is {_CRASHES} crashes in 15 minutes, so the bus no longer restarts it."
        _alert(tx, config, run, end, words)
        return {"gaveUp": True}
    pause = _BACKOFF.after(len(streak))
    return {"restartAt": tx.later(pause), "streak": streak[-16:]}


def restart_due(tx: Ledger, config: Config) -> float | None:
    """Orders each restart whose time has come. Returns the seconds until the next one's has."""
    waits = []
    for business in config.businesses.values():
        for role, seat in business.seats.items():
            run = queries.latest_run(tx, business.id, role)
            if not run or not (seat.settings.restart or _is_moving(tx, run)):
                continue
            if (due := due_at(tx, run)) is None:
                continue
            if due > tx.time:
                waits.append(due - tx.time)
                continue
            asked = queries.latest_body(tx, run, "restart.requested")
            project = asked.get("project") or run.project
            events.record(tx, Actor(business, BUS), "restart.ordered", run.id, role=role)
            fresh = asked.get("fresh", False)
            launch = orders.Launch(business.id, project, role, BUS, again=True, fresh=fresh)
            effects.add(tx, business.id, launch)
    return min(waits, default=None)


def due_at(tx: Ledger, run: Run) -> float | None:
    """When the role of a run that has ended is to be launched again, if it is."""
    end = queries.latest_body(tx, run, "session.ended")
    if any(queries.has_event(tx, run, f"restart.{op}") for op in ("ordered", "cancelled")):
        return None
    if end.get("afterReboot") and run.boot_id != boot_id():
        return 0
    return epoch(end["restartAt"]) if "restartAt" in end else None


def request_restart(
    tx: Ledger, by: Actor, run: Run, *, project: str | None = None, fresh: bool = False
) -> None:
    events.record(tx, by, "restart.requested", run.id, role=run.role, project=project, fresh=fresh)
    orders.stop(tx, run)


def call_off(tx: Ledger, by: Actor, run: Run) -> None:
    """What the human stops stays stopped, whatever the settings say later."""
    if would_return(tx, run) or _is_restartable(tx, by.business, run):
        events.record(tx, by, "restart.cancelled", run.id, role=run.role)


def would_return(tx: Ledger, run: Run) -> bool:
    """For a run that has ended."""
    end = queries.latest_body(tx, run, "session.ended")
    cancelled = queries.has_event(tx, run, "restart.cancelled")
    return bool(end.keys() & {"restartAt", "afterReboot"}) and not cancelled


def how_it_ended(tx: Ledger, run: Run) -> str:
    end = queries.latest_body(tx, run, "session.ended")
    if end.get("reason") == "out-of-memory":
        return "its last run ran out of memory"
    if end.get("reason") == "stopped":
        return "its last run was stopped"
    words = f"its last run {_how(end.get('exitCode'))}"
    return f"{words} ({end['problem']})" if end.get("problem") else words


def _how(exit_code: int | None) -> str:
    return "vanished" if exit_code is None else f"exited with status {exit_code}"


def was_called_off(tx: Ledger, business: str, role: str) -> bool:
    run = queries.latest_run(tx, business, role)
    return bool(run and queries.has_event(tx, run, "restart.cancelled"))


def way_back(config: Config, run: Run) -> str:
    """The command that launches the role as it was."""
    command = f"busctl launch {run.role} --detach"
    if run.detached:
        command += " --again"
    else:
        if run.confinement != "confined":
            command += " --unconfined"
        if len(config.even_if_removed(run.business).projects) > 1:
            command += f" --project {run.project}"
    return f"{command} --business {run.business}" if len(config.businesses) > 1 else command


def _is_restartable(tx: Ledger, business: Business, run: Run) -> bool:
    seat = business.seats.get(run.role)
    if not seat or not run.detached:
        return False
    if queries.is_paused(tx, run) or queries.has_event(tx, run, "restart.cancelled"):
        return False
    return seat.settings.restart or _is_moving(tx, run)


def _is_moving(tx: Ledger, run: Run) -> bool:
    """To another project. That follows no crash, so `supervision.restart` has no say in it."""
    return bool(queries.latest_body(tx, run, "restart.requested").get("project"))


def _streak(tx: Ledger, run: Run) -> list[float]:
    """When each crash was that has led, by restarts alone, to this run."""
    restarted = queries.latest_body(tx, run, "session.launched").get("requestedBy") == BUS
    before = queries.latest_run(tx, run.business, run.role, before=run)
    if not (restarted and before) or tx.time - epoch(run.at) > _STABLE_SECONDS:
        return []
    return list(queries.latest_body(tx, before, "session.ended").get("streak", ()))


def _alert(tx: Ledger, config: Config, run: Run, end: Ending, outlook: str) -> None:
    problem, lines = one_line(end.problem or "", 2000), end.lines.splitlines()
    if problem and lines and problem[:_OPENING] in lines[-1]:  # A transcript ends with it too.
        lines.pop()
    parts = (
        f"The run {short(run.id)} of {run.role} {_how(end.exit_code)}. {outlook}",
        problem,
        f"To start it again: `{way_back(config, run)}`",
        "Its last lines:\n" + quoted("\n".join(lines)) if lines else "",
    )
    body = "\n".join(filter(None, parts))
    delivery.alert(tx, config.businesses[run.business], f"crash/{run.id}", body)
