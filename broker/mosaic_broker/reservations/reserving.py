"""Reservations of a project's files, which end with their task, or with their run."""

from collections.abc import Callable

from mosaic_broker.config.model import Business, Config
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.reservations import globs, queries
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Holder, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import ListTooLong, NotFound, PathReserved
from mosaic_schema.tasks import Reservation, Reservations, Reserve, Unreserve
from mosaic_schema.wire import BUS, Scoped

#: Touched when one is released.
RESERVATIONS = "reservations"

_PER_RUN = 200
_REMEMBERED_SECONDS = 86400


def reserve(tx: Ledger, caller: Holder, request: Reserve, cleared: set[str]) -> Reservations | None:
    """All of the globs, or none. They have been found not to overlap the `cleared` ones.

    None if a rival has reserved more since, so that they must be compared again.
    """
    if any(held.glob not in cleared for held in rivals(tx, caller, request)):
        return None
    own, shared = _own(tx, caller), bool(request.shared)
    if len({*request.globs, *(held.glob for held in own)}) > _PER_RUN:
        raise ListTooLong(f"A run may hold {_PER_RUN} globs. Release some, or use wider ones.")
    had = {held.glob for held in own if held.shared == shared}
    for glob in request.globs:
        if glob not in had:
            tx.append(
                "reservations", run=caller.run_id, op="reserved", glob=glob, shared=int(shared)
            )
    return Reservations(in_project(tx, caller))


def rivals(tx: Ledger, caller: Holder, request: Reserve) -> list[Reservation]:
    """What the request's globs must not overlap."""
    others = (held for held in in_project(tx, caller) if held.role != caller.role)
    return [held for held in others if not (request.shared and held.shared)]


def release(tx: Ledger, caller: Holder, request: Unreserve) -> Reservations:
    own = {held.glob: held for held in _own(tx, caller)}
    for given in own if request.globs is None else dict.fromkeys(map(globs.normal, request.globs)):
        if not (held := own.get(given) or own.get(f"{given}/**")):
            raise NotFound(
                f"You have not reserved {given!r}. You hold: {', '.join(own) or 'none'}."
            )
        _release(tx, caller.run.id, held)
    return Reservations(in_project(tx, caller))


def release_for(tx: Ledger, business: str, role: str, chosen: Callable[[str], bool]) -> None:
    """Ends those of the role's reservations that are `chosen` by the time they were made."""
    if run := run_queries.holding_run(tx, business, role):
        for held in queries.of_run(tx, run):
            if chosen(held.at):
                _release(tx, run.id, held)


def _release(tx: Ledger, run: str, held: Reservation) -> None:
    tx.append("reservations", run=run, op="released", glob=held.glob, shared=int(held.shared))
    tx.topics.add(RESERVATIONS)


def note_blocked(tx: Ledger, caller: Holder, held: Reservation) -> None:
    if (caller.business.id, caller.role, held.role, held.glob) not in (w[1:] for w in _waiting(tx)):
        events.record(tx, caller, "files.blocked", None, glob=held.glob, holder=held.role)
        tx.topics.add(RESERVATIONS)


def tell_freed(tx: Ledger, config: Config) -> None:
    """Tells each role that a reservation kept out, once that has ended."""
    for seq, name, role, holder, glob in _waiting(tx):
        business = config.businesses.get(name)
        if business and (holder, glob) not in ((r.role, r.glob) for r in in_business(tx, business)):
            body = f"The reservation of {delivery.cited(glob)}, which kept you out, has ended."
            delivery.notify(tx, Actor(business, BUS), role, "INFO", body, key=f"freed/{seq}")


def _waiting(tx: Ledger) -> list[tuple[int, str, str, str, str]]:
    blocked = queries.blocked_since(tx, tx.later(-_REMEMBERED_SECONDS))
    return [row for row in blocked if not mail_queries.was_notified(tx, f"freed/{row[0]}")]


def check_edit(paths: list[str], role: str, held: list[Reservation]) -> tuple[int, int] | None:
    """The first path that the role may not edit, and the reservation in its way, by position.

    `paths` are relative to the project. One that others share, a role must share to edit.
    """
    for number, found in enumerate(globs.matching(paths, [each.glob for each in held])):
        shares = any(held[at].role == role for at in found)
        for at in found:
            if held[at].role != role and not (held[at].shared and shares):
                return number, at
    return None


def in_project(tx: Ledger, caller: Holder) -> list[Reservation]:
    return [held for held in in_business(tx, caller.business) if held.project == caller.project.id]


def listing_for_agent(tx: Ledger, caller: Holder, _: object) -> Reservations:
    return Reservations(in_project(tx, caller))


def listing(tx: Ledger, human: Human, request: Scoped) -> Reservations:
    scope = human.config.scope(request.business)
    return Reservations([held for business in scope for held in in_business(tx, business)])


def in_business(tx: Ledger, business: Business) -> list[Reservation]:
    runs = (run_queries.holding_run(tx, business.id, role) for role in business.roles)
    return [held for run in runs if run for held in queries.of_run(tx, run)]


def _own(tx: Ledger, caller: Holder) -> list[Reservation]:
    return [held for held in in_project(tx, caller) if held.role == caller.role]


def refusal(wanted: str, held: Reservation) -> PathReserved:
    how = "Reserve it as shared, or mail them" if held.shared else "Mail them, or work elsewhere"
    message = f"{wanted!r} overlaps {held.glob!r}, which {held.role} has reserved. {how}."
    refused = PathReserved(message, role=held.role)
    refused.about = {"target": wanted[:300]}
    return refused
