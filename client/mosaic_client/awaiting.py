"""The client for trio."""

import errno
import socket
from contextlib import suppress
from typing import Self

import trio

from mosaic_client.blocking import hung_up
from mosaic_client.exchange import RECONNECT_SECONDS, Exchange
from mosaic_client.relay import agent_socket
from mosaic_schema import limits
from mosaic_schema.agent import Agent
from mosaic_schema.framing import Frames
from mosaic_schema.methods import Awaiting, Method, R
from mosaic_schema.wire import Request


class AsyncLink(Awaiting):
    """Connections that tasks may share: each call in flight has its own, so a wait blocks nobody.

    Every failure is a `Refusal`. Cancelling a call closes its connection, which ends a wait in
    the daemon. The owner closes the link, or uses it in an `async with` block.
    """

    def __init__(self, path: str | None = None, *, patience: float = RECONNECT_SECONDS) -> None:
        self.path = path or agent_socket()
        self.patience = patience
        self._idle: list[socket.socket] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def call(self, method: Method[..., R], request: Request, call_id: str | None = None) -> R:
        exchange = Exchange(method, request, self.path, self.patience, call_id)
        while True:
            sent = False
            try:
                with self._connection() as connection, trio.move_on_after(exchange.timeout):
                    with suppress(ConnectionError):  # A daemon that turns us away has said why.
                        await _send(connection, exchange.frame())
                        sent = True
                    data = await _receive(connection)
                    self._idle.append(connection.dup())
                    return exchange.reply(data)
                raise TimeoutError(errno.ETIMEDOUT, "it did not answer")
            except OSError as error:
                await trio.sleep(exchange.failed(error, sent=sent))

    def _connection(self) -> socket.socket:
        while self._idle:
            connection = self._idle.pop()
            if not hung_up(connection):
                return connection
            connection.close()
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            connection.connect(self.path)  # On a Unix socket this succeeds or fails at once.
        except OSError:
            connection.close()
            raise
        return connection


async def _send(connection: socket.socket, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        await trio.lowlevel.wait_writable(connection)
        rest = rest[connection.send(rest, socket.MSG_NOSIGNAL) :]


async def _receive(connection: socket.socket) -> bytes:
    frames = Frames(limits.REPLY_BYTES)
    while (data := frames.pop()) is None:
        await trio.lowlevel.wait_readable(connection)
        if not (received := connection.recv(65536)):
            raise ConnectionResetError("the connection was closed")
        frames.feed(received)
    return data


class AsyncClient(Agent, AsyncLink):
    """The agent interface as coroutines: `await AsyncClient().send("pm", "Done.")`."""
