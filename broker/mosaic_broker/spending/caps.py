"""A day's caps, on a role's tokens or on the team's tokens or dollars, and how one is raised."""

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
from mosaic_client.rendering import money
from mosaic_schema.decisions import Decision
from mosaic_schema.egress import Cap, Unit
from mosaic_schema.inert import short
from mosaic_schema.wire import EVERYONE, HUMAN

_WARNING = 0.8


def day_of(moment: float) -> date:
    """In the daemon's time zone."""
    return datetime.fromtimestamp(moment).astimezone().date()


def of(tx: Ledger, business: str, seat: Seat) -> list[Cap]:
    """The caps that hold for the seat today."""
    day, found = str(day_of(tx.time)), []
    for (role, unit), size in _sizes(seat).items():
        if not size:
            continue
        if unit == "dollars":
            used = queries.dollars_on(tx, business, day)
        else:
            used = queries.tokens_on(tx, business, day, role)
        cap = Cap(business, role, used, size, unit=unit)
        raised = queries.cap_events(tx, "cap.raised", _name(tx, cap))
        found.append(replace(cap, limit=round(size + sum(each["more"] for each in raised), 9)))
    return found


def reached(tx: Ledger, business: str, seat: Seat) -> str | None:
    """Why the role may not call its model, if it may not."""
    return next((_why(cap) for cap in of(tx, business, seat) if cap.used >= cap.limit), None)


def review(tx: Ledger, by: Actor, seat: Seat, caps: list[Cap] | None = None) -> str | None:
    """Tells the human of a cap that is near, and asks about one that is reached.

    Returns the refusal for a request, if none may go. `caps` are the seat's, if they are at hand.
    """
    refusal = None
    for cap in caps or of(tx, by.business.id, seat):
        if cap.used >= cap.limit:
            asked = _ask(tx, by, cap, _sizes(seat)[cap.role, cap.unit])
            way = "asks the human for more" if asked.state == "open" else f"is {asked.state}"
            refusal = f"No request may go, because {_why(cap)}. Decision {short(asked.id)} {way}."
        elif cap.used >= _WARNING * cap.limit:
            body = (
                f"80% of today's cap is used: {_amount(cap.used, cap.unit)} of "
                f"{_amount(cap.limit, cap.unit)} for {_whom(cap)}. `busctl usage` shows on what."
            )
            delivery.alert(tx, by.business, f"cap/{_name(tx, cap)}/{cap.limit}", body)
    return refusal


def grant(tx: Ledger, by: Actor, decision: Decision) -> str:
    """Raises the cap that an approved decision asked about. Returns what the role is to hear."""
    name, more, unit = queries.cap_asked_by(tx, decision.id, decision.at)
    authority.spend(tx, decision.id, decision.raised_by_role, None, decision.target or "")
    events.record(tx, by, "cap.raised", name, more=more, unit=unit, decision=decision.id)
    tx.topics.update(delivery.mailbox(by.business.id, role) for role in by.business.roles)
    return "Today's cap is raised. Carry on."


def all_of(tx: Ledger, business: Business) -> list[Cap]:
    """The team's first. Each once if it is the same in every project, else once for each."""
    by_name: dict[str, dict[str, Cap]] = {}
    for project in business.projects.values():
        for seat in project.seats.values():
            for cap in of(tx, business.id, seat):
                by_project = by_name.setdefault(_name(tx, cap), {})
                if cap.limit <= by_project.get(project.id, cap).limit:
                    by_project[project.id] = cap
    found = []
    for by_project in by_name.values():
        caps = list(by_project.values())
        if caps.count(caps[0]) == len(business.projects):
            found.append(caps[0])
        else:
            found += [replace(cap, project=name) for name, cap in by_project.items()]
    return sorted(found, key=lambda cap: cap.role != EVERYONE)


def _ask(tx: Ledger, by: Actor, cap: Cap, more: float) -> Decision:
    name = _name(tx, cap)
    earlier = {
        before["limit"]: decision_queries.get(tx, before["decision"])
        for before in queries.cap_events(tx, "cap.reached", name)
    }
    if cap.limit in earlier and earlier[cap.limit].state != "withdrawn":
        return earlier[cap.limit]
    # Projects can hold roles to different limits of one cap, and each limit has its own decision.
    seats = (seat for project in by.business.projects.values() for seat in project.seats.values())
    limits = {c.limit for seat in seats for c in of(tx, cap.business, seat) if _name(tx, c) == name}
    for limit, decision in earlier.items():
        if decision.state == "open" and limit not in limits:
            routing.close(tx, by, decision, "withdrawn", note="The cap has changed.")
    extra = f"{_amount(more, cap.unit)} more" if cap.unit == "dollars" else f"{more:,} more tokens"
    day = day_of(tx.time)
    asked = routing.enter(
        tx,
        by,
        "cap",
        "gated",
        HUMAN,
        f"Today's cap for {_whom(cap)} is reached, at {_amount(cap.used, cap.unit)}. May {extra} "
        "be used today? If not, work goes on after midnight.",
        routing.APPROVE_OR_DENY,
        action="spend",
        target=f"{extra} for {_whom(cap)} on {day}",
        expires_at=timestamp(datetime.combine(day + timedelta(1), time()).timestamp()),
    )
    facts = {"used": cap.used, "limit": cap.limit, "more": more, "unit": cap.unit}
    events.record(tx, by, "cap.reached", name, **facts, decision=asked.id)
    return asked


def _sizes(seat: Seat) -> dict[tuple[str, Unit], float]:
    return {
        (seat.role, "tokens"): seat.settings.tokens_per_day,
        (EVERYONE, "tokens"): seat.settings.business_tokens_per_day,
        (EVERYONE, "dollars"): seat.settings.dollars_per_day,
    }


def _name(tx: Ledger, cap: Cap) -> str:
    """The subject of today's events about the cap."""
    name = f"{cap.business}/{cap.role}/{day_of(tx.time)}"
    return name if cap.unit == "tokens" else f"{name}/{cap.unit}"


def _why(cap: Cap) -> str:
    return f"today's cap of {_amount(cap.limit, cap.unit)} for {_whom(cap)} is reached"


def _amount(number: float, unit: Unit) -> str:
    return f"{number:,} tokens" if unit == "tokens" else str(money(number))


def _whom(cap: Cap) -> str:
    return f"all of {cap.business}" if cap.role == EVERYONE else cap.role
