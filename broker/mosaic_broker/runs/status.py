"""Who the caller is, who holds each role, and the state that each run is in."""

from collections.abc import Mapping

from mosaic_broker.config import variables
from mosaic_broker.config.model import Business, Seat
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.runs import orders, queries, restarts, tools, turns
from mosaic_broker.server import effects
from mosaic_broker.server.activity import Activity
from mosaic_broker.server.callers import Holder, Run
from mosaic_broker.server.queries import holder_of
from mosaic_broker.spending import caps
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import timestamp
from mosaic_schema.activity import State
from mosaic_schema.runs import Identity, RoleStatus
from mosaic_schema.wire import BUS, HUMAN, Nothing

#: A harness runs no hook until its trust and sign-in prompts are answered.
_PROMPT_SECONDS = 10


def identity(tx: Ledger, caller: Holder, _: Nothing) -> Identity:
    is_driven = queries.is_headless(tx, caller.run) and caller.run.harness != variables.T3
    return Identity(
        business=caller.business.id,
        project=caller.project.id,
        role=caller.role,
        run=caller.run.id,
        holder=holder_of(tx, caller.business.id, caller.role) == caller.run_id,
        confined=caller.run.confinement == "confined",
        within_role=caller.seat.actions("within-role"),
        cross_role=caller.seat.actions("cross-role"),
        reporting=caller.seat.grant,
        team=caller.business.roles,
        tools=tools.offered(caller, headless=is_driven),
    )


def roles(
    tx: Ledger, businesses: list[Business], activities: Mapping[str, Activity]
) -> tuple[list[RoleStatus], int]:
    """Each role's status, and how many messages wait for the human. `activities` are by run."""
    unread = mail_queries.unread_counts(tx)
    found, live = [], queries.live_runs(tx)
    for business in businesses:
        held = (run.role for run in live if run.business == business.id)  # Also a removed role.
        for role in dict.fromkeys([*business.roles, *held]):
            status = RoleStatus(business.id, role, unread.get((business.id, role), 0))
            if run := queries.holding_run(tx, business.id, role):
                status.run, status.since, status.project = run.id, run.at, run.project
                status.harness, status.confinement = run.harness, run.confinement
                status.network, status.detached = run.network, bool(run.detached)
                status.pid, status.paused = run.pid, queries.is_paused(tx, run)
                _add_state(tx, status, business, run, activities.get(run.id) or Activity())
            else:
                status.state, status.state_note = state_without_run(tx, business, role)
            found.append(status)
    return found, sum(unread.get((business.id, HUMAN), 0) for business in businesses)


def state_without_run(tx: Ledger, business: Business, role: str) -> tuple[str | None, str | None]:
    """With the reason for it. Both are None for a role that was stopped, or never started."""
    last, seat = queries.latest_run(tx, business.id, role), business.seats.get(role)
    launches = [each.effect for each in effects.pending(tx, orders.lane_of_role(business.id, role))]
    if any(isinstance(each, orders.Launch) and each.requested_by != BUS for each in launches):
        return "starting", None
    if last and restarts.would_return(tx, last) and launches:
        return "restarting", restarts.how_it_ended(tx, last)
    due = restarts.due_at(tx, last) if last and seat and seat.settings.restart else None
    if last and due is not None:
        again = f"it starts again at {timestamp(due)}"
        return "restarting", f"{restarts.how_it_ended(tx, last)}, and {again}"
    if why := queries.launch_failure(tx, business.id, role):
        return "failed", "it could not be started: " + " ".join(why.split()).removesuffix(".")
    if last and mail_queries.was_notified(tx, f"crash/{last.id}"):
        return "failed", f"{restarts.how_it_ended(tx, last)}, and the bus does not restart it"
    return None, None


def _add_state(
    tx: Ledger, status: RoleStatus, business: Business, run: Run, seen: Activity
) -> None:
    status.headless, status.active_at = queries.is_headless(tx, run), timestamp(seen.at)
    status.guards = queries.guards_of(tx, run)
    project = business.projects.get(run.project)
    if status.paused:
        status.state = "paused"
    elif project and (seat := project.seats.get(run.role)):
        status.state, status.state_note = state_of(tx, run, seat, seen, headless=status.headless)
    else:
        stop = f"`busctl stop {run.role} --business {business.id}`"
        status.state, status.state_note = "stalled", f"it is no longer configured; {stop} ends it"


def state_of(
    tx: Ledger, run: Run, seat: Seat, activity: Activity, *, headless: bool
) -> tuple[State, str | None]:
    """The state of a run that is not paused, and the reason for it where there is one."""
    if why := caps.reached(tx, run.business, seat):
        return "limited", why
    if retry := turns.pending(tx, run):
        return retry.state, retry.note
    state = activity.waits[-1] if activity.waits else activity.state
    silence = tx.time - activity.at
    timeout = variables.seconds(seat.settings.stall_after)
    if state == "idle" and activity.in_background and silence <= timeout:
        state = "working"
    if state in ("idle", "waiting") and not activity.note:
        if decision_queries.count_open(tx, run.business, run.role):
            return "waiting", "for the answer to a decision"
    if activity.stall:
        return "stalled", activity.stall
    has_prompts = run.harness != "command" and not headless
    if state == "starting" and has_prompts and silence > _PROMPT_SECONDS:
        return "waiting", f"probably at a prompt, which `busctl attach {run.role}` shows"
    if state in ("starting", "working") and silence > timeout:
        return "stalled", "no sign of life"
    return state, activity.note
