"""A day's cap on tokens, for a role or for its whole business, and the decision to raise it."""

from datetime import date, datetime, time, timedelta

from msgspec.structs import replace

from mosaic_broker.config.model import Business, Seat
from mosaic_broker.decisions import authority, routing
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.mail import delivery
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor
from mosaic_broker.spending import queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import timestamp
from mosaic_schema.decisions import Decision
from mosaic_schema.egress import Budget, Cap
from mosaic_schema.inert import short
from mosaic_schema.wire import EVERYONE, HUMAN

_WARNING = 0.8


def day_of(moment: float) -> date:
    """In the daemon's time zone."""
    return datetime.fromtimestamp(moment).astimezone().date()


def of(tx: Ledger, business: str, seat: Seat) -> list[Cap]:
    """The caps that hold for the seat today, the tightest first."""
    day, found = str(day_of(tx.time)), []
    for role, size in _sizes(seat).items():
        if size:
            raised = queries.cap_events(tx, "cap.raised", f"{business}/{role}/{day}")
            limit = size + sum(each["more"] for each in raised)
            found.append(Cap(business, role, queries.used_on(tx, business, day, role), limit))
    return sorted(found, key=lambda cap: cap.limit - cap.used)


def reached(tx: Ledger, business: str, seat: Seat) -> str | None:
    """Why the role may not call its model, if it may not."""
    caps = of(tx, business, seat)
    if caps and caps[0].used >= caps[0].limit:
        return f"today's cap of {caps[0].limit:,} tokens for {_whom(caps[0])} is reached"
    return None


def review(tx: Ledger, by: Actor, seat: Seat) -> Budget:
    """Tells the human of a cap that is near, and asks about one that is reached."""
    caps, asked = of(tx, by.business.id, seat), []
    for cap in caps:
        if cap.used >= cap.limit:
            asked.append(_ask(tx, by, cap, _sizes(seat)[cap.role]))
        elif cap.used >= _WARNING * cap.limit:
            body = (
                f"80% of today's cap is used: {cap.used:,} of {cap.limit:,} tokens for "
                f"{_whom(cap)}. `busctl usage` shows on what."
            )
            delivery.alert(tx, by.business, f"cap/{_name(tx, cap)}/{cap.limit}", body)
    budget = Budget(max(caps[0].limit - caps[0].used, 0) if caps else None)
    if asked:
        way = "asks the human for more" if asked[0].state == "open" else f"is {asked[0].state}"
        why = reached(tx, by.business.id, seat)
        budget.refusal = f"No request may go, because {why}. Decision {short(asked[0].id)} {way}."
    return budget


def grant(tx: Ledger, by: Actor, decision: Decision) -> str:
    """Raises the cap that an approved decision asked about. Returns what the role is to hear."""
    name, more = queries.cap_asked_by(tx, decision.id, decision.at)
    authority.spend(tx, decision.id, decision.raised_by_role, None, decision.target or "")
    events.record(tx, by, "cap.raised", name, more=more, decision=decision.id)
    tx.topics.update(delivery.mailbox(by.business.id, role) for role in by.business.roles)
    return "Today's cap is raised. Carry on."


def all_of(tx: Ledger, business: Business) -> list[Cap]:
    """Each cap once if it is the same in every project, and else once for each that has it."""
    by_role: dict[str, dict[str, Cap]] = {}
    for project in business.projects.values():
        for seat in project.seats.values():
            for cap in of(tx, business.id, seat):
                by_role.setdefault(cap.role, {})[project.id] = cap
    found = []
    for by_project in by_role.values():
        caps = list(by_project.values())
        if caps.count(caps[0]) == len(business.projects):
            found.append(caps[0])
        else:
            found += [replace(cap, project=name) for name, cap in by_project.items()]
    return found


def _ask(tx: Ledger, by: Actor, cap: Cap, more: int) -> Decision:
    name = _name(tx, cap)
    for before in queries.cap_events(tx, "cap.reached", name)[-1:]:
        earlier = decision_queries.get(tx, before["decision"])
        if before["limit"] == cap.limit and earlier.state != "withdrawn":
            return earlier
        if earlier.state == "open":
            routing.close(tx, by, earlier, "withdrawn", note="The cap has changed.")
    day = day_of(tx.time)
    asked = routing.enter(
        tx,
        by,
        "cap",
        "gated",
        HUMAN,
        f"Today's cap for {_whom(cap)} is reached, at {cap.used:,} tokens. May {more:,} more be "
        "used today? If not, work goes on after midnight.",
        routing.APPROVE_OR_DENY,
        action="spend",
        target=f"{more:,} more tokens for {_whom(cap)} on {day}",
        expires_at=timestamp(datetime.combine(day + timedelta(1), time()).timestamp()),
    )
    facts = {"used": cap.used, "limit": cap.limit, "more": more, "decision": asked.id}
    events.record(tx, by, "cap.reached", name, **facts)
    return asked


def _sizes(seat: Seat) -> dict[str, int]:
    return {
        seat.role: seat.settings.tokens_per_day,
        EVERYONE: seat.settings.business_tokens_per_day,
    }


def _name(tx: Ledger, cap: Cap) -> str:
    return f"{cap.business}/{cap.role}/{day_of(tx.time)}"


def _whom(cap: Cap) -> str:
    return f"all of {cap.business}" if cap.role == EVERYONE else cap.role
