"""Whether a run's next request may go, given what is counted and what is still on its way.

With each report, a run's proxy states all that it has reserved for requests that are not counted
yet. That is kept in memory beside the run, and replaces its last statement. So it ends with the
run, and a lost reply or a restart of the daemon is mended by the next report.

A request may go while the counted and the reserved together are under every cap. So if the
estimates hold, only the last request passes a cap, however many roles share it.
"""

from collections.abc import Sequence

from mosaic_broker.config.model import Config, Seat
from mosaic_broker.server.callers import Reservation, Run
from mosaic_broker.spending import caps, queries, usage
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.egress import OUTPUT_WEIGHT, Account, Budget, Unit
from mosaic_schema.wire import EVERYONE

#: A proxy states its reservation every second. One that is frozen must not hold up the others.
_LAPSE_SECONDS = 30
#: For a million tokens of input, until a run's own model has been priced.
_GUESSED_DOLLARS = 5


def account(
    tx: Ledger,
    config: Config,
    run: Run,
    request: Account,
    costs: Sequence[float | None],
    others: Sequence[Reservation] = (),
) -> tuple[Budget, Reservation]:
    """Counts the uses at their `costs`, also for a run that has ended or has lost its role."""
    by, seat = usage.seat_of(config, run)
    for use, cost in zip(request.uses, costs, strict=True):
        usage.count(tx, by, run, use, cost)
    held = Reservation(run.business, run.role, request.reserved, tx.time)
    if not seat:
        refusal = f"The role {run.role} is no longer configured. Stop working, and exit."
        return Budget(0, refusal), held

    team = [other for other in others if other.business == run.business]
    has_room = True
    shares: dict[Unit, float] = {}
    in_force = caps.of(tx, run.business, seat)
    for cap in in_force:
        sharers = [other for other in team if cap.role in (EVERYONE, other.role)]
        fresh = (other for other in sharers if abs(tx.time - other.at) < _LAPSE_SECONDS)
        left = cap.limit - cap.used - sum(other.amount.of(cap.unit) for other in fresh)
        has_room &= request.reserved.of(cap.unit) < left
        # Runs that have reserved nothing yet may do so once the daemon is away.
        share = max(cap.limit - cap.used, 0) / (len(sharers) + 1)
        shares[cap.unit] = min(share, shares.get(cap.unit, share))
    budget = Budget(
        left=int(shares["tokens"]) if "tokens" in shares else None,
        refusal=caps.review(tx, by, seat, in_force),
        dollars_left=shares.get("dollars"),
        admitted=request.asking and has_room,
        rate=_rate(tx, run, seat, request, costs),
    )
    if budget.admitted:
        held = held._replace(amount=request.reserved + request.wanted)
    return budget, held


def _rate(
    tx: Ledger, run: Run, seat: Seat, request: Account, costs: Sequence[float | None]
) -> float:
    """The dollars for one token, by which the proxy estimates its next request."""
    uses = zip(request.uses, costs, strict=True)
    if rates := [(cost or 0) / max(use.size, 1) for use, cost in uses if use.source == "measured"]:
        return max(rates)
    if queries.has_guard(tx, run.id, "subscription"):
        return 0
    own = (max(p.input, p.output / OUTPUT_WEIGHT) for p in seat.settings.model_prices.values())
    return max([_GUESSED_DOLLARS, *own]) / 1e6
