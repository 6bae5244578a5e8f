"""Follows a paged listing to its end."""

from collections.abc import Callable

from mosaic_schema.decisions import Decision, Decisions
from mosaic_schema.mail import Message, Messages
from mosaic_schema.tasks import Task, Tasks


def all_messages(page_after: Callable[[int | None], Messages]) -> list[Message]:
    page = page_after(None)
    found = page.messages
    while page.more:
        page = page_after(found[-1].seq)
        found += page.messages
    return found


def all_decisions(page_after: Callable[[int | None], Decisions]) -> list[Decision]:
    """Gated ones first, then oldest first."""
    page = page_after(None)
    found = page.decisions
    while page.more:
        page = page_after(found[-1].seq)
        found += page.decisions
    return sorted(found, key=lambda decision: (decision.class_ != "gated", decision.seq))


def all_tasks(page_from: Callable[[int | None], Tasks]) -> list[Task]:
    page = page_from(None)
    found = page.tasks
    while page.next:
        page = page_from(page.next)
        found += page.tasks
    return found
