"""The full-text index. It holds words and row numbers only, and is filled off the send path.

`own_mail`, `in_bus` and `in_reports` each give rows of (kind, id, at, role, text), newest first.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apsw

from mosaic_broker.storage import database
from mosaic_broker.storage.derived import Derived
from mosaic_broker.storage.reports import ReportStore
from mosaic_schema import limits
from mosaic_schema.errors import ListTooLong

FILE = "search.sqlite"
_SCHEMA = """
    CREATE TABLE progress (seq INTEGER NOT NULL, hash BLOB);
    INSERT INTO progress VALUES (0, NULL);
    CREATE VIRTUAL TABLE bus_words USING fts5(text, content = '', columnsize = 0);
    CREATE VIRTUAL TABLE report_words USING fts5(text, content = '');
"""
_NEW = "WHERE seq > :after AND seq <= :until"
_ADVANCE = f"""
    INSERT INTO bus_words (rowid, text)
    SELECT seq, body FROM bus.messages {_NEW}
    UNION ALL SELECT seq, question FROM bus.decisions {_NEW}
    UNION ALL SELECT seq, body FROM bus.task_comments {_NEW}
    UNION ALL SELECT seq, ref || ' ' || text FROM bus.requirements {_NEW} AND op != 'dropped'
    UNION ALL SELECT seq, (card ->> 'title') || ' ' || (card ->> 'description')
        FROM bus.task_cards {_NEW} AND card IS NOT NULL
    ORDER BY 1
"""
_OWN_MAIL = """
    SELECT 'message', id, at, from_role, body
    FROM bus_words w CROSS JOIN bus.messages ON seq = w.rowid
    WHERE bus_words MATCH :words AND business = :business AND :role IN (from_role, to_role)
    ORDER BY w.rowid DESC
"""
_ANYTHING = """
    SELECT 'message', id, at, from_role, body FROM bus.messages WHERE seq = :seq
    UNION ALL SELECT 'decision', id, at, raised_by_role, question
        FROM bus.decisions WHERE seq = :seq
    UNION ALL SELECT 'requirement', ref, at, 'human', text FROM bus.requirements WHERE seq = :seq
    UNION ALL SELECT 'task', ref, at, role, body FROM bus.task_comments WHERE seq = :seq
    UNION ALL SELECT 'task', ref, at, NULL, (card ->> 'title') || ' ' || (card ->> 'description')
        FROM bus.task_cards WHERE seq = :seq
"""
_REPORT_TEXT = """(
    SELECT group_concat(atom, ' ') FROM json_tree(event_json, '$.message') WHERE type = 'text'
    AND key NOT IN ('id', 'timestamp', 'kind', 'source', 'channel', 'destination', 'class'))"""


def search_index(bus: Path) -> Derived:
    return Derived(bus.with_name(FILE), bus, _SCHEMA, _ADVANCE)


def expression(words: str) -> str:
    """Each word as a quoted phrase, so that none is read as FTS5's own syntax."""
    terms = re.findall(r'"([^"]+)"|([^\s"]+)', words.replace("\0", " "))
    distinct = dict.fromkeys(
        f'"{word}"*' if word.endswith("*") else f'"{phrase or word}"' for phrase, word in terms
    )
    if len(distinct) > limits.SEARCH_TERMS:
        raise ListTooLong(f"A search may have {limits.SEARCH_TERMS} words. Keep the rarest.")
    return " ".join(distinct) or '""'


def connect(bus: Path) -> apsw.Connection:
    """For one search, so that none waits for another."""
    db = database.connect(bus.with_name(FILE), writable=False)
    db.execute("ATTACH ? AS bus", (f"{bus.as_uri()}?mode=ro",))
    return db


def take_in_reports(index: Derived, reports: ReportStore) -> None:
    with index.lock, index.db:
        indexed = index.db.execute("SELECT ifnull(max(id), 0) FROM report_words_docsize").get
        if indexed > reports.head.seq:  # The store was replaced.
            index.db.execute("INSERT INTO report_words (report_words) VALUES ('delete-all')")
            indexed = 0
        fresh = f"SELECT sequence, {_REPORT_TEXT} FROM regulatory_events WHERE sequence > ?"
        insert = "INSERT INTO report_words (rowid, text) VALUES (?, ?)"
        index.db.executemany(insert, reports.scan(fresh, (indexed,)))


def own_mail(db: apsw.Connection, words: str, business: str, role: str) -> Iterator[Any]:
    bindings = {"words": expression(words), "business": business, "role": role}
    yield from db.execute(_OWN_MAIL, bindings)


def in_bus(db: apsw.Connection, words: str) -> Iterator[Any]:
    query = "SELECT rowid FROM bus_words WHERE bus_words MATCH ? ORDER BY rowid DESC"
    for (seq,) in db.execute(query, (expression(words),)):
        yield from db.execute(_ANYTHING, {"seq": seq}).fetchall()


def in_reports(db: apsw.Connection, reports: ReportStore, words: str) -> Iterator[Any]:
    query = "SELECT rowid FROM report_words WHERE report_words MATCH ? ORDER BY rowid DESC"
    for (sequence,) in db.execute(query, (expression(words),)):
        yield from reports.rows(
            f"SELECT 'report', event_id, timestamp, event_json ->> '$.authority.id', "
            f"{_REPORT_TEXT} FROM regulatory_events WHERE sequence = ?",
            (sequence,),
        )
