"""The SQL of landings."""

from typing import Any

from mosaic_broker.storage.ledger import Ledger

_STEP = (
    "SELECT business, project, ref, round, candidate, stage, branch, decision, note, change "
    "FROM landings"
)


def latest(tx: Ledger, business: str, ref: str) -> Any:
    query = f"{_STEP} WHERE business = ? AND ref = ? ORDER BY seq DESC LIMIT 1"
    return tx.row(query, (business, ref))


def waiting(tx: Ledger) -> list[Any]:
    newest = "SELECT max(seq) FROM landings GROUP BY business, ref"
    waits = "stage IN ('held', 'asked', 'refused')"
    return tx.rows(f"{_STEP} WHERE seq IN ({newest}) AND {waits} ORDER BY seq")
