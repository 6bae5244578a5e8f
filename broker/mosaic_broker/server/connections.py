"""The listening sockets, and the bytes of each connection to them.

A `Listener` accepts connections and starts a task for each, whose failure ends that one alone. The
task sleeps in `Conversation.run` while the `Poller` watches its socket. A small send is committed
and answered by the poller itself, and the task is woken only for a call that has to wait.
"""

import errno
import logging
import os
import select
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import trio

from mosaic_broker.host.places import private_folder
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.dispatch import Dispatcher
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.writer import Job, as_refusal
from mosaic_schema import limits
from mosaic_schema.agent import Agent
from mosaic_schema.errors import (
    FrameTooLarge,
    MalformedCall,
    Refusal,
    StoreRefused,
    TooManyConnections,
)
from mosaic_schema.framing import Frames
from mosaic_schema.wire import frame

log = logging.getLogger(__name__)

#: A client that leaves a reply unread for this long is disconnected.
SEND_SECONDS = 30
#: Of an oversized frame, this much is read and dropped, so that its sender gets to the refusal.
_DISCARD_SECONDS = 2
_CHUNK = 65536

_Work = Callable[[], Awaitable[None]]

_FIRST_INHERITED = 3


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
                with self._broker.poller.listening(connection, conversation):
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


class Conversation:
    """`Poller` calls `hear` and `answer`. All that has to wait is handed to the task in `run`."""

    def __init__(self, connection: socket.socket, session: Session, dispatcher: Dispatcher) -> None:
        self._connection, self._session, self._dispatcher = connection, session, dispatcher
        self._poller = session.broker.poller
        self._frames = Frames(limits.FRAME_BYTES)
        self._resting: trio.lowlevel.Task | None = None
        self._muted = self._over = False
        self._heard = 0

    async def run(self) -> None:
        while not self._over:
            await self._rest()
            self._poller.handed_over -= 1
            await self._step()

    def hear(self, events: int) -> Job | None:
        if not self._resting:  # Replies come in order, so the next call stays unread.
            if events & (select.EPOLLHUP | select.EPOLLERR):
                self._session.hang_up()
            self._mute(True)
            return None
        try:
            data = self._connection.recv(_CHUNK)
        except OSError:
            data = b""
        self._heard = len(data)
        try:
            fast_path = self._dispatcher.fast_path
            if fast_path and not self._frames and (work := fast_path(self._session, data)):
                return Job(work)
        except Exception as error:
            self._hand_over(partial(self._refuse_send, as_refusal(error)))
        else:
            self._hand_over(partial(self._serve, data) if data else self._finish)
        return None

    def answer(self, job: Job) -> None:
        if job.error:
            return self._hand_over(partial(self._refuse_send, job.error))
        reply = frame({"parameters": job.result})
        self._session.end_call(self._heard + len(reply))
        try:
            sent = self._connection.send(reply)
        except OSError:  # The task meets it again, and then waits or ends.
            sent = 0
        if sent < len(reply):
            self._hand_over(partial(self._send, reply[sent:]))
        return None

    async def end_with(self, refusal: Refusal) -> None:
        self._over = True
        await self._send(await self._dispatcher.refuse(self._session, refusal))
        self._connection.shutdown(socket.SHUT_WR)

    async def _rest(self) -> None:
        def abort(_: object) -> trio.lowlevel.Abort:
            self._resting = None
            return trio.lowlevel.Abort.SUCCEEDED

        self._mute(False)
        self._resting = trio.lowlevel.current_task()
        await trio.lowlevel.wait_task_rescheduled(abort)

    def _hand_over(self, step: _Work) -> None:
        assert self._resting
        trio.lowlevel.reschedule(self._resting)
        self._resting, self._step = None, step
        self._poller.handed_over += 1

    def _mute(self, muted: bool) -> None:
        if muted != self._muted:
            self._muted = muted
            self._poller.mute(self._connection, muted)

    async def _serve(self, data: bytes) -> None:
        self._frames.feed(data)
        try:
            while (call := self._frames.pop()) is not None:
                await self._dispatcher.serve(self._session, call, self._send)
                if self._session.successor:
                    self._over = True
                    await self._receive(1)  # The client has read the reply, and no further.
                    return
                if self._frames:  # A long pipeline must not keep others waiting.
                    await trio.lowlevel.checkpoint()
        except FrameTooLarge as refusal:
            await self.end_with(refusal)
            with trio.move_on_after(_DISCARD_SECONDS):
                while await self._receive(_CHUNK):
                    pass

    async def _refuse_send(self, refusal: Refusal) -> None:
        self._session.end_call(self._heard)
        await self._send(await self._dispatcher.refuse(self._session, refusal, Agent.send))

    async def _finish(self) -> None:
        self._over = True
        if self._frames:
            await self.end_with(MalformedCall("The last frame has no NUL. End each with one."))

    async def _receive(self, size: int) -> bytes:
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
            with trio.move_on_after(SEND_SECONDS) as timeout:
                await trio.lowlevel.wait_writable(self._connection)
            if timeout.cancelled_caught:
                raise ConnectionAbortedError("the client does not read")


def inherited_sockets() -> dict[str, socket.socket]:
    """The sockets that systemd passed, by path. Children see neither them nor the variables."""
    given = {name: os.environ.pop(f"LISTEN_{name}", "") for name in ("PID", "FDS", "FDNAMES")}
    if given["PID"] != str(os.getpid()):
        return {}
    found = [socket.socket(fileno=_FIRST_INHERITED + n) for n in range(int(given["FDS"]))]
    for listening in found:
        listening.set_inheritable(False)
    return {str(listening.getsockname()): listening for listening in found}


@contextmanager
def listening_at(path: Path, passed: dict[str, socket.socket]) -> Iterator[socket.socket]:
    """The caller holds the runtime folder's lock, so no other daemon listens at `path`."""
    # The folder is never removed: confined runs have it mounted, and find a new socket in it.
    private_folder(path.parent).chmod(0o700)
    ours = str(path) not in passed
    with socket.socket(socket.AF_UNIX) if ours else passed[str(path)] as listening:
        if ours:
            _refuse_if_held(path)
            path.unlink(missing_ok=True)
            listening.bind(str(path))
            listening.listen(socket.SOMAXCONN)
        path.chmod(0o600)
        listening.setblocking(False)
        try:
            yield listening
        finally:
            if ours:
                path.unlink(missing_ok=True)


def _refuse_if_held(path: Path) -> None:
    """Replacing a socket that systemd holds would leave the service deaf."""
    # A datagram socket tells a live socket from a stale one without starting the service.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(str(path)) == errno.EPROTOTYPE:
            raise StoreRefused(
                f"Another process, probably systemd, listens on {path}. Use the service, "
                "or run `systemctl --user stop mosaic-bus.socket` first."
            )
