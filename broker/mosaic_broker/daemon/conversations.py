"""One connection's bytes. Its task rests until a call needs one, and a plain send needs none."""

import select
import socket
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from mosaic_broker.daemon import plain_sends
from mosaic_broker.daemon.dispatch import Dispatcher
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.storage.writer import Job, as_refusal
from mosaic_schema import limits
from mosaic_schema.agent import Agent
from mosaic_schema.errors import FrameTooLarge, MalformedCall, Refusal
from mosaic_schema.framing import Frames
from mosaic_schema.wire import frame

#: A client that leaves a reply unread for this long is disconnected.
SEND_SECONDS = 30
#: Of an oversized frame, this much is read and dropped, so that its sender gets to the refusal.
_DISCARD_SECONDS = 2
_CHUNK = 65536

Step = Callable[[], Awaitable[None]]


class Conversation:
    """`Arrivals` calls `hear` and `answer`. All that has to wait is handed to the task in `run`."""

    def __init__(self, connection: socket.socket, session: Session, dispatcher: Dispatcher) -> None:
        self._connection, self._session, self._dispatcher = connection, session, dispatcher
        self._arrivals = session.broker.arrivals
        self._frames = Frames(limits.FRAME_BYTES)
        self._resting: trio.lowlevel.Task | None = None
        self._muted = self._over = False
        self._heard = 0
        self._takes_sends = dispatcher.interface is Agent

    async def run(self) -> None:
        while not self._over:
            await self._rest()
            self._arrivals.handed_over -= 1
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
            afresh = self._takes_sends and not self._frames
            if afresh and (work := plain_sends.work_for(self._session, data)):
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

    def _hand_over(self, step: Step) -> None:
        assert self._resting
        trio.lowlevel.reschedule(self._resting)
        self._resting, self._step = None, step
        self._arrivals.handed_over += 1

    def _mute(self, muted: bool) -> None:
        if muted != self._muted:
            self._muted = muted
            self._arrivals.mute(self._connection, muted)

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
            with trio.move_on_after(SEND_SECONDS) as patience:
                await trio.lowlevel.wait_writable(self._connection)
            if patience.cancelled_caught:
                raise ConnectionAbortedError("the client does not read")
