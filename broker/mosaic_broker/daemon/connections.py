"""Accepts connections and moves their bytes. One connection's failure ends that one alone."""

import logging
import select
import socket
from contextlib import closing, suppress

import trio

from mosaic_broker.daemon.broker import Broker
from mosaic_broker.daemon.dispatch import Dispatcher
from mosaic_broker.daemon.sessions import Session
from mosaic_schema import limits
from mosaic_schema.errors import FrameTooLarge, MalformedCall, Refusal, TooManyConnections
from mosaic_schema.framing import Frames

log = logging.getLogger(__name__)

#: A client that leaves a reply unread for this long is disconnected.
SEND_SECONDS = 30
#: Of an oversized frame, this much is read and dropped, so that its sender gets to the refusal.
_DISCARD_SECONDS = 2


class Listener:
    """Serves one listening socket until it is cancelled."""

    def __init__(self, broker: Broker, listening: socket.socket, dispatcher: Dispatcher) -> None:
        self._broker, self._listening, self._dispatcher = broker, listening, dispatcher
        # With no events asked for, epoll reports only a hang-up: not pipelined calls, nor a
        # client that has shut down its sending half and still waits for the reply.
        self._hang_ups = select.epoll()
        self._sessions: dict[int, Session] = {}
        self._strangers = 0

    async def run(self) -> None:
        with self._hang_ups:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch_hang_ups)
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

    async def _watch_hang_ups(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._hang_ups.fileno())
            for descriptor, _ in self._hang_ups.poll(0):
                self._sessions[descriptor].hang_up()

    async def _serve(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        with connection, closing(Session(self._broker, connection)) as session, suppress(OSError):
            self._hang_ups.register(connection, select.EPOLLONESHOT)
            self._broker.arrivals.register(connection, select.EPOLLIN)
            self._sessions[connection.fileno()] = session
            conversation = _Conversation(connection, session, self._dispatcher)
            try:
                if self._count(session, +1) > limits.CONNECTIONS_PER_RUN:
                    await conversation.end_with(
                        TooManyConnections(
                            f"A run may have {limits.CONNECTIONS_PER_RUN} connections. Close some."
                        )
                    )
                else:
                    await conversation.run()
                if session.successor:
                    self._broker.arrivals.modify(connection, 0)  # No request will come.
                    await session.successor(connection)
            except OSError:
                pass  # The client has gone.
            except Exception:
                log.exception("a connection failed")
            finally:
                self._count(session, -1)
                self._hang_ups.unregister(connection)
                self._broker.arrivals.unregister(connection)
                del self._sessions[connection.fileno()]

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


class _Conversation:
    def __init__(self, connection: socket.socket, session: Session, dispatcher: Dispatcher) -> None:
        self._connection, self._session, self._dispatcher = connection, session, dispatcher

    async def run(self) -> None:
        frames = Frames(limits.FRAME_BYTES)
        try:
            while data := await self._receive():
                frames.feed(data)
                while (frame := frames.pop()) is not None:
                    await self._dispatcher.serve(self._session, frame, self._send)
                    if self._session.successor:
                        await self._receive(1)  # The client has read the reply, and no further.
                        return
                    if frames:  # A long pipeline must not keep others waiting.
                        await trio.lowlevel.checkpoint()
        except FrameTooLarge as refusal:
            await self.end_with(refusal)
            with trio.move_on_after(_DISCARD_SECONDS):
                while await self._receive():
                    pass
        else:
            if frames:
                await self.end_with(MalformedCall("The last frame has no NUL. End each with one."))

    async def end_with(self, refusal: Refusal) -> None:
        await self._send(await self._dispatcher.refuse(self._session, refusal))
        self._connection.shutdown(socket.SHUT_WR)

    async def _receive(self, size: int = 65536) -> bytes:
        await trio.lowlevel.wait_readable(self._connection)
        return self._connection.recv(size)

    async def _send(self, data: bytes) -> None:
        rest = memoryview(data)
        while True:
            try:
                rest = rest[self._connection.send(rest) :]
                if not rest:
                    return
            except BlockingIOError:
                pass
            with trio.move_on_after(SEND_SECONDS) as patience:
                await trio.lowlevel.wait_writable(self._connection)
            if patience.cancelled_caught:
                raise ConnectionAbortedError("the client does not read")
