"""The SQL of passkeys, signatures and what requires them."""

from typing import Any, NamedTuple

from mosaic_broker.storage.store import Store
from mosaic_schema.passkeys import Passkey, RemovedPasskey

_KEY = "fingerprint, name, origin, at, credential_id, public_key"
_END = 2**62


def enrolled(tx: Store, before: int = _END) -> list[Passkey]:
    """Oldest first, as they were before that row."""
    latest = "SELECT max(seq) FROM passkeys WHERE seq < ? GROUP BY fingerprint"
    query = f"SELECT {_KEY} FROM passkeys WHERE op = 'enrolled' AND seq IN ({latest}) ORDER BY seq"
    return [Passkey(*row) for row in tx.rows(query, (before,))]


def required(tx: Store, before: int = _END) -> dict[str, list[str]]:
    """By business, the actions that needed a signature before that row."""
    found: dict[str, list[str]] = {}
    for kind, business, action, _ in tx.rows(
        "SELECT kind, business, subject, max(seq) FROM events WHERE seq < ? "
        "AND kind IN ('signature.required', 'signature.relaxed') GROUP BY business, subject",
        (before,),
    ):
        if kind == "signature.required":
            found.setdefault(business, []).append(action)
    return found


def removed(tx: Store) -> list[RemovedPasskey]:
    """Each that was enrolled and is no more, oldest first."""
    query = f"""SELECT {_KEY}, (SELECT at FROM passkeys r WHERE r.fingerprint = e.fingerprint
            AND r.seq > e.seq AND r.op = 'removed' ORDER BY r.seq LIMIT 1) AS removed_at
        FROM passkeys e WHERE removed_at IS NOT NULL AND seq IN (
            SELECT max(seq) FROM passkeys WHERE op = 'enrolled' GROUP BY fingerprint)
        ORDER BY seq"""
    return [RemovedPasskey(*row) for row in tx.rows(query)]


class Invitation(NamedTuple):
    at: str
    is_used: bool
    #: Whether every passkey has been reset since.
    is_reset: bool


def invitation(tx: Store, digest: str) -> Invitation | None:
    found = tx.row(
        """SELECT at, EXISTS (SELECT 1 FROM passkeys WHERE invitation = ?1),
            EXISTS (SELECT 1 FROM events r WHERE r.kind = 'passkey.reset' AND r.seq > e.seq)
        FROM events e WHERE subject = ?1 AND kind = 'passkey.invited' ORDER BY seq LIMIT 1""",
        (digest,),
    )
    return Invitation(*found) if found else None


def signers_of(tx: Store, subject: str) -> list[str]:
    query = "SELECT passkey FROM signatures WHERE subject = ?"
    return [fingerprint for (fingerprint,) in tx.rows(query, (subject,))]


def store_id(tx: Store) -> str:
    return str(tx.value("SELECT lower(hex(hash)) FROM meta ORDER BY seq LIMIT 1"))


def decision_hash(tx: Store, id: object) -> str | None:
    found: str | None = tx.value("SELECT lower(hex(hash)) FROM decisions WHERE id = ?", (str(id),))
    return found


def signatures(tx: Store) -> list[Any]:
    columns = "seq, at, nonce, passkey, subject, statement, assertion"
    return tx.rows(f"SELECT {columns} FROM signatures ORDER BY seq")


def key_changes(tx: Store) -> list[Any]:
    columns = "at, op, fingerprint, name, public_key, invitation"
    return tx.rows(f"SELECT {columns} FROM passkeys ORDER BY seq")


def relaxed_at(tx: Store, business: str, action: str) -> list[str]:
    """Each time that the action ceased to need a signature."""
    query = "SELECT at FROM events WHERE kind = 'signature.relaxed' AND business = ?"
    return [at for (at,) in tx.rows(f"{query} AND subject = ?", (business, action))]


def human_answers(tx: Store) -> list[Any]:
    """With the terms of each that is a standing approval. A backup may have an older format."""
    also = tx.value("SELECT name FROM pragma_table_info('standing_approvals') WHERE name = 'also'")
    return tx.rows(
        f"""SELECT e.seq, e.at, d.id, d.business, d.action, d.target, e.choice, e.approves, e.note,
            e.via, d.raised_by_role, s.role, s.uses, {also or "NULL"}
        FROM decision_events e CROSS JOIN decisions d ON d.id = e.decision
        LEFT JOIN standing_approvals s ON s.decision = d.id AND s.op = 'granted'
        WHERE e.op = 'resolved' AND e."by" = 'human' ORDER BY e.seq"""
    )
