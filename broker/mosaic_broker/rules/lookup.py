"""Settles what the start of an id means, and cuts listings into pages."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from mosaic_schema import limits
from mosaic_schema.errors import AmbiguousId, NotFound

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
