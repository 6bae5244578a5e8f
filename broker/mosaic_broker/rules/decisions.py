"""Asking, deciding, answering, withdrawing and expiring decisions."""

from mosaic_broker.config import variables
from mosaic_broker.config.files import repeated
from mosaic_broker.config.model import Config
from mosaic_broker.rules import actions, conflicts, docket, events, lookup, post
from mosaic_broker.rules.callers import Actor, Holder, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_schema.actions import ActionClass
from mosaic_schema.decisions import (
    Ask,
    AwaitOutcome,
    Decide,
    Decision,
    Decisions,
    ListDecisions,
    Open,
    Opened,
    Option,
    Resolve,
    Withdraw,
)
from mosaic_schema.errors import DecisionClosed, InvalidParameter, NotPermitted
from mosaic_schema.mail import Message
from mosaic_schema.wire import BUS, HUMAN

_RELATED = 5


def ask(tx: Ledger, caller: Holder, request: Ask) -> Decision:
    options = _own_options(request.options)
    _option(options, request.recommendation, "recommendation")
    old = None
    if request.supersedes:
        old = withdraw(tx, caller, Withdraw(request.supersedes, "superseded")).id
    class_: ActionClass = "cross-role" if request.domain else "gated"
    route = docket.arbiter_for(caller, request.domain) if request.domain else HUMAN
    lifetime = request.expires_in_seconds
    return docket.enter(
        tx,
        caller,
        class_,
        route,
        request.question,
        options,
        recommendation=request.recommendation,
        task_ref=request.task_ref,
        requirement_ref=request.requirement_ref,
        supersedes=old,
        expires_at=tx.later(lifetime) if lifetime else None,
    )


def decide(tx: Ledger, caller: Holder, request: Decide) -> Decision:
    options = _own_options(request.options)
    choice = _option(options, request.choice, "choice").key
    decision = docket.enter(
        tx,
        caller,
        "within-role",
        caller.role,
        request.question,
        options,
        task_ref=request.task_ref,
        requirement_ref=request.requirement_ref,
    )
    return docket.close(
        tx, caller, decision, "resolved", choice=choice, approves=0, note=request.note
    )


def resolve(tx: Ledger, caller: Holder, request: Resolve) -> Decision:
    decision = docket.find(tx, caller, request.id)
    if problem := _disqualification(caller, decision):
        refusal = NotPermitted(f"{problem} Leave decision {decision.id} open.")
        refusal.about = {"action": decision.action or "", "class": decision.class_}
        raise refusal
    return _answer(tx, caller, decision, request)


def resolve_as_human(tx: Ledger, human: Human, request: Resolve) -> Decision:
    decision = docket.find(tx, None, request.id)
    decision = _answer(tx, human.within(decision.business), decision, request)
    events.human_input(tx, human, "answer", "resolve", decision.business, decision.id)
    return decision


def withdraw(tx: Ledger, caller: Holder, request: Withdraw) -> Decision:
    decision = docket.find(tx, caller, request.id)
    if decision.raised_by_role != caller.role:
        raise NotPermitted(f"Only {decision.raised_by_role} may withdraw it. Mail them.")
    _require_open(decision)
    return docket.close(tx, caller, decision, "withdrawn", note=request.note)


def show(tx: Ledger, caller: Holder, request: AwaitOutcome) -> Decision:
    decision = docket.find(tx, caller, request.id)
    if caller.role not in (decision.raised_by_role, decision.route_to):
        raise NotPermitted(f"That decision is {decision.raised_by_role}'s. Ask them about it.")
    return _see(tx, caller, decision)


def open_as_human(tx: Ledger, human: Human, request: Open) -> Opened:
    decision = docket.find(tx, None, request.id)
    origin = " ".join(f"{key}={value}" for key, value in human.origin.items())
    decision = _see(tx, human.within(decision.business), decision, origin)
    return Opened(decision, related_mail(tx, decision))


def related_mail(tx: Ledger, decision: Decision) -> list[Message]:
    """The mail about its task, and what its raiser sent or got just before raising it."""
    rows = tx.rows(
        f"{post.MESSAGE} WHERE business = :business AND from_role != 'bus' AND (task_ref = :task "
        "OR seq BETWEEN :seq - 2000 AND :seq AND :role IN (from_role, to_role)) "
        f"ORDER BY seq DESC LIMIT {_RELATED}",
        {
            "business": decision.business,
            "task": decision.task_ref,
            "seq": decision.seq,
            "role": decision.raised_by_role,
        },
    )
    return [Message(*row) for row in reversed(rows)]


