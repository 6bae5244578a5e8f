"""The SQL of runs, their claims and their events."""

from typing import Any

import msgspec

from mosaic_broker.server.callers import Actor, Holder, Run
from mosaic_broker.server.queries import holder_of
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import candidates
from mosaic_broker.storage.store import timestamp
from mosaic_schema.runs import Guards

_RUN = f"SELECT {', '.join(Run.__struct_fields__)} FROM runs"
_ENDED = "SELECT 1 FROM events WHERE subject = {} AND kind = 'session.ended'"


def holding_run(tx: Ledger, business: str, role: str) -> Run | None:
    id = holder_of(tx, business, role)
    return run_record(tx, id) if id else None


def run_record(tx: Ledger, id: str) -> Run:
    return Run(*tx.row(f"{_RUN} WHERE id = ?", (id,)))


def find_run(tx: Ledger, id: str) -> Run | None:
    row = tx.row(f"{_RUN} WHERE id = ?", (id,))
    return Run(*row) if row else None


def latest_run(tx: Ledger, business: str, role: str, before: Run | None = None) -> Run | None:
    """The last one to have held the role, or the last other one."""
    id = tx.value(
        "SELECT holder_run FROM role_claims WHERE business = ? AND role = ? "
        "AND holder_run IS NOT ? ORDER BY seq DESC LIMIT 1",
        (business, role, before and before.id),
    )
    return run_record(tx, id) if id else None


def last_change_of_hands(tx: Ledger, business: str, role: str) -> str:
    query = "SELECT at FROM role_claims WHERE business = ? AND role = ? ORDER BY seq DESC LIMIT 1"
    return str(tx.value(query, (business, role)))


def launch_failure(tx: Ledger, business: str, role: str) -> str | None:
    """Why the daemon could not launch the role, if no run has held it since."""
    why: str | None = tx.value(
        """SELECT body ->> 'excerpt' FROM events
        WHERE subject = ?1 || '/' || ?2 AND kind = 'launch.failed' AND seq > (
            SELECT ifnull(max(seq), 0) FROM role_claims WHERE business = ?1 AND role = ?2)
        ORDER BY seq DESC LIMIT 1""",
        (business, role),
    )
    return why


def was_told_of(tx: Ledger, caller: Holder, kind: str) -> bool:
    """Whether the human knows that another role is waiting out such a failure."""
    return bool(
        tx.value(
            """SELECT 1 FROM events e CROSS JOIN runs r ON r.id = e.subject
            WHERE e.kind = 'turn.failed' AND e.at > :week AND body ->> 'told'
                AND body ->> 'kind' = :kind AND (e.at > :hour OR body ->> 'retryAt' > :now)
                AND r.business = :business AND r.role != :role""",
            {"week": tx.later(-8 * 86400), "hour": tx.later(-3600), "now": tx.now}
            | {"kind": kind, "business": caller.business.id, "role": caller.role},
        )
    )


def live_runs(tx: Ledger) -> list[Run]:
    """The runs whose end has not been recorded."""
    query = (
        f"{_RUN} WHERE seq IN ({candidates('live_runs', 'runs')}) "
        f"AND NOT EXISTS ({_ENDED.format('runs.id')})"
    )
    return [Run(*row) for row in tx.rows(query)]


def has_ended(tx: Ledger, run: Run) -> bool:
    return bool(tx.value(_ENDED.format("?"), (run.id,)))


def claim_changes(tx: Ledger, run: Run) -> list[Any]:
    """The last two, oldest first: `claim`, `release` or `revoke`."""
    query = "SELECT op FROM role_claims WHERE holder_run = ? ORDER BY seq DESC LIMIT 2"
    return [op for (op,) in reversed(tx.rows(query, (run.id,)))]


def latest_event(tx: Ledger, run: Run, kind: str) -> tuple[int, dict[str, Any]]:
    """The `seq` and body of the run's last event of this kind. Zero and empty if there is none."""
    query = "SELECT seq, body FROM events WHERE subject = ? AND kind = ? ORDER BY seq DESC LIMIT 1"
    seq, body = tx.row(query, (run.id, kind)) or (0, "{}")
    return seq, msgspec.json.decode(body)


def has_event(tx: Ledger, run: Run, kind: str) -> bool:
    return bool(latest_event(tx, run, kind)[0])


def latest_body(tx: Ledger, run: Run, kind: str) -> dict[str, Any]:
    return latest_event(tx, run, kind)[1]


def is_headless(tx: Ledger, run: Run) -> bool:
    query = "SELECT body ->> 'headless' FROM events WHERE subject = ? AND kind = 'session.launched'"
    return bool(tx.value(query, (run.id,)))


def guards_of(tx: Ledger, run: Run) -> Guards:
    return msgspec.convert(latest_body(tx, run, "session.launched").get("guards") or {}, Guards)


def was_retried(tx: Ledger, run: Run, after: int, before: float | None) -> bool:
    return bool(
        tx.value(
            "SELECT 1 FROM events WHERE subject = ? AND kind = 'turn.retried' AND seq > ? "
            "AND ifnull(at < ?, 1)",
            (run.id, after, before and timestamp(before)),
        )
    )


def count_since(tx: Ledger, actor: Actor, kind: str, since: str) -> int:
    query = (
        "SELECT count(*) FROM events WHERE kind = ? AND at > ? AND business = ? AND actor_role = ?"
    )
    return int(tx.value(query, (kind, since, actor.business.id, actor.role)))


def woken_up_to(tx: Ledger, role: Actor, since: str) -> int:
    """The last row that a turn started by another program has been about."""
    query = "SELECT max(body ->> 'upTo') FROM events WHERE kind = 'wake.sent' AND at >= ?"
    found = tx.value(
        f"{query} AND business = ? AND actor_role = ?", (since, role.business.id, role.role)
    )
    return int(found or 0)


def is_paused(tx: Ledger, run: Run) -> bool:
    last = tx.value(
        "SELECT kind FROM events WHERE subject = ? "
        "AND kind IN ('session.paused', 'session.resumed') ORDER BY seq DESC LIMIT 1",
        (run.id,),
    )
    return bool(last == "session.paused")


def started_by(tx: Ledger, effect: int) -> Run | None:
    row = tx.row(f"{_RUN} WHERE effect = ?", (effect,))
    return Run(*row) if row else None
