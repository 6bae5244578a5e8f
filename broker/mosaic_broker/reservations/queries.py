"""The SQL of reservations."""

from mosaic_broker.server.callers import Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import INDEXED
from mosaic_schema.tasks import Reservation


def of_run(tx: Ledger, run: Run) -> list[Reservation]:
    """Those that it has made and not released since it last claimed its role."""
    rows = tx.rows(
        f"""SELECT max(seq), op, glob, shared, at FROM reservations WHERE seq IN (
            SELECT seq FROM pending.reserved WHERE run = ?1
            UNION ALL SELECT seq FROM reservations WHERE run = ?1 AND seq > {INDEXED})
        AND seq > (SELECT max(seq) FROM role_claims WHERE holder_run = ?1) GROUP BY glob""",
        (run.id,),
    )
    return [
        Reservation(run.business, run.project, run.role, glob, bool(shared), at)
        for _, op, glob, shared, at in rows
        if op == "reserved"
    ]


def blocked_since(tx: Ledger, since: str) -> list[tuple[int, str, str, str, str]]:
    """Each refusal's `seq`, business and role, and the holder and glob that stood in its way."""
    return tx.rows(
        "SELECT seq, business, actor_role, body ->> 'holder', body ->> 'glob' FROM events "
        "WHERE kind = 'files.blocked' AND at > ?",
        (since,),
    )
