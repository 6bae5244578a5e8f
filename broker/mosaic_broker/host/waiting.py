"""Waits for whichever of several things happens first."""

import math

import trio


async def first_of(*events: trio.Event, seconds: float | None = None) -> None:
    async def wait(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    with trio.move_on_after(math.inf if seconds is None else max(seconds, 0)):
        async with trio.open_nursery() as nursery:
            for event in events:
                nursery.start_soon(wait, event)
