"""The SQL of what has been pushed through the bus."""

import json
from typing import NamedTuple

from mosaic_broker.storage.ledger import Ledger


class Pushed(NamedTuple):
    role: str
    #: The task that the role was working on, if that was just one.
    task: str | None


def first_pushes(tx: Ledger, business: str, commits: list[str]) -> dict[str, Pushed]:
    """For each of the commits that a run has brought to the remote."""
    rows = tx.rows(
        "SELECT commit_id, role, ref FROM commits WHERE commit_id IN "
        "(SELECT value FROM json_each(?)) AND op = 'pushed' AND business = ? ORDER BY seq DESC",
        (json.dumps(commits), business),
    )
    return {commit: Pushed(role, task) for commit, role, task in rows}


def moves_of(tx: Ledger, business: str, project: str, ref: str) -> list[tuple[str, str, str]]:
    """The role, the old commit and the new one of each push to the ref, the latest first."""
    return tx.rows(
        "SELECT actor_role, body ->> 'old', body ->> 'new' FROM events "
        "WHERE kind IN ('git.pushed', 'git.tidied') AND business = ? AND body ->> 'project' = ? "
        "AND body ->> 'ref' = ? ORDER BY seq DESC",
        (business, project, ref),
    )
