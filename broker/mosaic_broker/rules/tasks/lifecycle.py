"""A task's life. The tracker shows each stage as its state, and `approved` as in review."""

from typing import Literal

from mosaic_broker.rules.lifecycles import Lifecycle
from mosaic_broker.rules.tasks import queue
from mosaic_broker.rules.tasks.cards import Card
from mosaic_schema.errors import WrongTaskState
from mosaic_schema.tasks import State

Stage = Literal["todo", "in-progress", "blocked", "in-review", "approved", "done"]
Event = Literal[
    "start", "block", "reassign", "request review", "approve", "ask for changes", "close",
    "close unreviewed", "land", "return", "cancel", "reopen",
]  # fmt: skip

#: Going back to work withdraws a candidate. Who may close without a review is for the rule to say.
_WHILE_OPEN: dict[Event, Stage] = {
    "start": "in-progress",
    "block": "blocked",
    "reassign": "todo",
    "request review": "in-review",
    "close unreviewed": "done",
    "cancel": "done",
}
TASK = Lifecycle[Stage, Event](
    {
        "todo": _WHILE_OPEN,
        "in-progress": _WHILE_OPEN,
        "blocked": _WHILE_OPEN,
        "in-review": _WHILE_OPEN | {"approve": "approved", "ask for changes": "in-progress"},
        "approved": _WHILE_OPEN | {"close": "done", "land": "done", "return": "in-progress"},
        "done": {"reopen": "todo"},
    }
)


def stage_of(card: Card, queued: queue.Entry) -> Stage:
    """The queue has the last word on a review."""
    if card.state == "done" or not queued.in_review:
        return "in-progress" if card.state == "in-review" else card.state
    return "approved" if queued.approved else "in-review"


def state_after(stage: Stage, event: Event) -> State:
    reached = TASK.after(stage, event)
    return "in-review" if reached == "approved" else reached


def require_open(card: Card) -> None:
    if card.state == "done":
        raise WrongTaskState(f"{card.ref} is done. For more work, reopen it or create a new task.")
