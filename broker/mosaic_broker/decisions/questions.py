"""What callers do with decisions: ask, decide, withdraw, look and answer, and what time does."""

from mosaic_broker.config.files import repeated
from mosaic_broker.config.model import Config
from mosaic_broker.config.variables import seconds
from mosaic_broker.decisions import lifecycle, queries, routing
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.server import events, lookup
from mosaic_broker.server.callers import Actor, Holder, Human
from mosaic_broker.server.queries import holder_of
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_schema.actions import ActionClass
from mosaic_schema.decisions import (
    AnswerInWords,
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
from mosaic_schema.errors import InvalidParameter, NotPermitted
from mosaic_schema.inert import short
from mosaic_schema.wire import BUS, HUMAN


def ask(tx: Ledger, caller: Holder, request: Ask) -> Decision:
    options = _own_options(request.options)
    option_called(options, request.recommendation, "recommendation")
    old = None
    if request.supersedes:
        kind = queries.find(tx, caller, request.supersedes).kind
        if kind in routing.RAISED_FOR_A_ROLE:
            raise NotPermitted(
                f"The bus raised that decision, about a {kind}, and no question can replace it. "
                "Ask without `supersedes`."
            )
        old = withdraw(tx, caller, Withdraw(request.supersedes, "superseded")).id
    class_: ActionClass = "cross-role" if request.domain else "gated"
    route = routing.arbiter_for(caller, request.domain) if request.domain else HUMAN
    lifetime = request.expires_in_seconds
    return routing.enter(
        tx,
        caller,
        "question",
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
    choice = option_called(options, request.choice, "choice").key
    decision = routing.enter(
        tx,
        caller,
        "question",
        "within-role",
        caller.role,
        request.question,
        options,
        task_ref=request.task_ref,
        requirement_ref=request.requirement_ref,
    )
    return routing.close(
        tx, caller, decision, "resolved", choice=choice, approves=0, note=request.note
    )


def withdraw(tx: Ledger, caller: Holder, request: Withdraw) -> Decision:
    decision = queries.find(tx, caller, request.id)
    if decision.raised_by_role != caller.role:
        raise NotPermitted(f"Only {decision.raised_by_role} may withdraw it. Mail them.")
    lifecycle.require(decision, "answer")  # A standing approval is the human's to end.
    return routing.close(tx, caller, decision, "withdrawn", note=request.note)


def _own_options(options: list[Option]) -> list[Option]:
    """An agent's options, without any claim to approve."""
    if key := repeated(option.key for option in options):
        raise InvalidParameter(
            f"Two options have the key {key!r}. Rename one.", parameter="options"
        )
    return [Option(option.key, option.text) for option in options]


def option_called(options: list[Option], key: str, parameter: str) -> Option:
    for option in options:
        if option.key == key:
            return option
    keys = ", ".join(option.key for option in options)
    raise InvalidParameter(f"{key!r} is not an option. Use one of {keys}.", parameter=parameter)


def require_arbiter(caller: Holder, decision: Decision) -> None:
    if problem := _disqualification(caller, decision):
        refusal = NotPermitted(f"{problem} Leave decision {decision.id} open.")
        refusal.about = {"action": decision.action or "", "class": decision.class_}
        raise refusal


def answer(tx: Ledger, by: Actor, decision: Decision, request: Resolve) -> Decision:
    lifecycle.require(decision, "answer")
    option = option_called(decision.options, request.choice, "choice")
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
    return _mark_seen(tx, caller, decision)


def open_as_human(tx: Ledger, human: Human, request: Open) -> Opened:
    decision = queries.find(tx, None, request.id)
    origin = " ".join(f"{key}={value}" for key, value in human.origin.items())
    decision = _mark_seen(tx, human.within(decision.business), decision, origin)
    return Opened(decision, mail_queries.related_to(tx, decision))


def list_open(tx: Ledger, reader: Actor | None, request: ListDecisions) -> Decisions:
    found = queries.unclosed_for(tx, reader, request.after or 0)
    return Decisions(*lookup.page(decision for decision in found if decision.state == "open"))


def expire(tx: Ledger, config: Config) -> float | None:
    """Closes each decision whose time is up. Returns the seconds until the next one's is."""
    waits = []
    for each in queries.outlines(tx):
        if each.expires_at and each.expires_at > tx.now:
            waits.append(epoch(each.expires_at) - tx.time)
        elif each.expires_at:
            bus = Actor(config.even_if_removed(each.business), BUS)
            expired = routing.close(tx, bus, queries.get(tx, each.id), "expired")
            routing.tell_raiser(tx, bus, expired)
    return min(waits, default=None)


def alert_if_stuck(tx: Ledger, config: Config) -> float | None:
    """Tells of each that has waited too long for its arbiter. Returns when the next will have."""
    waits = []
    for each in queries.outlines(tx):
        id, arbiter = each.id, each.route_to
        business = config.businesses.get(each.business)
        if not business or arbiter == HUMAN:
            continue
        held = holder_of(tx, business.id, arbiter)
        timeout = seconds(business.seats.get(arbiter, business).settings.stall_after)
        if not held:
            timeout = min(timeout, seconds(business.settings.stuck_after))
        if (wait := epoch(each.at) + timeout - tx.time) > 0:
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


def _mark_seen(tx: Ledger, reader: Actor, decision: Decision, note: str | None = None) -> Decision:
    answers = decision.state == "open" and reader.role in (decision.route_to, HUMAN)
    if answers and not queries.was_seen_by(tx, decision.id, reader.role):
        routing.mark(tx, reader, decision, "seen", note=note)
        decision.seen = True
    return decision
