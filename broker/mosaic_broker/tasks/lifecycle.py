"""A task's life. The tracker shows `approved` as in review, and `cancelled` as done."""

from typing import Literal

from mosaic_broker.server.lifecycles import Lifecycle
from mosaic_broker.tasks import queue
from mosaic_broker.tasks.cards import CardState
from mosaic_schema.tasks import State

Stage = Literal["todo", "in-progress", "blocked", "in-review", "approved", "done", "cancelled"]
Event = Literal[
    "start", "block", "unblock", "reassign", "request review", "approve", "ask for changes",
    "close", "close unreviewed", "land", "return", "cancel", "reopen",
]  # fmt: skip

#: Going back to work withdraws a candidate. Who may close without a review is for the rule to say.
_WHILE_OPEN: dict[Event, Stage] = {
    "start": "in-progress",
    "block": "blocked",
    "reassign": "todo",
    "request review": "in-review",
    "close unreviewed": "done",
    "cancel": "cancelled",
}
TASK = Lifecycle[Stage, Event](
    {
        "todo": _WHILE_OPEN,
        "in-progress": _WHILE_OPEN,
        "blocked": _WHILE_OPEN | {"unblock": "todo"},
        "in-review": _WHILE_OPEN | {"approve": "approved", "ask for changes": "in-progress"},
        "approved": _WHILE_OPEN | {"close": "done", "land": "done", "return": "in-progress"},
        "done": {"reopen": "todo"},
        "cancelled": {"reopen": "todo"},
    }
)


def stage_of(state: State, queued: queue.Entry) -> Stage:
    """The queue has the last word on a review."""
    if state in ("done", "cancelled") or not queued.in_review:
        return "in-progress" if state == "in-review" else state
    return "approved" if queued.approved else "in-review"


def state_after(stage: Stage, event: Event) -> CardState:
    reached = TASK.after(stage, event)
    if reached == "cancelled":
        return "done"
    return "in-review" if reached == "approved" else reached
