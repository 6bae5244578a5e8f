"""Under systemd, waits out an invalid file. Failing would use up both units' starts for good."""

import logging
import select
import signal
import socket
from contextlib import suppress

from mosaic_broker.config import loading
from mosaic_broker.host.places import Places
from mosaic_broker.host.systemd import Notifier
from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.inert import one_line
from mosaic_schema.operator import Operator
from mosaic_schema.wire import frame

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1


def until_valid(places: Places, passed: dict[str, socket.socket], notifier: Notifier) -> None:
    """Meanwhile the operator is told what is wrong. To a run, the daemon is just away."""
    told, waiting = None, list[socket.socket]()
    while refusal := _problem(places):
        if told != (told := one_line(refusal.message)):
            log.error("%s The daemon starts as soon as that is mended.", told)
            signal.signal(signal.SIGHUP, lambda *_: None)
        notifier.say(f"READY=1\nWATCHDOG=1\nSTATUS={told}")
        for listening in waiting:
            with suppress(OSError), listening.accept()[0] as connection:
                if listening is passed.get(str(places.operator_socket)):
                    error = f"{Operator.interface}.{refusal.name}"
                    parameters = {"message": refusal.message, **refusal.details}
                    connection.sendall(frame({"error": error, "parameters": parameters}))
        waiting = select.select(passed.values(), [], [], _LOOK_SECONDS)[0]
    if told:
        notifier.say("STATUS=")


def _problem(places: Places) -> InvalidConfiguration | None:
    try:
        loading.load(places)
    except InvalidConfiguration as refusal:
        return refusal
    return None
