"""The SQL that reads the record as a whole: the timeline, one thing's story, and measures."""

from typing import Any

import msgspec

from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.server.queries import starting_with
from mosaic_broker.storage import migrations
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ADOPTED, ReportStore
from mosaic_broker.storage.store import Store
from mosaic_schema.measures import Spread
from mosaic_schema.reports import Filed
from mosaic_schema.timeline import Event

_SELECT = "SELECT seq, at, business, kind, actor_role, actor_run, subject, body FROM"
_WHOLE = {
    "message.sent": "SELECT json_object('body', body) FROM messages WHERE seq = ?",
    "decision.raised": "SELECT json_object('question', question, 'options', json(options), "
    "'recommendation', recommendation) FROM decisions WHERE seq = ?",
    "decision.resolved": "SELECT json_object('note', note) FROM decision_events WHERE seq = ?",
    **dict.fromkeys(
        ("requirement.added", "requirement.amended"),
        "SELECT json_object('text', text) FROM requirements WHERE seq = ? - 1",
    ),
}
_REPORTS = """(
    SELECT sequence AS seq, timestamp AS at, nullif(substr(who, 1, slash - 1), '') AS business,
        'report.' || kind AS kind, substr(who, slash + 1) AS actor_role,
        event_json ->> '$.provenance.sessionId' AS actor_run, event_id AS subject,
        json_object('source', source, 'destination', destination,
            'severity', event_json ->> '$.message.severity',
            'impact', event_json ->> '$.message.impact', 'excerpt', substr(subject, 1, 200)) AS body
    FROM (SELECT *, event_json ->> '$.authority.id' AS who,
        instr(event_json ->> '$.authority.id', '/') AS slash FROM regulatory_events))
"""
FILTERS = {
    "business": "business = :business",
    "role": "(actor_role = :role OR body ->> 'toRole' = :role)",
    "run": "substr(actor_run, 1, length(:run)) = :run",
    "subject": "substr(subject, 1, length(:subject)) = :subject",
    "since": "at >= :since",
    "until": "at < :until",
    "kinds": "EXISTS (SELECT 1 FROM json_each(:kinds) "
    "WHERE kind = value OR kind GLOB value || '.*')",
}

#: For each kind, the rows that belong to the one called `:id`, besides the events about it.
_ROWS = {
    "message": """
        SELECT seq FROM messages WHERE id = :id
        UNION SELECT seq + 1 FROM messages WHERE id = :id
        UNION SELECT d.seq FROM messages m CROSS JOIN deliveries d ON d.message = m.seq
            WHERE m.id = :id AND op != 'routed'""",
    "decision": """
        SELECT seq FROM decisions WHERE id = :id
        UNION SELECT seq FROM decision_events WHERE decision = :id
        UNION SELECT seq FROM standing_approvals WHERE decision = :id
        UNION SELECT seq FROM approval_uses WHERE decision = :id
        UNION SELECT seq FROM role_claims WHERE decision = :id""",
    "run": "SELECT seq FROM role_claims WHERE holder_run = :id",
    "requirement": "SELECT seq FROM decisions WHERE requirement_ref = :id",
    "task": """
        SELECT d.seq FROM messages m CROSS JOIN decisions d ON d.id = m.decision
            WHERE m.task_ref = :id
        UNION SELECT e.seq FROM messages m CROSS JOIN decision_events e ON e.decision = m.decision
            WHERE m.task_ref = :id""",
}

_SCOPE = "{0}.at >= :since AND ifnull({0}.business = :business, 1)"
_EVENTS = f"FROM events e WHERE {_SCOPE.format('e')} AND kind ="
_RESOLVED = f"""
    FROM decisions d CROSS JOIN decision_events c ON c.decision = d.id AND c.op = 'resolved'
    WHERE {_SCOPE.format("d")} AND raised_by_role != 'human'
"""
_BY = """iif(c."by" = 'human', 'human', iif(class = 'within-role', 'role', 'arbiter'))"""
_SECONDS = "round((julianday({}) - julianday({})) * 86400, 3)"
_ANSWER = f"SELECT {_SECONDS.format('c.at', 'd.at')} AS n {_RESOLVED} AND {_BY} ="
_DELIVERY = f"""
    SELECT {_SECONDS.format("min(d.at)", "m.at")} AS n
    FROM deliveries d CROSS JOIN messages m ON m.seq = d.message
    WHERE d.op != 'routed' AND d.op = 'delivered' AND to_role != 'human' AND {_SCOPE.format("m")}
    GROUP BY d.message
"""
_SERIES = {
    "human answers": f"{_ANSWER} 'human'",
    "arbiter answers": f"{_ANSWER} 'arbiter'",
    "deliveries": _DELIVERY,
    "rounds": f"SELECT count(*) AS n {_EVENTS} 'review.requested' GROUP BY business, subject",
}


def between(store: Store, low: int, high: int, filters: dict[str, Any]) -> list[Event]:
    """The events after row `low`, up to `high`, that pass those `FILTERS` that are given."""
    view = _timeline() if isinstance(store, Ledger) else _REPORTS
    where = "".join(f" AND {FILTERS[key]}" for key, value in filters.items() if value)
    query = f"{_SELECT} {view} WHERE seq > :low AND seq <= :high{where} ORDER BY seq"
    return [_event(store, row) for row in store.rows(query, filters | {"low": low, "high": high})]


