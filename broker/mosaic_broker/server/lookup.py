"""What listings share: an id given by its start, a page of a reply, a time given as text."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from mosaic_broker.storage.store import timestamp
from mosaic_schema import limits
from mosaic_schema.errors import AmbiguousId, InvalidParameter, NotFound

T = TypeVar("T")


def only(ids: list[str], prefix: str, what: str, listing: str) -> str:
    """The one id that was found. `listing` says where the caller can see valid ones."""
    if not ids:
        raise NotFound(f"No {what} that is yours to see has the id {prefix!r}. Look in {listing}.")
    if len(ids) > 1:
        raise AmbiguousId(f"{prefix!r} starts several ids, such as {', '.join(ids)}. Give more.")
    return ids[0]


def page(items: Iterable[T], limit: int | None = None) -> tuple[list[T], bool]:
    """As many items as fit in one reply, and whether any were left."""
    taken: list[T] = []
    size = 0
    for item in items:
        if len(taken) == (limit or limits.LIST_ITEMS) or size > limits.PAGE_BYTES:
            return taken, True
        taken.append(item)
        size += len(msgspec.msgpack.encode(item))
    return taken, False


def moment(text: str | None, parameter: str) -> str | None:
    """A time as the stores write it, since they compare times as text. With no zone, it is UTC."""
    if text is None:
        return None
    try:
        given = datetime.fromisoformat(text)
        return timestamp(given.replace(tzinfo=given.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        message = f"`{parameter}` is not a time. Give one such as 2026-12-24T18:00:00Z."
        raise InvalidParameter(message, parameter=parameter) from None
