"""The whole story of one message, decision, run, task or report."""

from collections.abc import Iterable

import msgspec

from mosaic_broker.rules import cards, docket, holders, lookup, mail, post, queue, timeline
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_schema.finding import Show, Story
from mosaic_schema.mail import Message, ReadThread
from mosaic_schema.timeline import ReadLog

_EVENTS = 500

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
    "task": """
        SELECT d.seq FROM messages m CROSS JOIN decisions d ON d.id = m.decision
            WHERE m.task_ref = :id
        UNION SELECT e.seq FROM messages m CROSS JOIN decision_events e ON e.decision = m.decision
            WHERE m.task_ref = :id""",
}


def tell(tx: Ledger, reports: ReportStore, request: Show) -> Story:
    if tasks := _tasks_called(tx, request):
        lookup.only([f"{ref} of {business}" for business, ref in tasks], request.id, "task", "")
        return _task(tx, *tasks[0])
    sources = (
        ("message", tx, "SELECT id FROM messages WHERE 1"),
        ("decision", tx, "SELECT id FROM decisions WHERE 1"),
        ("run", tx, "SELECT id FROM runs WHERE 1"),
        ("report", reports, "SELECT * FROM (SELECT event_id AS id FROM regulatory_events) WHERE 1"),
    )
    kinds = {
        id: kind
        for kind, store, query in sources
        for (id,) in lookup.starting_with(store, query, request.id)
    }
    id = lookup.only(list(kinds), request.id, "message, decision, run, task or report", "the log")
    story = Story(kinds[id], id, [], [])
    if story.kind == "report":
        sequence = reports.value("SELECT sequence FROM regulatory_events WHERE event_id = ?", (id,))
        story.report = next(reports.replay(sequence - 1))
    elif story.kind == "run":
        run = holders.run_record(tx, id)
        story.run = msgspec.to_builtins(run, order="sorted")
        done = timeline.read(tx, reports, ReadLog(after=run.seq, run=id, last=_EVENTS)).events
        about = timeline.at(tx, _rows(tx, "SELECT seq FROM role_claims WHERE holder_run = :id", id))
        both = {(event.at, event.store, event.seq): event for event in (*done, *about)}
        story.events = [both[key] for key in sorted(both)]
    else:
        story.events = timeline.at(tx, _rows(tx, _ROWS[story.kind], id))
        if story.kind == "message":
            story.message = mail.find(tx, None, id)
            story.mail = mail.thread(tx, None, ReadThread(id)).messages
        else:
            story.decision, story.mail = docket.get(tx, id), _mail(tx, "decision", id)
    return story


def _tasks_called(tx: Ledger, request: Show) -> list[tuple[str, str]]:
    """A short number is taken for a task before it is taken for the start of an id."""
    name = request.id.strip().removeprefix("#")
    if "/" not in name and not (name.isdigit() and len(name) < 8):
        return []
    return tx.rows(
        "SELECT DISTINCT business, ref FROM task_cards WHERE ifnull(business = ?2, 1) "
        "AND (ref = ?1 OR substr(ref, -length(?1) - 1) = '/' || ?1)",
        (name, request.business),
    )


def _task(tx: Ledger, business: str, ref: str) -> Story:
    events = [e for e in timeline.at(tx, _rows(tx, _ROWS["task"], ref)) if e.business == business]
    letters = [message for message in _mail(tx, "task_ref", ref) if message.business == business]
    story = Story("task", ref, events, letters)
    if card := cards.latest(tx, business, ref):
        story.task = queue.view(tx, business, card)
        story.task.comments = lookup.page(cards.comments(tx, business, ref))[0]
    return story


def _rows(tx: Ledger, own: str, id: str) -> Iterable[int]:
    query = (
        f"{own} UNION SELECT seq FROM events WHERE subject = :id ORDER BY 1 DESC LIMIT {_EVENTS}"
    )
    return (seq for (seq,) in tx.rows(query, {"id": id}))


def _mail(tx: Ledger, column: str, id: str) -> list[Message]:
    rows = tx.scan(f"{post.MESSAGE} WHERE {column} = ? ORDER BY seq", (id,))
    return lookup.page(Message(*row) for row in rows)[0]
