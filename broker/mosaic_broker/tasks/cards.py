"""A task as its tracker has it, and a change to one. The bus keeps each version that it sees."""

import hashlib
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from mosaic_schema.decisions import Allowed
from mosaic_schema.errors import StaleTask
from mosaic_schema.tasks import State, Verdict

#: A tracker's states. It shows a cancelled task as done, and the bus keeps the difference.
CardState = Literal["todo", "in-progress", "in-review", "blocked", "done"]


class Card(Struct, rename="camel"):
    ref: str
    title: str
    description: str = ""
    #: None only on a card that a person made in the tracker.
    requirement_ref: str | None = None
    #: A role instance, or `human` for any person.
    assignee: str | None = None
    state: CardState = "todo"
    priority: int = 0
    #: UTC to the second, as 2026-01-02T03:04:05Z.
    due: str | None = None
    #: Sorted, and each once.
    labels: list[str] = field(default_factory=list)
    url: str | None = None

    @property
    def updated(self) -> str:
        """A fingerprint of the fields. Vikunja's own time stamp misses some changes."""
        values = [getattr(self, name) for name in FIELDS]
        return hashlib.sha256(msgspec.msgpack.encode(values)).hexdigest()[:16]

    def expect(self, updated: str | None, state: State | None = None) -> None:
        """`state` is the task's, where the caller knows more of it than the card does."""
        state = state or self.state
        if updated is not None and updated != self.updated:
            raise StaleTask(
                f"{self.ref} has changed since you read it. It is now {state}, assigned to "
                f"{self.assignee or 'nobody'}, and its `updated` is {self.updated}. "
                "Read it again, and retry if your change still makes sense.",
                task=msgspec.to_builtins(self) | {"state": state, "updated": self.updated},
            )

    def differences(self, other: "Card") -> list[str]:
        return [name for name in FIELDS if getattr(self, name) != getattr(other, name)]


#: Those that can change.
FIELDS = tuple(name for name in Card.__struct_fields__ if name not in ("ref", "url"))


class Patch(Struct, omit_defaults=True):
    """None leaves a field as it is. An empty `due` clears it."""

    title: str | None = None
    description: str | None = None
    requirement_ref: str | None = None
    priority: int | None = None
    due: str | None = None
    labels: list[str] | None = None

    def given(self) -> dict[str, Any]:
        """The fields to set, as a card holds them."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields | {"due": None} if self.due == "" else fields


class Offer(Struct):
    """What a candidate in a repository is made of."""

    #: Its own commits, each with its fingerprint, and the roles that have pushed them.
    commits: dict[str, str | None]
    pushers: list[str]


class Change(Struct, omit_defaults=True):
    """What is to be done to a task. With no `ref` on its card, the task is to be created."""

    card: Card
    patch: Patch | None = None
    assignee: str | None = None
    state: CardState | None = None
    comment: str | None = None
    candidate: str | None = None
    verdict: Verdict | None = None
    reviewers: list[str] = field(default_factory=list)
    note: str | None = None
    overridden: bool = False
    #: It brings the tracker back in line with the queue, so the queue stays as it is.
    restores: bool = False
    allowed: list[Allowed] = field(default_factory=list)
    branch: str | None = None
    nothing_to_merge: bool = False
    #: The tasks that it is to wait for, in place of those that it did.
    after: list[str] | None = None
    cancels: bool = False
    offer: Offer | None = None
    #: The bus starts the task for a turn, whose agent has yet to read the assignment.
    for_turn: bool = False

    def touched(self) -> set[str]:
        moved = {name for name in ("assignee", "state") if getattr(self, name)}
        return moved.union(self.patch.given() if self.patch else ())


class Intent(NamedTuple):
    seq: int
    id: str
    project: str
    role: str
    run: str | None
    change: Change
