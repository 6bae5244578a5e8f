"""The index of what is still open, so that hot queries do not slow down as the log grows.

It lists unread mail, open decisions and effects, live runs and reservations. It may lag behind the
ledger, so a query takes its `candidates`, which add the newer rows, and checks each in the ledger.
"""

from pathlib import Path
from typing import Literal

import apsw

from mosaic_broker.storage import database
from mosaic_broker.storage.derived import Derived

FILE = "pending.sqlite"
INDEXED = "(SELECT seq FROM pending.progress)"

#: What a mail asks of the human. A `pointer` only announces a decision or a review. A `landing` or
#: a `notice` is the bus's word of trouble, and its other mail is `news`. A `claim` asks nothing.
Sort = Literal["pointer", "landing", "notice", "news", "blocked", "request", "claim"]
#: Of the message `m`. The index stores it, so a change here needs one in `pending.sql` as well.
SORT = """CASE
    WHEN m.to_role != 'human' THEN ''
    WHEN m.decision NOT NULL THEN 'pointer'
    WHEN m.class = 'REVIEW-REQUEST' AND m.task_ref NOT NULL AND m.thread IS NULL THEN 'pointer'
    WHEN m.from_role = 'bus' AND m.key GLOB 'landing/*' THEN 'landing'
    WHEN m.class = 'BLOCKED' THEN iif(m.from_role = 'bus', 'notice', 'blocked')
    WHEN m.class IN ('REQUEST', 'ASSIGNMENT', 'REVIEW-REQUEST', 'DECISION') THEN 'request'
    ELSE iif(m.from_role = 'bus', 'news', 'claim') END"""

#: After a `seq`: that its row is among those to take in.
_IS_NEW = "BETWEEN :after + 1 AND :until"
_READS = f"""
    FROM bus.deliveries d CROSS JOIN bus.messages m ON m.seq = d.message
    WHERE d.seq {_IS_NEW} AND d.op = 'read'
"""
_ADVANCE = f"""
    INSERT INTO unread
    SELECT business, to_role, seq, from_role, {SORT} FROM bus.messages m WHERE m.seq {_IS_NEW};
    DELETE FROM unread WHERE (business, role, seq) IN (
        SELECT m.business, m.to_role, m.seq {_READS});

    INSERT INTO unread_counts SELECT business, to_role, sort, sum(change) FROM (
        SELECT business, to_role, {SORT} AS sort, 1 AS change
        FROM bus.messages m WHERE m.seq {_IS_NEW}
        UNION ALL SELECT m.business, m.to_role, {SORT}, -1 {_READS}
    ) GROUP BY 1, 2, 3 ON CONFLICT DO UPDATE SET count = count + excluded.count;

    INSERT INTO open_decisions SELECT seq FROM bus.decisions d WHERE d.seq {_IS_NEW};
    DELETE FROM open_decisions WHERE seq IN (
        SELECT d.seq FROM bus.decision_events e CROSS JOIN bus.decisions d ON d.id = e.decision
        WHERE e.seq {_IS_NEW} AND e.op != 'seen');

    INSERT INTO live_runs SELECT seq FROM bus.runs r WHERE r.seq {_IS_NEW};
    DELETE FROM live_runs WHERE seq IN (
        SELECT r.seq FROM bus.events e CROSS JOIN bus.runs r ON r.id = e.subject
        WHERE e.seq {_IS_NEW} AND +e.kind = 'session.ended');

    INSERT INTO open_effects SELECT seq FROM bus.effects f WHERE f.seq {_IS_NEW};
    DELETE FROM open_effects WHERE seq IN (
        SELECT effect FROM bus.effect_outcomes o WHERE o.seq {_IS_NEW});

    REPLACE INTO open_landings SELECT business, ref FROM bus.landings l WHERE l.seq {_IS_NEW};
    DELETE FROM open_landings WHERE (
        SELECT stage FROM bus.landings l WHERE l.seq <= :until
            AND (l.business, l.ref) = (open_landings.business, open_landings.ref)
        ORDER BY l.seq DESC LIMIT 1) IN ('landed', 'undone', 'returned');

    REPLACE INTO reserved SELECT run, glob, seq FROM bus.reservations v
    WHERE v.seq {_IS_NEW} ORDER BY seq;
    DELETE FROM reserved WHERE (run, glob, seq) IN (
        SELECT run, glob, seq FROM bus.reservations v
        WHERE v.seq {_IS_NEW} AND op = 'released');
"""


def pending_index(bus: Path) -> Derived:
    schema = Path(__file__).with_suffix(".sql").read_text("utf-8")
    return Derived(bus.with_name(FILE), bus, schema, _ADVANCE)


def attach(db: apsw.Connection) -> None:
    """Lets queries on this connection to bus.sqlite read the index, as `pending`."""
    path = Path(db.filename).with_name(FILE)
    database.refuse_aliases(path)
    db.execute("ATTACH ? AS pending", (f"{path.as_uri()}?mode=ro",))


def candidates(index: str, table: str) -> str:
    """A subquery for the `seq` of each row of `table` that may still be open."""
    newer = f"SELECT seq FROM {table} WHERE seq > {INDEXED}"
    return f"SELECT seq FROM pending.{index} UNION ALL {newer}"