def whole_texts(tx: Ledger, event: Event) -> dict[str, Any]:
    """What stands in the event only as an excerpt."""
    query = _WHOLE.get(event.kind)
    return msgspec.json.decode(tx.value(query, (event.seq,)), type=dict) if query else {}


def events_about(tx: Ledger, kind: str, id: str, latest: int) -> list[Event]:
    query = (
        f"{_ROWS[kind]} UNION SELECT seq FROM events WHERE subject = :id ORDER BY 1 DESC LIMIT :n"
    )
    seqs = reversed(tx.rows(query, {"id": id, "n": latest}))
    one = f"{_SELECT} {_timeline()} WHERE seq = ?"
    return [_event(tx, row) for seq in seqs for row in tx.rows(one, seq)]


def kinds_named(tx: Ledger, reports: ReportStore, prefix: str) -> dict[str, str]:
    """A few ids that start like this, each with the kind of thing that has it."""
    sources = (
        ("message", tx, "SELECT id FROM messages WHERE 1"),
        ("decision", tx, "SELECT id FROM decisions WHERE 1"),
        ("run", tx, "SELECT id FROM runs WHERE 1"),
        ("report", reports, "SELECT * FROM (SELECT event_id AS id FROM regulatory_events) WHERE 1"),
    )
    return {
        id: kind for kind, store, query in sources for (id,) in starting_with(store, query, prefix)
    }


def tasks_named(tx: Ledger, name: str, business: str | None) -> list[tuple[str, str]]:
    """The business and reference of each task with this reference or number."""
    return tx.rows(
        "SELECT DISTINCT business, ref FROM task_cards WHERE ifnull(business = ?2, 1) "
        "AND (ref = ?1 OR substr(ref, -length(?1) - 1) = '/' || ?1)",
        (name, business),
    )


def report(reports: ReportStore, id: str) -> Filed:
    sequence = reports.value("SELECT sequence FROM regulatory_events WHERE event_id = ?", (id,))
    return next(reports.replay(sequence - 1))


def last_digest(tx: Ledger) -> str | None:
    query = "SELECT max(seq) FROM events WHERE kind = 'config.loaded'"
    digest: str | None = tx.value(f"SELECT body ->> 'digest' FROM events WHERE seq = ({query})")
    return digest


def last_rights(tx: Ledger) -> dict[str, list[str]]:
    found = tx.value(
        "SELECT body ->> 'rights' FROM events WHERE seq = (SELECT max(seq) FROM events "
        "WHERE kind = 'config.loaded' AND json_type(body, '$.rights') NOT NULL)"
    )
    return msgspec.json.decode(found or "{}", type=dict[str, list[str]])


def adopted_reports(tx: Ledger) -> set[int]:
    rows = tx.rows("SELECT body ->> 'sequence' FROM events WHERE kind = ?", (ADOPTED,))
    return {sequence for (sequence,) in rows}


# For measures, `scope` has a `business` or None, and a time `since`.


def human_input(tx: Ledger, scope: dict[str, Any]) -> list[tuple[str, str, int]]:
    """By local day and kind."""
    query = f"SELECT date(at, 'localtime'), body ->> 'kind', count(*) {_EVENTS} 'human.input'"
    return tx.rows(f"{query} GROUP BY 1, 2", scope)


def settled_by(tx: Ledger, scope: dict[str, Any]) -> dict[str, int]:
    return dict(tx.rows(f"SELECT {_BY}, count(*) {_RESOLVED} GROUP BY 1", scope))


def refusals_by_layer(tx: Ledger, scope: dict[str, Any]) -> dict[str, int]:
    query = f"SELECT body ->> 'layer', sum(body ->> 'count') {_EVENTS} 'action.refused' GROUP BY 1"
    return dict(tx.rows(query, scope))


def spread(tx: Ledger, series: str, scope: dict[str, Any]) -> Spread:
    """By nearest rank, so each figure is one that occurred."""
    return Spread(
        *tx.row(
            "SELECT count(*), min(n) FILTER (WHERE share >= 0.5), "
            "min(n) FILTER (WHERE share >= 0.9), max(n) "
            f"FROM (SELECT n, cume_dist() OVER (ORDER BY n) AS share FROM ({_SERIES[series]}))",
            scope,
        )
    )


def _timeline() -> str:
    return f"({migrations.BUS.views['timeline']})"


def _event(store: Store, row: Any) -> Event:
    body = {key: value for key, value in msgspec.json.decode(row[-1]).items() if value is not None}
    seq, at, business, kind, role, run, subject, _ = row
    if not isinstance(store, Ledger):
        return Event("reports", seq, at, business, kind, role, run, subject, body)
    if kind in ("decision.raised", "decision.resolved"):
        body["kind"] = decision_queries.kind_of(store, subject)
    if kind == "decision.resolved" and body.get("choice") and not body.get("action"):
        body["choiceText"] = decision_queries.text_of_option(store, subject, body["choice"])
    return Event("bus", seq, at, business, kind, role, run, subject, body)
