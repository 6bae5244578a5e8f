"""Stores the effects that an older format's daemon left undone, in the upgrade's transaction.

A step of SQL cannot, because each new row has a hash. Like a step, this never changes once it is
released, so it spells the effects out and shares no code with the rules.
"""

import json
from typing import Any, Protocol

_LIVE = "NOT EXISTS (SELECT 1 FROM events WHERE subject = runs.id AND kind = 'session.ended')"
_REVOKED = "EXISTS (SELECT 1 FROM role_claims WHERE holder_run = runs.id AND op = 'revoke')"
_UNSETTLED = """SELECT business, project, seq, change FROM task_intents i WHERE NOT EXISTS (
    SELECT 1 FROM task_outcomes o
    WHERE (o.business, o.project, o.intent) = (i.business, i.project, i.seq)) ORDER BY seq"""


class Rows(Protocol):
    def rows(self, sql: str) -> list[Any]: ...

    def append(self, table: str, **fields: str | float | None) -> int: ...


def schedule(tx: Rows, format: int) -> None:
    """`format` is the one that the store had."""
    if format == 1:  # It had no effects.
        for business, project, intent, text in tx.rows(_UNSETTLED):
            change = json.loads(text)
            details = {"business": business, "project": project, "intent": intent}
            details["task"] = f"task {json.dumps(change['card']['title'], ensure_ascii=False)}"
            rights = change.get("allowed", ())
            details["approvals"] = [each["decision"] for each in rights if each.get("decision")]
            _add(tx, business, f"tasks {business}/{project}", "ChangeTask", details)
    if format <= 6:  # A run could reach the remote itself, and nothing would now hold its pushes.
        doomed = f"SELECT business, id FROM runs WHERE (brokered IS NULL OR {_REVOKED}) AND {_LIVE}"
        for business, run in tx.rows(f"{doomed} ORDER BY seq"):
            _add(tx, business, f"run {run}", "Stop", {"run": run})


def _add(tx: Rows, business: str, lane: str, kind: str, details: dict[str, Any]) -> None:
    tx.append("effects", business=business, lane=lane, kind=kind, details=json.dumps(details))
