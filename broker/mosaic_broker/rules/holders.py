"""Who holds a role, and which runs are live."""

from mosaic_broker.rules.callers import Holder, Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import candidates
from mosaic_schema.errors import NotTheHolder

_RUN = f"SELECT {', '.join(Run.__struct_fields__)} FROM runs"
_ENDED = "SELECT 1 FROM events WHERE subject = {} AND kind = 'session.ended'"


def holder_of(tx: Ledger, business: str, role: str) -> str | None:
    run: str | None = tx.value(
        "SELECT iif(op = 'claim', holder_run, NULL) FROM role_claims "
        "WHERE business = ? AND role = ? ORDER BY seq DESC LIMIT 1",
        (business, role),
    )
    return run


def holding_run(tx: Ledger, business: str, role: str) -> Run | None:
    id = holder_of(tx, business, role)
    return run_record(tx, id) if id else None


def run_record(tx: Ledger, id: str) -> Run:
    return Run(*tx.row(f"{_RUN} WHERE id = ?", (id,)))


def live_runs(tx: Ledger) -> list[Run]:
    """The runs whose end has not been recorded."""
    query = (
        f"{_RUN} WHERE seq IN ({candidates('live_runs', 'runs')}) "
        f"AND NOT EXISTS ({_ENDED.format('runs.id')})"
    )
    return [Run(*row) for row in tx.rows(query)]


def has_ended(tx: Ledger, run: Run) -> bool:
    return bool(tx.value(_ENDED.format("?"), (run.id,)))


def was_revoked(tx: Ledger, run: Run) -> bool:
    return bool(
        tx.value("SELECT 1 FROM role_claims WHERE holder_run = ? AND op = 'revoke'", (run.id,))
    )


def require_holder(tx: Ledger, caller: Holder) -> None:
    if holder_of(tx, caller.business.id, caller.role) != caller.run_id:
        raise lost_role(tx, caller.run)


def lost_role(tx: Ledger, run: Run) -> NotTheHolder:
    if was_revoked(tx, run) or has_ended(tx, run):
        return NotTheHolder(f"This run lost the role {run.role} for good. Stop working, and exit.")
    return NotTheHolder(
        f"This run released {run.role}. `mosaic claim` takes it back if it is free."
    )
