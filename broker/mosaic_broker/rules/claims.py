"""A run's life: launched, holding its role, giving it up or losing it, ended."""

from typing import Any, NamedTuple

from mosaic_broker.config.model import Config
from mosaic_broker.rules import alerts, authority, docket, events, holders, post
from mosaic_broker.rules.callers import Actor, Holder, Human, Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import new_id
from mosaic_schema.errors import RoleHeld, RoleNotHeld
from mosaic_schema.inert import short
from mosaic_schema.runs import Launch, Release, Revoke, Revoked
from mosaic_schema.wire import HUMAN, Done, Nothing

#: Touched whenever a role changes hands.
CLAIMS = "claims"


class Supervisor(NamedTuple):
    boot_id: str
    pid: int
    start_time: int


class Stop(NamedTuple):
    """An effect: the daemon is to stop this run."""

    run: str


def launch(
    tx: Ledger, human: Human, request: Launch, supervisor: Supervisor, facts: dict[str, Any]
) -> Run:
    business = human.config.business(request.business)
    project = business.project(request.project)
    seat = project.seat(request.role)
    require_free(tx, business.id, seat.role)
    id = new_id()
    confinement = "confined" if request.confined else "advisory"
    tx.append(
        "runs",
        id=id,
        business=business.id,
        project=project.id,
        role=seat.role,
        harness=request.harness,
        unit=request.unit,
        address=request.address,
        cwd=request.cwd,
        workspace=request.workspace,
        source_revision=request.source_revision,
        confinement=confinement,
        network=seat.variables["network"],
        detached=int(bool(request.detached)),
        **supervisor._asdict(),
    )
    run = holders.run_record(tx, id)
    _change(tx, run, "claim", run.id)
    events.record(
        tx,
        Holder.of(run, human.config),
        "session.launched",
        id,
        role=seat.role,
        project=project.id,
        harness=request.harness,
        confinement=confinement,
        headless=bool(request.headless),
        unit=request.unit,
        requestedBy=request.requested_by or HUMAN,
        **facts,
    )
    if not request.requested_by:
        events.human_input(tx, human, "admin", "launch", business.id, id)
    return run


def claim(tx: Ledger, caller: Holder, _: Nothing) -> Done:
    if holders.holder_of(tx, caller.business.id, caller.role) != caller.run_id:
        if holders.was_revoked(tx, caller.run) or holders.has_ended(tx, caller.run):
            raise holders.lost_role(tx, caller.run)
        require_free(tx, caller.business.id, caller.role)
        _change(tx, caller.run, "claim", caller.run.id)
    return Done()


def release(tx: Ledger, caller: Holder, request: Release) -> Done:
    _change(tx, caller.run, "release", caller.run.id, request.reason)
    return Done()


def end(
    tx: Ledger,
    config: Config,
    run: Run,
    exit_code: int | None,
    reason: str,
    problem: str | None = None,
) -> None:
    """Records the end of a run, once. `reason` is exited, stopped or vanished."""
    if holders.has_ended(tx, run):
        return
    if holders.was_revoked(tx, run):
        reason = "revoked"
    body = {"exitCode": exit_code, "reason": reason}
    events.write(tx, "session.ended", run.business, run.role, run.id, run.id, body)
    if holders.holder_of(tx, run.business, run.role) == run.id:
        _change(tx, run, "release", run.id, f"the run {reason}")
    if reason in ("exited", "vanished"):
        alerts.run_ended(tx, config, run, exit_code, problem)


def revoke(tx: Ledger, run: Run, by: str, decision: str, reason: str | None) -> None:
    """`decision` must have been spent on this very run."""
    _change(tx, run, "revoke", by, reason, decision)
    tx.effects.append(Stop(run.id))


def revoke_as_human(tx: Ledger, human: Human, request: Revoke) -> Revoked:
    actor = human.within(request.business)
    run = require_held(tx, actor, request.role)
    target = revoke_target(run)
    decision = docket.approve_at_once(tx, actor, request.reason, "role.revoke", target)
    authority.spend(tx, decision.id, HUMAN, None, target)
    revoke(tx, run, HUMAN, decision.id, request.reason)
    events.human_input(tx, human, "admin", "revoke", run.business, run.id)
    return Revoked(run.role, run.id, decision.id)


def revoke_target(run: Run) -> str:
    return f"{run.role}@{run.id}"


def require_held(tx: Ledger, asker: Actor, role: str) -> Run:
    asker.business.first_project.seat(role)
    if run := holders.holding_run(tx, asker.business.id, role):
        return run
    raise RoleNotHeld(f"No run holds {role}, so there is nothing to do.")


def require_free(tx: Ledger, business: str, role: str) -> None:
    if run := holders.holding_run(tx, business, role):
        raise RoleHeld(
            f"The run {short(run.id)} has held {role} since {run.at}. The role is free once that "
            f"run ends, or the operator revokes it with `busctl revoke {role} --reason TEXT`."
        )


def _change(
    tx: Ledger, run: Run, op: str, by: str, reason: str | None = None, decision: str | None = None
) -> None:
    tx.append(
        "role_claims",
        business=run.business,
        role=run.role,
        op=op,
        holder_run=run.id,
        harness=run.harness,
        address=run.address,
        by=by,
        reason=reason,
        decision=decision,
    )
    # A reader that is waiting must learn that it no longer holds the role.
    tx.topics.update((CLAIMS, post.mailbox(run.business, run.role)))
