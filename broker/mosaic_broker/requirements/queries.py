"""The SQL of requirements, and of the tasks that cite them. Names match whatever their case."""

from typing import NamedTuple

from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.requirements import CitingTask, Wording

_SELECT = "SELECT seq, at, ref, op, text, message, source FROM requirements"
_CARDS = """task_cards c WHERE card IS NOT NULL
    AND seq IN (SELECT max(seq) FROM task_cards WHERE business = ?1 GROUP BY ref)"""
_CITED = "card ->> 'requirementRef'"
# The tracker shows a cancelled task as done. The mark counts unless the task was reopened since.
_STATE = """iif(card ->> 'state' = 'done' AND EXISTS (
    SELECT 1 FROM task_marks m WHERE business = ?1 AND ref = c.ref AND op = 'cancelled'
    AND NOT EXISTS (SELECT 1 FROM task_cards
        WHERE business = ?1 AND ref = c.ref AND seq > m.seq AND card ->> 'state' != 'done')
), 'cancelled', card ->> 'state')"""


class Version(NamedTuple):
    seq: int
    at: str
    ref: str
    op: str
    text: str
    #: The mail that brought it to the delivery arbiter.
    message: str | None
    #: The address of the issue that it was copied from.
    source: str | None

    @property
    def dropped(self) -> bool:
        return self.op == "dropped"


def latest(tx: Ledger, business: str, ref: str) -> Version | None:
    query = f"{_SELECT} WHERE business = ? AND ref = ? ORDER BY seq DESC LIMIT 1"
    row = tx.row(query, (business, ref))
    return Version(*row) if row else None


def every(tx: Ledger, business: str) -> list[Version]:
    """The latest version of each, in the order in which they were first given."""
    rows = tx.rows(
        f"{_SELECT} JOIN (SELECT max(seq) AS last, min(seq) AS first FROM requirements "
        "WHERE business = ? GROUP BY ref) ON seq = last ORDER BY first",
        (business,),
    )
    return [Version(*row) for row in rows]


def names(tx: Ledger, business: str) -> list[str]:
    rows = tx.rows("SELECT DISTINCT ref FROM requirements WHERE business = ?", (business,))
    return [name for (name,) in rows]


def businesses_with(tx: Ledger, ref: str) -> list[str]:
    rows = tx.rows("SELECT DISTINCT business FROM requirements WHERE ref = ?", (ref,))
    return [business for (business,) in rows]


def wordings(tx: Ledger, business: str, ref: str, latest: int) -> list[Wording]:
    query = "SELECT at, text FROM requirements WHERE business = ? AND ref = ? AND op != 'dropped'"
    rows = tx.rows(f"{query} ORDER BY seq DESC LIMIT ?", (business, ref, latest))
    return [Wording(*row) for row in reversed(rows)]


def made_by(tx: Ledger, message: str) -> list[str]:
    """The names of the requirements that this mail to the delivery arbiter added or amended."""
    query = "SELECT ref FROM requirements WHERE message = ? AND op != 'dropped' ORDER BY seq"
    return [ref for (ref,) in tx.rows(query, (message,))]


def notices_of(tx: Ledger, business: str, ref: str) -> list[int]:
    """The `seq` of each mail in which the bus itself brought it to the delivery arbiter."""
    rows = tx.rows(
        "SELECT m.seq FROM requirements r CROSS JOIN messages m ON m.id = r.message "
        "WHERE r.business = ? AND ref = ? AND requirement_at IS NOT NULL",
        (business, ref),
    )
    return [seq for (seq,) in rows]


def cited_names(tx: Ledger, business: str) -> list[str]:
    """Those that any task has ever cited."""
    query = f"SELECT DISTINCT {_CITED} FROM task_cards WHERE business = ? AND {_CITED} NOT NULL"
    return [name for (name,) in tx.rows(query, (business,))]


def tasks_by_name(tx: Ledger, business: str) -> dict[str, list[CitingTask]]:
    """The tasks that cite each name, which is in capitals here."""
    rows = tx.rows(
        f"SELECT {_CITED}, ref, card ->> 'title', {_STATE}, card ->> 'assignee' FROM {_CARDS} "
        f"AND {_CITED} NOT NULL ORDER BY length(ref), ref",
        (business,),
    )
    found: dict[str, list[CitingTask]] = {}
    for name, *facts in rows:
        found.setdefault(name.upper(), []).append(CitingTask(*facts))
    return found


def tasks_of(tx: Ledger, business: str, ref: str) -> list[CitingTask]:
    return tasks_by_name(tx, business).get(ref.upper(), [])


def reviewers_of(tx: Ledger, business: str, task: str) -> list[str]:
    """The roles that were asked to review the task's latest candidate."""
    rows = tx.rows(
        """SELECT DISTINCT to_role FROM messages
        WHERE task_ref = ?2 AND business = ?1 AND class = 'REVIEW-REQUEST' AND seq > (
            SELECT max(seq) FROM task_queue
            WHERE business = ?1 AND ref = ?2 AND op IN ('request', 'verdict'))""",
        (business, task),
    )
    return [role for (role,) in rows]
