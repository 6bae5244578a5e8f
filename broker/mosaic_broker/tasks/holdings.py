"""What a role holds, in words for the first turn of its run."""

from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.mail import delivery
from mosaic_broker.server.callers import Holder
from mosaic_broker.spending import caps
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import dependencies, queries, queue
from mosaic_broker.tasks.cards import Card
from mosaic_schema.activity import Holdings
from mosaic_schema.inert import short

_LISTED = 20


def of(tx: Ledger, caller: Holder, prefix: str, branch: str | None) -> Holdings:
    """`prefix` starts the reference of each task of the run's project."""
    business, role = caller.business.id, caller.role
    board = [card for card in queries.board(tx, business, prefix) if card.state != "done"]
    own = [card for card in board if card.assignee == role]
    held = {
        card.ref
        for card in own
        if dependencies.waiting_for(tx, business, card.ref) and card.state == "todo"
    }
    reviewed = [(c, queue.entry(tx, business, c.ref)) for c in board if c.state == "in-review"]
    to_answer, raised = list[str](), list[str]()
    for d in decision_queries.unclosed_for(tx, caller, 0):
        question = delivery.cited(d.question, 200)
        line = f"{short(d.id)}, from {d.raised_by_role} for {d.route_to}: {question}"
        (to_answer if d.route_to == role else raised).append(line)
    moves = {
        "Tasks to work on": [
            _task(c) for c in own if c.state in ("todo", "in-progress") and c.ref not in held
        ],
        "Reviews to give": [
            f"{_task(card)}, candidate {delivery.cited(entry.rounds[-1].candidate)}"
            for card, entry in reviewed
            if entry.in_review
            and not entry.approved
            and queries.was_asked_to_review(tx, caller, card.ref)
        ],
        "Decisions to answer": to_answer,
    }
    resting = {
        "Your tasks that wait": [
            _task(c) for c in own if c.state in ("in-review", "blocked") or c.ref in held
        ],
        "Your decisions that wait for an answer": raised,
    }
    where = f"on the branch {delivery.cited(branch)}" if branch else "on no branch"
    lines = [f"Mosaic Bus has started a new run of {role}. Your workspace is {where}."]
    for heading, items in (moves | resting).items():
        if items:
            lines += [f"{heading}:", *(f"- {item}" for item in items[:_LISTED])]
        if len(items) > _LISTED:
            lines.append(f"- and {len(items) - _LISTED} more")
    if len(lines) == 1:
        lines.append("You hold no task, review or open decision.")
    unfinished = any(moves.values()) and not caps.reached(tx, business, caller.seat)
    return Holdings("\n".join(lines), unfinished)


def _task(card: Card) -> str:
    return f"{card.ref}, {card.state}: {delivery.cited(card.title)}"
