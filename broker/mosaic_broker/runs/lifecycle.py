"""A run's life: the launch that claims its role, giving the role up or losing it, and the end."""

from typing import Any, Literal, NamedTuple

from mosaic_broker.config.model import Config
from mosaic_broker.decisions import authority, routing
from mosaic_broker.mail import delivery
from mosaic_broker.runs import orders, queries, restarts
from mosaic_broker.server import callers, events
from mosaic_broker.server.callers import CLAIMS, Actor, Holder, Human, Run
from mosaic_broker.server.lifecycles import Lifecycle
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import new_id
from mosaic_schema.errors import LaunchRefused, RoleHeld, RoleNotHeld
from mosaic_schema.inert import one_line, short
from mosaic_schema.runs import Launch, Release, Revoke, Revoked
from mosaic_schema.wire import BUS, HUMAN, Done, Nothing

Stage = Literal["holding", "released", "revoked", "ended"]
Event = Literal["release", "claim", "revoke", "end"]

RUN = Lifecycle[Stage, Event](
    {
        "holding": {"release": "released", "revoke": "revoked", "end": "ended"},
        "released": {"claim": "holding", "end": "ended"},  # While the role is free.
        "revoked": {"end": "ended"},
        "ended": {},
    }
)


def stage_of(tx: Ledger, run: Run) -> Stage:
    ended: list[Event] = ["end"] if queries.has_ended(tx, run) else []
    return RUN.replay(queries.claim_changes(tx, run) + ended)


class Supervisor(NamedTuple):
    boot_id: str
    pid: int
    start_time: int


def launch(
    tx: Ledger, human: Human, request: Launch, supervisor: Supervisor, facts: dict[str, Any]
) -> Run:
    business = human.config.business(request.business)
    project = business.project(request.project)
    seat = project.seat(request.role)
    require_free(tx, business.id, seat.role)
    if request.effect and queries.started_by(tx, request.effect):
        raise LaunchRefused(f"That launch of {seat.role} has been carried out already.")
    if request.requested_by == BUS and restarts.was_called_off(tx, business.id, seat.role):
        raise LaunchRefused(f"The human has stopped {seat.role}, so it is not restarted.")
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
        network=seat.settings.network,
        detached=int(bool(request.detached)),
        effect=request.effect,
        **supervisor._asdict(),
    )
    run = queries.run_record(tx, id)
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
        guards=request.guards,
        unit=request.unit,
        requestedBy=request.requested_by or HUMAN,
        **facts,
    )
    if not request.requested_by:
        events.human_input(tx, human, "admin", "launch", business.id, id)
    return run


def claim(tx: Ledger, caller: Holder, _: Nothing) -> Done:
    if (stage := stage_of(tx, caller.run)) != "holding":
        if not RUN.allows(stage, "claim"):
            raise callers.lost_role(caller.run)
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
    lines: str = "",
) -> None:
    """Records the end of a run, once. `reason` is exited, stopped, vanished or out-of-memory."""
    stage = stage_of(tx, run)
    if not RUN.allows(stage, "end"):
        return
    if stage == "revoked":
        reason = "revoked"
    ending = restarts.Ending(exit_code, reason, problem, lines)
    body: dict[str, object] = {"exitCode": exit_code, "reason": reason}
    if problem:
        body["problem"] = one_line(" ".join(problem.split()), 300)
    body |= restarts.plan(tx, config, run, ending, holding=stage == "holding")
    events.of_run(tx, run, "session.ended", body)
    if stage == "holding":
        how = "ran out of memory" if reason == "out-of-memory" else reason
        _change(tx, run, "release", run.id, f"the run {how}")
    tx.topics.add(CLAIMS)


def revoke(tx: Ledger, run: Run, by: str, decision: str, reason: str | None) -> None:
    """`decision` must have been spent on this very run."""
    _change(tx, run, "revoke", by, reason, decision)
    orders.stop(tx, run)


def revoke_as_human(tx: Ledger, human: Human, request: Revoke) -> Revoked:
    actor = human.within(request.business)
    run = require_held(tx, actor, request.role)
    target = revoke_target(run)
    decision = routing.approve_at_once(tx, actor, "revoke", request.reason, "role.revoke", target)
    authority.spend(tx, decision.id, HUMAN, None, target)
    revoke(tx, run, HUMAN, decision.id, request.reason)
    events.human_input(tx, human, "admin", "revoke", run.business, run.id)
    return Revoked(run.role, run.id, decision.id)


def revoke_target(run: Run) -> str:
    return f"{run.role}@{run.id}"


def require_held(tx: Ledger, asker: Actor, role: str) -> Run:
    if run := queries.holding_run(tx, asker.business.id, role):  # It may be configured no longer.
        return run
    asker.business.seat(role)  # Refuses an unknown role.
    raise RoleNotHeld(f"No run holds {role}, so there is nothing to do.")


def require_free(tx: Ledger, business: str, role: str) -> None:
    if run := queries.holding_run(tx, business, role):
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
    tx.topics.update((CLAIMS, delivery.mailbox(run.business, run.role)))
