"""The SQL that the server itself needs, or that every feature does."""

from typing import Any

from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import candidates
from mosaic_broker.storage.store import Store

#: A condition on `effects f`.
NO_OUTCOME = f"""f.seq IN ({candidates("open_effects", "effects")})
    AND NOT EXISTS (SELECT 1 FROM effect_outcomes WHERE effect = f.seq)"""


def holder_of(tx: Ledger, business: str, role: str) -> str | None:
    """The id of the run that holds the role."""
    run: str | None = tx.remembered(
        "role_claims",
        "SELECT iif(op = 'claim', holder_run, NULL) FROM role_claims "
        "WHERE business = ? AND role = ? ORDER BY seq DESC LIMIT 1",
        (business, role),
    )
    return run


def starting_with(tx: Store, query: str, prefix: str, **scope: Any) -> list[Any]:
    """A few rows of `query` whose `id` starts with `prefix`. `query` ends in a WHERE clause."""
    prefix = prefix.strip().lower()
    bindings = scope | {"low": prefix, "high": prefix and prefix + "\U0010ffff"}
    return tx.rows(f"{query} AND id >= :low AND id < :high ORDER BY id LIMIT 4", bindings)


def is_spent(tx: Ledger, nonce: str) -> bool:
    return bool(tx.value("SELECT 1 FROM signatures WHERE nonce = ?", (nonce,)))


def open_effects(tx: Ledger, lane: str | None) -> list[Any]:
    query = f"SELECT seq, business, kind, details FROM effects f WHERE {NO_OUTCOME}"
    return tx.rows(f"{query} AND ifnull(lane = ?, 1) ORDER BY seq", (lane,))


def has_released(tx: Ledger, run: str) -> bool:
    """Whether the run lives, and gave its role up by itself."""
    last = "SELECT op FROM role_claims WHERE holder_run = ?1 ORDER BY seq DESC LIMIT 1"
    ended = "SELECT 1 FROM events WHERE subject = ?1 AND kind = 'session.ended'"
    return bool(tx.value(f"SELECT ({last}) = 'release' AND NOT EXISTS ({ended})", (run,)))
