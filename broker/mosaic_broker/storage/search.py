"""The full-text index. It holds words and row numbers only, and is filled off the send path.

`own_mail`, `in_bus` and `in_reports` each give rows of (kind, id, at, role, text), newest first.

English words are indexed by their stems. In a script that puts no space between words, each
character is indexed by itself, and a word is found as a phrase of them.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import apsw

from mosaic_broker.storage import database
from mosaic_broker.storage.derived import Derived
from mosaic_broker.storage.reports import ReportStore
from mosaic_schema import limits
from mosaic_schema.errors import ListTooLong

FILE = "search.sqlite"
#: Thai, Lao, Burmese and Khmer, then kana, Chinese characters and Korean, whose words take endings.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff"
    "\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af]"
)
#: The most letters that stemming takes off the end of a word.
_LONGEST_ENDING = 10
_TOKENS = "tokenize = 'porter unicode61 remove_diacritics 2'"
_SCHEMA = f"""
    CREATE TABLE progress (seq INTEGER NOT NULL, hash BLOB);
    INSERT INTO progress VALUES (0, NULL);
    CREATE VIRTUAL TABLE bus_words USING fts5(text, content = '', columnsize = 0, {_TOKENS});
    CREATE VIRTUAL TABLE report_words USING fts5(text, content = '', {_TOKENS});
"""
_NEW = "WHERE seq > :after AND seq <= :until"
_ADVANCE = f"""
    INSERT INTO bus_words (rowid, text)
    SELECT seq, spaced(body) FROM bus.messages {_NEW}
    UNION ALL SELECT seq, spaced(question) FROM bus.decisions {_NEW}
    UNION ALL SELECT seq, spaced(body) FROM bus.task_comments {_NEW}
    UNION ALL SELECT seq, spaced(ref || ' ' || text)
        FROM bus.requirements {_NEW} AND op != 'dropped'
    UNION ALL SELECT seq, spaced((card ->> 'title') || ' ' || (card ->> 'description'))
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
    return Derived(bus.with_name(FILE), bus, _SCHEMA, _ADVANCE, spaced)


def spaced(text: str | None) -> str | None:
    """As it is indexed. Wide and narrow forms of a character become the usual one."""
    if text is None or text.isascii():
        return text
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))


def expression(words: str) -> str:
    """Each word as a quoted phrase, so that none is read as FTS5's own syntax."""
    distinct = dict.fromkeys(
        _starting(word) if word.endswith("*") else _phrase(phrase or word)
        for phrase, word in _terms(words)
        if any(map(str.isalnum, phrase or word))
    )
    if len(distinct) > limits.SEARCH_TERMS:
        raise ListTooLong(f"A search may have {limits.SEARCH_TERMS} words. Keep the rarest.")
    return " AND ".join(distinct) or '""'


def _terms(words: str) -> list[tuple[str, str]]:
    """Each is a phrase in quotation marks, or else a word."""
    return re.findall(r'"([^"]+)"|([^\s"]+)', words.replace("\0", " "))


def _phrase(text: str) -> str:
    return '"{}"'.format((spaced(text) or "").replace('"', " "))


def _starting(word: str) -> str:
    """A prefix may be longer than the stem that is indexed, as `generat` is than `gener`. So the
    shorter stems are looked up too, and `_has_prefixes` drops what only they have found."""
    prefix = word.rstrip("*")
    stems = []
    if re.search(r"[A-Za-z]$", prefix):
        for length in range(max(len(prefix) - _LONGEST_ENDING, 2), len(prefix)):
            stems += [prefix[:length], prefix[:length] + "e"]
    return "({})".format(" OR ".join([f"{_phrase(prefix)}*", *map(_phrase, stems)]))


def _has_prefixes(text: str | None, words: str) -> bool:
    prefixes = [word for _, word in _terms(words) if re.search(r"[A-Za-z]\*+$", word)]
    folded = _folded(text or "") if prefixes else ""
    return all(_folded(prefix) in folded for prefix in prefixes)


def _folded(text: str) -> str:
    """Its words in lower case and without accents, each after one space."""
    letters = unicodedata.normalize("NFD", spaced(text) or "").lower()
    bare = re.sub("[\u0300-\u036f]", "", letters)
    return "".join(f" {word}" for word in re.findall(r"[^\W_]+", bare))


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
        insert = "INSERT INTO report_words (rowid, text) VALUES (?, spaced(?))"
        index.db.executemany(insert, reports.scan(fresh, (indexed,)))


def own_mail(db: apsw.Connection, words: str, business: str, role: str) -> Iterator[Any]:
    bindings = {"words": expression(words), "business": business, "role": role}
    yield from _checked(db.execute(_OWN_MAIL, bindings), words)


def in_bus(db: apsw.Connection, words: str) -> Iterator[Any]:
    query = "SELECT rowid FROM bus_words WHERE bus_words MATCH ? ORDER BY rowid DESC"
    for (seq,) in db.execute(query, (expression(words),)):
        yield from _checked(db.execute(_ANYTHING, {"seq": seq}).fetchall(), words)


def in_reports(db: apsw.Connection, reports: ReportStore, words: str) -> Iterator[Any]:
    query = "SELECT rowid FROM report_words WHERE report_words MATCH ? ORDER BY rowid DESC"
    for (sequence,) in db.execute(query, (expression(words),)):
        rows = reports.rows(
            f"SELECT 'report', event_id, timestamp, event_json ->> '$.authority.id', "
            f"{_REPORT_TEXT} FROM regulatory_events WHERE sequence = ?",
            (sequence,),
        )
        yield from _checked(rows, words)


def _checked(rows: Iterable[Any], words: str) -> Iterator[Any]:
    """A requirement's name is indexed with its text."""
    for row in rows:
        kind, id, *_, text = row
        if _has_prefixes(f"{id} {text}" if kind == "requirement" else text, words):
            yield row
