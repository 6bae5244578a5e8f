"""What a role holds, in words for the first turn of its run."""

from mosaic_broker.rules import cards, docket, post, queue
from mosaic_broker.rules.callers import Holder
from mosaic_broker.rules.cards import Card
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.activity import Holdings
from mosaic_schema.inert import short

_LISTED = 20


def of(tx: Ledger, caller: Holder, prefix: str, branch: str | None) -> Holdings:
    """`prefix` starts the reference of each task of the run's project."""
    business, role = caller.business.id, caller.role
    board = [card for card in cards.board(tx, business, prefix) if card.state != "done"]
    own = [card for card in board if card.assignee == role]
    reviewed = [(c, queue.entry(tx, business, c.ref)) for c in board if c.state == "in-review"]
    to_answer, raised = (
        [
            f"{short(id)}, from {raiser} for {arbiter}: {post.cited(question, 200)}"
            for id, raiser, arbiter, question in docket.glance(
                tx,
                "d.id, raised_by_role, route_to, substr(question, 1, 201)",
                f"business = :business AND {column} = :role",
                business=business,
                role=role,
            )
        ]
        for column in ("route_to", "raised_by_role")
    )
    moves = {
        "Tasks to work on": [_task(c) for c in own if c.state in ("todo", "in-progress")],
        "Reviews to give": [
            f"{_task(card)}, candidate {post.cited(entry.rounds[-1].candidate)}"
            for card, entry in reviewed
            if entry.in_review and not entry.approved and _was_asked(tx, caller, card)
        ],
        "Approved tasks to close": [
            _task(card) for card, e in reviewed if e.approved and role == caller.business.lead
        ],
        "Decisions to answer": to_answer,
    }
    waits = {
        "Your tasks that wait": [_task(c) for c in own if c.state in ("in-review", "blocked")],
        "Your decisions that wait for an answer": raised,
    }
    where = f"on the branch {post.cited(branch)}" if branch else "on no branch"
    lines = [f"Mosaic Bus has started a new run of {role}. Your workspace is {where}."]
    for heading, items in (moves | waits).items():
        rest = [f"and {len(items) - _LISTED} more"] * (len(items) > _LISTED)
        lines += [f"{heading}:", *(f"- {item}" for item in items[:_LISTED] + rest)] if items else []
    if len(lines) == 1:
        lines.append("You hold no task, review or open decision.")
    return Holdings("\n".join(lines), unfinished=any(moves.values()))


def _task(card: Card) -> str:
    return f"{card.ref}, {card.state}: {post.cited(card.title)}"


def _was_asked(tx: Ledger, caller: Holder, card: Card) -> bool:
    """Whether the task's latest request for a review was mailed to this role."""
    return bool(
        tx.value(
            """SELECT 1 FROM messages WHERE task_ref = :ref AND business = :business
                AND to_role = :role AND class = 'REVIEW-REQUEST' AND seq > (
                    SELECT max(seq) FROM task_queue
                    WHERE business = :business AND ref = :ref AND op = 'request')""",
            {"ref": card.ref, "business": caller.business.id, "role": caller.role},
        )
    )
