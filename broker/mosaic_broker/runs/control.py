"""Starting, stopping and pausing runs: by the operator, or by a role's approved action."""

from mosaic_broker.decisions import authority
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.mail import delivery
from mosaic_broker.runs import lifecycle, orders, queries, restarts
from mosaic_broker.server import effects, events
from mosaic_broker.server.callers import Actor, Holder, Human, Run
from mosaic_broker.server.queries import holder_of
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.actions import require_action
from mosaic_schema.decisions import Act, Allowed, Decision, DecisionKind
from mosaic_schema.errors import RoleNotHeld
from mosaic_schema.runs import CheckedIn, Halt, Halted, Pause, Start
from mosaic_schema.wire import HUMAN, Done

#: The actions that the bus itself carries out, each with the kind of its decision.
_CARRIED_OUT: dict[str, DecisionKind] = {"role.launch": "launch", "role.revoke": "revoke"}


def stop(tx: Ledger, human: Human, request: Halt) -> Halted:
    """Stops the role's runs, also one that has released it. With no role, every run.

    A role that is waiting for its restart is stopped too.
    """
    scope = {business.id: business for business in human.config.scope(request.business)}
    runs = [run for run in queries.live_runs(tx) if not request.business or run.business in scope]
    latest = (queries.latest_run(tx, id, role) for id in scope for role in scope[id].roles)
    restarting = [
        run for run in latest if run and run not in runs and restarts.would_return(tx, run)
    ]
    if request.role:
        runs = [run for run in runs if run.role == request.role]
        restarting = [run for run in restarting if run.role == request.role]
        if len({run.business for run in runs + restarting}) != 1:
            runs = [lifecycle.require_held(tx, human.within(request.business), request.role)]
            restarting = []
    for run in runs + restarting:
        restarts.call_off(tx, Actor(human.config.even_if_removed(run.business), HUMAN), run)
    for run in runs:
        orders.stop(tx, run)
    subject = (runs + restarting)[0].id if request.role else None
    events.human_input(tx, human, "admin", "stop", request.business, subject)
    return Halted([run.role for run in runs + restarting], [run.pid for run in runs])


def start(tx: Ledger, human: Human, request: Start) -> int:
    """Stores a launch as an effect, and returns its `seq`."""
    business = human.config.business(request.business)
    role = business.seat(request.role).role
    lifecycle.require_free(tx, business.id, role)
    last = queries.latest_run(tx, business.id, role)
    project = business.default_project.id
    if last and last.project in business.projects:
        project = last.project
    order = orders.Launch(business.id, project, role, HUMAN, again=True)
    launch = effects.add(tx, business.id, order)
    events.human_input(tx, human, "admin", "launch", business.id, None)
    return launch


def pause(tx: Ledger, human: Human, request: Pause) -> Done:
    actor = human.within(request.business)
    run = lifecycle.require_held(tx, actor, request.role)
    set_paused(tx, actor, run, paused=request.paused)
    events.human_input(
        tx, human, "admin", "pause" if request.paused else "resume", run.business, run.id
    )
    return Done()


def set_paused(tx: Ledger, by: Actor, run: Run, *, paused: bool) -> None:
    events.record(tx, by, "session.paused" if paused else "session.resumed", run.id, role=run.role)
    effects.add(tx, run.business, orders.Pause(run.id, paused))
    tx.topics.add(delivery.mailbox(run.business, run.role))  # No turn begins during a pause.


def check_in(tx: Ledger, run: Run, mark: int) -> CheckedIn:
    """What the record wants of the run now. Its supervisor makes the processes agree."""
    stopping = orders.is_stopping(tx, run) or lifecycle.stage_of(tx, run) in ("revoked", "ended")
    return CheckedIn(run.id, mark, queries.is_paused(tx, run), stopping)


def act(tx: Ledger, caller: Holder, request: Act) -> Allowed:
    action, target = request.action, request.target
    require_action(action)
    if action in _CARRIED_OUT:
        if done := _already_carried_out(tx, caller, request):
            return done
        target = _role_target(tx, caller, action, target)
    kind = _CARRIED_OUT.get(action, "approval")
    wanted = authority.ActionRequest(
        action, target, request.reason, expires_in=request.expires_in_seconds, kind=kind
    )
    allowed = authority.authorise(tx, caller, wanted, request.decision)
    if action in _CARRIED_OUT:
        _perform(tx, caller, caller.project.id, allowed)
    return allowed


def carry_out(tx: Ledger, raiser: Actor, decision: Decision) -> str:
    """Spends a fresh approval on the launch or revoke that it asks for. Says what came of it."""
    action, target = decision.action or "", decision.target or ""
    role, _, run = target.partition("@")
    if holder_of(tx, decision.business, role) != (run or None):
        return f"Nothing was done, because {role} has changed hands since you asked."
    authority.spend(tx, decision.id, raiser.role, None, target)
    body = {"action": action, "class": decision.class_, "target": target, "layer": "verb"}
    events.record(tx, raiser, "action.allowed", decision.id, **body)
    _perform(tx, raiser, decision.project, Allowed(action, target, decision.class_, decision.id))
    return "The bus is carrying it out. You need do nothing more."


def _role_target(tx: Ledger, caller: Holder, action: str, target: str) -> str:
    role, _, run = target.partition("@")
    if action == "role.launch":
        lifecycle.require_free(tx, caller.business.id, caller.project.seat(target).role)
        return target
    held = lifecycle.require_held(tx, caller, role)
    if not held.id.startswith(run):
        raise RoleNotHeld(f"The run {run} does not hold {role}. Give only the role as the target.")
    return lifecycle.revoke_target(held)


def _already_carried_out(tx: Ledger, caller: Holder, request: Act) -> Allowed | None:
    """Citing an approval that the daemon acted on confirms that, and does nothing again."""
    if not request.decision:
        return None
    decision = decision_queries.find(tx, caller, request.decision)
    target = decision_queries.carried_out_on(tx, decision.id, caller.role)
    if target and decision.action == request.action:
        if request.target in (target, target.partition("@")[0]):
            return Allowed(request.action, target, decision.class_, decision.id)
    return None


def _perform(tx: Ledger, asker: Actor, project: str | None, allowed: Allowed) -> None:
    role, _, run = allowed.target.partition("@")
    if allowed.action == "role.launch":
        business = asker.business.id
        effects.add(tx, business, orders.Launch(business, project, role, asker.role))
    else:
        assert allowed.decision is not None  # No role file can list role.revoke.
        lifecycle.revoke(tx, queries.run_record(tx, run), asker.role, allowed.decision, None)
