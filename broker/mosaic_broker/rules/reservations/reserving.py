"""Reservations of a project's files, which last as long as the run that made them."""

from mosaic_broker.config.model import Business
from mosaic_broker.rules.callers import Holder, Human
from mosaic_broker.rules.reservations import globs, queries
from mosaic_broker.rules.runs import queries as run_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import ListTooLong, NotFound, PathReserved
from mosaic_schema.tasks import Reservation, Reservations, Reserve, Unreserve
from mosaic_schema.wire import Scoped

_PER_RUN = 200


def reserve(tx: Ledger, caller: Holder, request: Reserve) -> Reservations:
    """All of the globs, or none."""
    wanted, shared = dict.fromkeys(map(globs.normal, request.globs)), bool(request.shared)
    own, others = _split(tx, caller)
    for glob in wanted:
        for held in others:
            if not (shared and held.shared) and globs.overlap(glob, held.glob):
                raise _refusal(glob, held)
    if len(wanted.keys() | {held.glob for held in own}) > _PER_RUN:
        raise ListTooLong(f"A run may hold {_PER_RUN} globs. Release some, or use wider ones.")
    for glob in wanted:
        if not any((held.glob, held.shared) == (glob, shared) for held in own):
            tx.append(
                "reservations", run=caller.run_id, op="reserved", glob=glob, shared=int(shared)
            )
    return in_project(tx, caller, None)


def release(tx: Ledger, caller: Holder, request: Unreserve) -> Reservations:
    own = {held.glob: held for held in _split(tx, caller)[0]}
    for given in own if request.globs is None else dict.fromkeys(map(globs.normal, request.globs)):
        if not (held := own.get(given) or own.get(f"{given}/**")):
            raise NotFound(
                f"You have not reserved {given!r}. You hold: {', '.join(own) or 'none'}."
            )
        shared = int(held.shared)
        tx.append("reservations", run=caller.run_id, op="released", glob=held.glob, shared=shared)
    return in_project(tx, caller, None)


def check_edit(tx: Ledger, caller: Holder, paths: list[str]) -> None:
    """`paths` are relative to the project. One that others share, a role must share to edit."""
    own, others = _split(tx, caller)
    for path in paths:
        for held in others:
            if globs.matches(held.glob, path):
                if not (held.shared and any(globs.matches(mine.glob, path) for mine in own)):
                    raise _refusal(path, held)


def in_project(tx: Ledger, caller: Holder, _: object) -> Reservations:
    everything = in_business(tx, caller.business)
    return Reservations([held for held in everything if held.project == caller.project.id])


def listing(tx: Ledger, human: Human, request: Scoped) -> Reservations:
    scope = human.config.scope(request.business)
    return Reservations([held for business in scope for held in in_business(tx, business)])


def in_business(tx: Ledger, business: Business) -> list[Reservation]:
    runs = (run_queries.holding_run(tx, business.id, role) for role in business.roles)
    return [held for run in runs if run for held in queries.of_run(tx, run)]


def _split(tx: Ledger, caller: Holder) -> tuple[list[Reservation], list[Reservation]]:
    held = in_project(tx, caller, None).reservations
    return [r for r in held if r.role == caller.role], [r for r in held if r.role != caller.role]


def _refusal(wanted: str, held: Reservation) -> PathReserved:
    how = "Reserve it as shared, or mail them" if held.shared else "Mail them, or work elsewhere"
    message = f"{wanted!r} overlaps {held.glob!r}, which {held.role} has reserved. {how}."
    refusal = PathReserved(message, role=held.role)
    refusal.about = {"target": wanted[:300]}
    return refusal
