"""A thing's life as one table. The rules follow it, and the manual's diagrams are drawn from it."""

from collections.abc import Iterable
from typing import Generic, TypeVar

S = TypeVar("S", bound=str)
E = TypeVar("E", bound=str)


class Lifecycle(Generic[S, E]):
    """For each state, what can happen in it and where that leads. It starts in the first."""

    def __init__(self, table: dict[S, dict[E, S]]) -> None:
        self.table = table

    def allows(self, state: S, event: E) -> bool:
        return event in self.table[state]

    def after(self, state: S, event: E) -> S:
        """For an event that the rule has found to be allowed."""
        return self.table[state][event]

    def replay(self, events: Iterable[E]) -> S:
        """The state that these lead to. One that comes too late to matter is passed over."""
        state = next(iter(self.table))
        for event in events:
            state = self.table[state].get(event, state)
        return state
