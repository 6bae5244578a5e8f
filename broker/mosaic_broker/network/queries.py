"""The SQL of approved and refused hosts."""

from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.egress import ApprovedHost


def approved_hosts(tx: Ledger, business: str, role: str | None = None) -> list[ApprovedHost]:
    rows = tx.rows(
        """SELECT kind, business, body ->> 'role' AS role, subject, at, body ->> 'decision',
            max(seq)
        FROM events WHERE kind IN ('host.approved', 'host.withdrawn') AND business = ?
            AND ifnull(body ->> 'role' = ?, 1) GROUP BY role, subject""",
        (business, role),
    )
    return [ApprovedHost(*fields) for kind, *fields, _ in rows if kind == "host.approved"]


def refused_since(tx: Ledger, business: str, role: str, since: str) -> list[str]:
    query = "SELECT subject FROM events WHERE kind = 'host.refused' AND at > ? AND business = ?"
    return [host for (host,) in tx.rows(f"{query} AND actor_role = ?", (since, business, role))]
