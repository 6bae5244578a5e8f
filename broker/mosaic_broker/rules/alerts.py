"""What the human is told unasked. Each is mail from the bus, and so goes out like any other."""

import signal

from mosaic_broker.config import variables
from mosaic_broker.config.model import Business, Config
from mosaic_broker.rules import docket, holders, post
from mosaic_broker.rules.callers import Actor, Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_schema.inert import one_line, short
from mosaic_schema.reports import GRAVE, Filed
from mosaic_schema.wire import BUS, HUMAN

_FATAL = {128 + n for n in (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS)}


def run_ended(
    tx: Ledger, config: Config, run: Run, exit_code: int | None, problem: str | None
) -> None:
    """For a run that nobody stopped. A command in the foreground shows its own failure."""
    unattended = run.detached or run.harness != "command"
    crashed = exit_code is None or exit_code in _FATAL or (exit_code and unattended)
    if (crashed or problem) and (business := config.businesses.get(run.business)):
        how = "vanished" if exit_code is None else f"exited with status {exit_code}"
        body = (
            f"The run {short(run.id)} of {run.role} {how}. Its mail waits for the next holder: "
            f"`busctl launch {run.role}`."
        )
        body += f"\n{one_line(problem, 2000)}" if problem else ""
        _once(tx, business, f"crash/{run.id}", body)


def stuck_decisions(tx: Ledger, config: Config) -> float | None:
    """Tells of each that has waited too long for an absent arbiter. Returns when the next will."""
    waits = []
    routed = docket.glance(tx, "d.id, d.at, business, route_to", "route_to != 'human'")
    for id, at, name, arbiter in routed:
        business = config.businesses.get(name)
        if not business or holders.holder_of(tx, name, arbiter):
            continue
        patience = variables.seconds(business.first_project.variables["decisions.stuckAfter"])
        if (wait := epoch(at) + patience - tx.time) > 0:
            waits.append(wait)
        else:
            body = (
                f"Decision {short(id)} waits for {arbiter}, which nobody holds. "
                f"Launch {arbiter}, or answer it yourself: `busctl open {short(id)}`."
            )
            _once(tx, business, f"stuck/{id}", body, decision=id)
    return min(waits, default=None)


def is_grave_finding(filed: Filed) -> bool:
    """An adopted report may have any shape, and is old news."""
    match filed.event:
        case {
            "provenance": {"host": str(host)},
            "message": {"channel": "audit", "severity": weight},
        }:
            return host.startswith("mosaic-bus@") and weight in GRAVE
    return False


def grave_finding(tx: Ledger, config: Config, filed: Filed) -> None:
    """A notice only. The report stays where it is, and obliges nobody."""
    name, _, role = filed.event["authority"]["id"].partition("/")
    message = filed.event["message"]
    if business := config.businesses.get(name):
        subject = post.cited(message["subject"], 300)
        body = (
            f"{role} filed a {message['severity']} audit finding: {subject}. "
            f"`busctl show {short(message['id'])}` has it."
        )
        _once(tx, business, f"finding/{message['id']}", body)


def _once(tx: Ledger, business: Business, key: str, body: str, **links: str) -> None:
    if not tx.value("SELECT 1 FROM messages WHERE key = ? AND from_role = 'bus'", (key,)):
        post.notify(tx, Actor(business, BUS), HUMAN, "BLOCKED", body, key=key, **links)
