"""The blocking client, and the functions that follow its paged listings to their end."""

import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

from mosaic_client.exchange import RECONNECT_SECONDS, Exchange
from mosaic_client.relay import agent_socket
from mosaic_schema import limits
from mosaic_schema.agent import Agent
from mosaic_schema.decisions import Decision, Decisions
from mosaic_schema.framing import Frames
from mosaic_schema.mail import Message, Messages
from mosaic_schema.methods import Blocking, Method, R
from mosaic_schema.requirements import Requirement, Requirements
from mosaic_schema.tasks import Task, Tasks
from mosaic_schema.wire import Request


class Link(Blocking):
    """One connection, opened on first use and again after a daemon restart. Not for two threads.

    Every failure is a `Refusal`. The owner closes the link, or uses it in a `with` block.
    """

    def __init__(self, path: str | None = None, *, patience: float = RECONNECT_SECONDS) -> None:
        self.path = path or agent_socket()
        self.patience = patience
        #: How long the daemon may take over a call, if not as long as the method allows.
        self.reply_seconds: float | None = None
        self._socket: socket.socket | None = None
        self._frames = Frames(limits.REPLY_BYTES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None
        self._frames = Frames(limits.REPLY_BYTES)

    def call(self, method: Method[..., R], request: Request) -> R:
        return self._complete(Exchange(method, request, self.path, self.patience))

    def _complete(self, exchange: Exchange[R]) -> R:
        while True:
            sent = False
            try:
                connection = self._connection()
                connection.settimeout(self.reply_seconds or exchange.timeout)
                with suppress(ConnectionError):  # A daemon that turns us away has said why.
                    connection.sendall(exchange.frame(), socket.MSG_NOSIGNAL)
                    sent = True
                data = self._receive(connection)
            except OSError as error:
                self.close()
                time.sleep(exchange.failed(error, sent=sent))
            except BaseException:
                self.close()  # Or the next call would read this one's reply.
                raise
            else:
                return exchange.reply(data)

    def stream(self, method: Method[..., R], request: Request) -> Iterator[R]:
        """Yields replies until the last, or until the daemon goes away."""
        try:
            exchange = Exchange(method, request, self.path, self.patience)
            yield self._complete(exchange)
            assert self._socket is not None
            self._socket.settimeout(None)
            while exchange.continues:
                yield exchange.reply(self._receive(self._socket))
        except OSError:
            return
        finally:
            self.close()

    def upgraded(self) -> socket.socket:
        """After a call that upgrades the connection: the connection, which the caller now owns."""
        connection, self._socket = self._socket, None
        assert connection is not None
        connection.settimeout(None)
        connection.sendall(b"\n", socket.MSG_NOSIGNAL)
        return connection

    def stays_connected(self, seconds: float) -> bool:
        """Waits that long, unless the idle connection is lost sooner."""
        return self._socket is not None and not hung_up(self._socket, seconds)

    def _connection(self) -> socket.socket:
        if self._socket is not None and hung_up(self._socket):
            self.close()
        if self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(self.reply_seconds)
            self._socket.connect(self.path)
        return self._socket

    def _receive(self, connection: socket.socket) -> bytes:
        while (data := self._frames.pop()) is None:
            if not (received := connection.recv(65536)):
                raise ConnectionResetError("the connection was closed")
            self._frames.feed(received)
        return data


def hung_up(connection: socket.socket, seconds: float = 0) -> bool:
    """Whether an idle connection is dead. Knowing before a call keeps its outcome certain."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


class Client(Agent, Link):
    """The agent interface as plain calls: `Client().send("pm", "Done.")`."""


def pages(read: Callable[[int | None], R], cursor: Callable[[R], int | None]) -> Iterator[R]:
    """Every page of a listing. `cursor` gives what `read` needs for the next, if there is one."""
    page = read(None)
    yield page
    while onward := cursor(page):
        page = read(onward)
        yield page


def all_messages(page_after: Callable[[int | None], Messages]) -> list[Message]:
    found = pages(page_after, lambda page: page.messages[-1].seq if page.more else None)
    return [message for page in found for message in page.messages]


def all_decisions(page_after: Callable[[int | None], Decisions]) -> list[Decision]:
    """Gated ones first, then oldest first."""
    found = pages(page_after, lambda page: page.decisions[-1].seq if page.more else None)
    decisions = [decision for page in found for decision in page.decisions]
    return sorted(decisions, key=lambda decision: (decision.class_ != "gated", decision.seq))


def all_requirements(page_from: Callable[[int | None], Requirements]) -> list[Requirement]:
    return [each for page in pages(page_from, lambda page: page.next) for each in page.requirements]


def all_tasks(page_from: Callable[[int | None], Tasks]) -> list[Task]:
    return [task for page in pages(page_from, lambda page: page.next) for task in page.tasks]
