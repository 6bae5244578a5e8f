"""Runs a blocking call on the daemon without holding up the view."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from textual.events import Callback
from textual.message_pump import MessagePump

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_schema.errors import Refusal

T = TypeVar("T")


def explain(error: Exception) -> str:
    if isinstance(error, Refusal):
        return f"{error.name}: {error.message}"
    return str(error) if isinstance(error, OSError) else f"A defect, please report it: {error!r}"


def in_background(
    owner: MessagePump,
    places: Places,
    call: Callable[[LocalBus], T],
    done: Callable[[T], None],
    refused: Callable[[str], None],
) -> None:
    """Either `done` or `refused` then runs in the view's thread, unless `owner` has closed."""

    def run() -> None:
        try:
            with LocalBus(places) as bus:
                outcome = partial(done, call(bus))
        except Exception as error:
            outcome = partial(refused, explain(error))
        owner.post_message(Callback(outcome))

    # Not one of Textual's workers, which the app waits for as it quits.
    threading.Thread(target=run, daemon=True).start()
