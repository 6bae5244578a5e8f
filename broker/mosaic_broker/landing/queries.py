"""The SQL of landings, and of the commits that tasks have offered."""

import json
from typing import Any, NamedTuple

from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import INDEXED

_STEP = (
    "SELECT business, project, ref, round, candidate, stage, branch, decision, note, change, "
    "details FROM landings"
)
_LISTED = "IN (SELECT value FROM json_each(?2))"


class Offer(NamedTuple):
    """A commit that was part of a task's candidate."""

    commit: str
    fingerprint: str | None
    ref: str
    candidate: str


def latest(tx: Ledger, business: str, ref: str) -> Any:
    query = f"{_STEP} WHERE business = ? AND ref = ? ORDER BY seq DESC LIMIT 1"
    return tx.row(query, (business, ref))


def unfinished(tx: Ledger) -> list[Any]:
    newest = f"""SELECT (SELECT max(seq) FROM landings WHERE business = l.business AND ref = l.ref)
        FROM (SELECT business, ref FROM pending.open_landings
            UNION ALL SELECT business, ref FROM landings NOT INDEXED WHERE seq > {INDEXED}) l"""
    over = "stage IN ('landed', 'undone', 'returned')"
    return tx.rows(f"{_STEP} WHERE seq IN ({newest}) AND NOT {over} ORDER BY seq")


def returned_with_pulls(tx: Ledger, business: str, project: str) -> list[Any]:
    is_open = "stage = 'returned' AND details ->> '$.pull.isOpen'"
    newest = f"""SELECT (SELECT max(seq) FROM landings WHERE business = ?1 AND ref = l.ref)
        FROM landings l WHERE business = ?1 AND project = ?2 AND {is_open}"""
    return tx.rows(f"{_STEP} WHERE seq IN ({newest}) AND {is_open}", (business, project))


def landed_since(tx: Ledger, business: str, since: str) -> list[Any]:
    newest = """SELECT (SELECT max(seq) FROM landings WHERE business = ?1 AND ref = subject)
        FROM events WHERE kind = 'landing.landed' AND at >= ?2 AND business = ?1
        ORDER BY at DESC LIMIT 200"""
    return tx.rows(f"{_STEP} WHERE seq IN ({newest}) AND stage = 'landed'", (business, since))


def last_of_round(tx: Ledger, business: str, ref: str, round: int) -> Any:
    query = f"{_STEP} WHERE business = ? AND ref = ? AND round = ? ORDER BY seq DESC LIMIT 1"
    return tx.row(query, (business, ref, round))


def arrival(tx: Ledger, business: str, ref: str, candidate: str) -> Any:
    """The row at which this candidate landed or, if it has been since, was undone."""
    where = "business = ? AND ref = ? AND candidate = ? AND stage IN ('landed', 'undone')"
    return tx.row(f"{_STEP} WHERE {where} ORDER BY seq DESC LIMIT 1", (business, ref, candidate))


def offers(tx: Ledger, business: str, commits: list[str], prints: list[str]) -> list[Offer]:
    """Of these commits, and of others with these fingerprints. Before format 9, only the last
    commit of a candidate was stored."""
    columns = "commit_id, fingerprint, ref, candidate FROM commits WHERE business = ?1"
    rows = tx.rows(
        f"""SELECT {columns} AND op = 'offered' AND commit_id {_LISTED}
        UNION SELECT {columns} AND fingerprint IN (SELECT value FROM json_each(?3))
        UNION SELECT candidate, NULL, ref, candidate FROM task_queue
            WHERE business = ?1 AND op = 'request' AND nothing_to_merge IS NULL
                AND candidate {_LISTED}""",
        (business, json.dumps(commits), json.dumps(prints)),
    )
    return [Offer(*row) for row in rows]


def offered(tx: Ledger, business: str, ref: str, candidate: str) -> set[str]:
    query = "SELECT commit_id FROM commits WHERE business = ? AND ref = ? AND candidate = ?"
    return {commit for (commit,) in tx.rows(query, (business, ref, candidate))}


def failing_commit(tx: Ledger, business: str, project: str) -> Any:
    """Where the branch was found to fail by itself, unless it has passed or moved since."""
    return tx.value(
        "SELECT iif(kind = 'branch.failed', body ->> 'commit', NULL) FROM events "
        "WHERE subject = ? AND business = ? "
        "AND kind IN ('branch.failed', 'branch.passed', 'branch.moved') ORDER BY seq DESC LIMIT 1",
        (project, business),
    )


def landed_branches(tx: Ledger, business: str, tips: list[str]) -> list[tuple[str, str, str]]:
    """Each of these commits that has landed, with its task and a branch that the task named."""
    return tx.rows(
        f"""SELECT DISTINCT commit_id, c.ref, q.branch FROM commits c
        CROSS JOIN task_queue q ON (q.business, q.ref) = (c.business, c.ref)
        WHERE c.business = ?1 AND c.op = 'offered' AND commit_id {_LISTED} AND q.branch NOT NULL
            AND EXISTS (SELECT 1 FROM landings WHERE business = ?1 AND ref = c.ref
                AND candidate = c.candidate AND stage = 'landed')
        UNION SELECT candidate, ref, branch FROM task_queue q
        WHERE business = ?1 AND op = 'request' AND candidate {_LISTED} AND branch NOT NULL
            AND EXISTS (SELECT 1 FROM landings WHERE business = ?1 AND ref = q.ref
                AND candidate = q.candidate AND stage = 'landed')""",
        (business, json.dumps(tips)),
    )


def still_needed(tx: Ledger, business: str, commits: list[str]) -> set[str]:
    """Of these commits, the candidates of tasks that have not landed since, and the changes that
    are not on the branch as they were tested."""
    rows = tx.rows(
        f"""SELECT candidate FROM task_queue q
        WHERE business = ?1 AND op = 'request' AND candidate {_LISTED}
            AND NOT EXISTS (SELECT 1 FROM landings
                WHERE business = ?1 AND ref = q.ref AND round >= q.round AND stage = 'landed')
        UNION SELECT change ->> 'commit' FROM landings
        WHERE business = ?1 AND stage = 'landed'
            AND details ->> 'arrived' != change ->> 'commit'""",
        (business, json.dumps(commits)),
    )
    return {commit for (commit,) in rows}


def pushers(tx: Ledger, business: str, ref: str, candidate: str) -> set[str]:
    rows = tx.rows(
        """SELECT p.role FROM commits o CROSS JOIN commits p ON p.commit_id = o.commit_id
        WHERE o.business = ?1 AND o.ref = ?2 AND o.candidate = ?3
            AND p.business = ?1 AND p.op = 'pushed'""",
        (business, ref, candidate),
    )
    return {role for (role,) in rows}


def amended_since_verdict(tx: Ledger, business: str, ref: str, requirement: str | None) -> Any:
    """The requirement's name, if so."""
    return tx.value(
        """SELECT ref FROM requirements WHERE business = ?1 AND ref = ?3 AND op = 'amended'
            AND seq > (SELECT max(seq) FROM task_queue
                WHERE business = ?1 AND ref = ?2 AND op = 'verdict')""",
        (business, ref, requirement),
    )
