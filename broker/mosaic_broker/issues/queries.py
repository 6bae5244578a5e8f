"""The SQL of the issues that the bus follows."""

import json

import msgspec
from msgspec import Struct

from mosaic_broker.storage.ledger import Ledger


class Followed(Struct, frozen=True, rename="camel", omit_defaults=True):
    """An issue that a writer has labelled."""

    #: The forge's address and its id there, which outlasts a new name for the repository.
    key: str
    project: str
    number: int
    url: str
    #: The forge's id of the last labelling by a writer.
    labelling: int
    #: None until a text of it has been taken.
    requirement: str | None = None
    #: Of the last text that was taken, or put to the human.
    digest: str | None = None
    #: Of the last that was taken. The human may have amended the requirement since.
    taken: str | None = None
    #: The last question about it, and the text that this offers. Without one, it offers a drop.
    decision: str | None = None
    offered: str | None = None
    #: It is closed or has lost its label, as far as the bus has seen.
    is_gone: bool = False
    #: The landings that it was told of, and the tasks that it had when the bus closed it.
    told: list[str] = []
    closed_with: list[str] = []


def followed(tx: Ledger, business: str) -> dict[str, Followed]:
    """By their keys."""
    rows = tx.rows(
        "SELECT issue, details FROM issues "
        "WHERE seq IN (SELECT max(seq) FROM issues WHERE business = ? GROUP BY issue) ORDER BY seq",
        (business,),
    )
    return {key: msgspec.json.decode(details, type=Followed) for key, details in rows}


def latest(tx: Ledger, business: str, key: str) -> Followed | None:
    query = "SELECT details FROM issues WHERE business = ? AND issue = ? ORDER BY seq DESC LIMIT 1"
    details = tx.value(query, (business, key))
    return msgspec.json.decode(details, type=Followed) if details else None


def store(tx: Ledger, business: str, issue: Followed) -> None:
    if issue != latest(tx, business, issue.key):
        details = msgspec.json.encode(issue).decode()
        tx.append("issues", business=business, issue=issue.key, details=details)


def last_change_of(tx: Ledger, business: str, tasks: list[str]) -> int:
    query = """SELECT coalesce(max(seq), 0) FROM task_cards
        WHERE business = ? AND ref IN (SELECT value FROM json_each(?))"""
    return int(tx.value(query, (business, json.dumps(tasks))))
