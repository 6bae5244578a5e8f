"""Showing decisions, answering them, and what happens when nobody does."""

from mosaic_broker.config.model import Config
from mosaic_broker.config.variables import seconds
from mosaic_broker.rules import events, lookup
from mosaic_broker.rules.callers import Actor, Holder, Human
from mosaic_broker.rules.decisions import asking, lifecycle, queries, routing
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.mail import queries as mail_queries
from mosaic_broker.rules.queries import holder_of
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_schema.decisions import (
    AnswerInWords,
    AwaitOutcome,
    Decision,
    Decisions,
    ListDecisions,
    Open,
    Opened,
    Resolve,
)
from mosaic_schema.errors import InvalidParameter, NotPermitted
from mosaic_schema.inert import short
from mosaic_schema.wire import BUS, HUMAN


def require_arbiter(caller: Holder, decision: Decision) -> None:
    if problem := _disqualification(caller, decision):
        refusal = NotPermitted(f"{problem} Leave decision {decision.id} open.")
        refusal.about = {"action": decision.action or "", "class": decision.class_}
        raise refusal


def answer(tx: Ledger, by: Actor, decision: Decision, request: Resolve) -> Decision:
    lifecycle.require(decision, "answer")
    option = asking.option_called(decision.options, request.choice, "choice")
    return routing.close(
        tx,
        by,
        decision,
        "resolved",
        choice=option.key,
        approves=int(bool(option.approves)),
        lapses_at=lifecycle.lapse_time(tx, by.business, decision) if option.approves else None,
        note=request.note,
    )


def answer_in_words(tx: Ledger, human: Human, request: AnswerInWords) -> Decision:
    decision = queries.find(tx, None, request.id)
    lifecycle.require(decision, "answer")
    if decision.kind != "question":
        keys = " or ".join(option.key for option in decision.options)
        raise NotPermitted(
            f"The bus acts on this answer, so it needs {keys}. Add your words as a note."
        )
    if not request.text.strip():
        raise InvalidParameter("The answer is blank. Write one.", parameter="text")
    by = human.within(decision.business)
    decision = routing.close(tx, by, decision, "resolved", approves=0, note=request.text)
    routing.tell_raiser(tx, by, decision)
    events.human_input(tx, human, "answer", "resolve", decision.business, decision.id)
    return decision


def show(tx: Ledger, caller: Holder, request: AwaitOutcome) -> Decision:
    decision = queries.find(tx, caller, request.id)
    if caller.role not in (decision.raised_by_role, decision.route_to):
        raise NotPermitted(f"That decision is {decision.raised_by_role}'s. Ask them about it.")
    return _see(tx, caller, decision)


def open_as_human(tx: Ledger, human: Human, request: Open) -> Opened:
    decision = queries.find(tx, None, request.id)
    origin = " ".join(f"{key}={value}" for key, value in human.origin.items())
    decision = _see(tx, human.within(decision.business), decision, origin)
    return Opened(decision, mail_queries.related_to(tx, decision))


def list_open(tx: Ledger, reader: Actor | None, request: ListDecisions) -> Decisions:
    found = queries.unclosed_for(tx, reader, request.after or 0)
    return Decisions(*lookup.page(decision for decision in found if decision.state == "open"))


def expire(tx: Ledger, config: Config) -> float | None:
    """Closes each decision whose time is up. Returns the seconds until the next one's is."""
    waits = []
    for id, _, name, _, _, ends, _ in queries.outlines(tx):
        if ends and ends > tx.now:
            waits.append(epoch(ends) - tx.time)
        elif ends:
            bus = Actor(config.even_if_removed(name), BUS)
            routing.tell_raiser(tx, bus, routing.close(tx, bus, queries.get(tx, id), "expired"))
    return min(waits, default=None)


def alert_if_stuck(tx: Ledger, config: Config) -> float | None:
    """Tells of each that has waited too long for its arbiter. Returns when the next will have."""
    waits = []
    for id, at, name, _, arbiter, *_ in queries.outlines(tx):
        if not (business := config.businesses.get(name)) or arbiter == HUMAN:
            continue
        project, held = business.first_project, holder_of(tx, name, arbiter)
        patience = seconds(project.seats.get(arbiter, project).settings.stall_after)
        if not held:
            patience = min(patience, seconds(project.settings.stuck_after))
        if (wait := epoch(at) + patience - tx.time) > 0:
            waits.append(wait)
        else:
            why = "has not answered it. Write to" if held else "nobody holds. Launch"
            body = (
                f"Decision {short(id)} waits for {arbiter}, which {why} {arbiter}, "
                f"or answer it yourself: `busctl open {short(id)}`."
            )
            delivery.alert(tx, business, f"stuck/{id}", body, decision=id)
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


def _see(tx: Ledger, reader: Actor, decision: Decision, note: str | None = None) -> Decision:
    answers = decision.state == "open" and reader.role in (decision.route_to, HUMAN)
    if answers and not queries.was_seen_by(tx, decision.id, reader.role):
        routing.mark(tx, reader, decision, "seen", note=note)
        decision.seen = True
    return decision
