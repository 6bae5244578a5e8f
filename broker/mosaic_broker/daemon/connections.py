"""Accepts connections, and counts them. One connection's failure ends that one alone."""

import logging
import socket
from contextlib import closing

import trio

from mosaic_broker.daemon.broker import Broker
from mosaic_broker.daemon.conversations import Conversation
from mosaic_broker.daemon.dispatch import Dispatcher
from mosaic_broker.daemon.sessions import Session
from mosaic_schema import limits
from mosaic_schema.errors import TooManyConnections

log = logging.getLogger(__name__)


class Listener:
    """Serves one listening socket until it is cancelled."""

    def __init__(self, broker: Broker, listening: socket.socket, dispatcher: Dispatcher) -> None:
        self._broker, self._listening, self._dispatcher = broker, listening, dispatcher
        self._strangers = 0

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await trio.lowlevel.wait_readable(self._listening)
                try:
                    connection, _ = self._listening.accept()
                except BlockingIOError:
                    continue
                except OSError as error:
                    log.error("cannot accept a connection: %s", error)
                    await trio.sleep(0.1)
                else:
                    nursery.start_soon(self._serve, connection)

    async def _serve(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        with connection, closing(Session(self._broker, connection)) as session:
            conversation = Conversation(connection, session, self._dispatcher)
            crowded = self._count(session, +1) > limits.CONNECTIONS_PER_RUN
            try:
                with self._broker.arrivals.listening(connection, conversation):
                    await (conversation.end_with(_too_many()) if crowded else conversation.run())
                    if session.successor:
                        await session.successor(connection)
            except OSError:
                pass  # The client has gone.
            except Exception:
                log.exception("a connection failed")
            finally:
                self._count(session, -1)

    def _count(self, session: Session, change: int) -> int:
        if session.is_supervisor:
            return 0
        if session.run:
            session.run.connections += change
            return session.run.connections
        if not session.is_operator:  # The orphans of every run share one allowance.
            self._strangers += change
            return self._strangers
        return 0


def _too_many() -> TooManyConnections:
    return TooManyConnections(
        f"A run may have {limits.CONNECTIONS_PER_RUN} connections. Close some."
    )