def list_open(tx: Ledger, reader: Actor | None, request: ListDecisions) -> Decisions:
    found = docket.unclosed(
        tx,
        "d.seq > :after "
        "AND ifnull(business = :business AND :role IN (raised_by_role, route_to), 1)",
        after=request.after or 0,
        business=reader and reader.business.id,
        role=reader and reader.role,
    )
    return Decisions(*lookup.page(decision for decision in found if decision.state == "open"))


def expire(tx: Ledger, config: Config) -> float | None:
    """Closes each decision whose time is up. Returns the seconds until the next one's is."""
    waits = []
    for id, name, ends in docket.glance(tx, "d.id, business, expires_at", "expires_at NOT NULL"):
        if ends > tx.now:
            waits.append(epoch(ends) - tx.time)
        elif business := config.businesses.get(name):
            bus = Actor(business, BUS)
            docket.tell_raiser(tx, bus, docket.close(tx, bus, docket.get(tx, id), "expired"))
    return min(waits, default=None)


def _disqualification(caller: Holder, decision: Decision) -> str | None:
    if decision.raised_by_role == caller.role:
        return f"Nobody answers their own request: this one is for {decision.route_to}."
    if decision.route_to != caller.role:
        return f"This is for {decision.route_to} to answer."
    domains = [name for name, role in caller.business.arbiters.items() if role == caller.role]
    technical = caller.seat.class_of("decision.resolve.technical") == "within-role"
    if not ("delivery" in domains or ("technical" in domains and technical)):
        return f"{caller.role} is no longer an arbiter, so the human must answer."
    return None


def _answer(tx: Ledger, by: Actor, decision: Decision, request: Resolve) -> Decision:
    _require_open(decision)
    option = _option(decision.options, request.choice, "choice")
    project = by.business.first_project
    settings = project.seats.get(decision.raised_by_role, project).variables
    lapses_at = tx.later(variables.seconds(settings["decisions.approvalTtl"]))
    decision = docket.close(
        tx,
        by,
        decision,
        "resolved",
        choice=option.key,
        approves=int(bool(option.approves)),
        lapses_at=lapses_at if option.approves else None,
        note=request.note,
    )
    advice = ""
    if option.approves and decision.action in actions.CARRIED_OUT:
        advice = actions.carry_out(tx, Actor(by.business, decision.raised_by_role), decision)
    elif option.approves:
        advice = (
            f"It is good once, until {lapses_at}. Repeat the call with this id, "
            "or run the blocked command again."
        )
    elif decision.raised_by_role == BUS:
        conflicts.settle(tx, by, decision)
    docket.tell_raiser(tx, by, decision, advice)
    return docket.get(tx, decision.id)


def _see(tx: Ledger, reader: Actor, decision: Decision, note: str | None = None) -> Decision:
    query = """SELECT 1 FROM decision_events WHERE decision = ? AND op = 'seen' AND "by" = ?"""
    answers = reader.role in (decision.route_to, HUMAN)
    if decision.state == "open" and answers and not tx.value(query, (decision.id, reader.role)):
        docket.mark(tx, reader, decision, "seen", note=note)
        decision.seen = True
    return decision


def _require_open(decision: Decision) -> None:
    if decision.state != "open":
        raise DecisionClosed(
            f"Decision {decision.id} is already {decision.state}, and needs nothing more.",
            decision=decision.id,
        )


def _own_options(options: list[Option]) -> list[Option]:
    """An agent's options, without any claim to approve."""
    if key := repeated(option.key for option in options):
        raise InvalidParameter(
            f"Two options have the key {key!r}. Rename one.", parameter="options"
        )
    return [Option(option.key, option.text) for option in options]


def _option(options: list[Option], key: str, parameter: str) -> Option:
    for option in options:
        if option.key == key:
            return option
    keys = ", ".join(option.key for option in options)
    raise InvalidParameter(f"{key!r} is not an option. Use one of {keys}.", parameter=parameter)
