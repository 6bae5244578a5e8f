"""One connection from the run, as HTTP/1.1."""

import json
import select
from collections.abc import AsyncIterator, Iterable
from http import HTTPStatus

import h11
import trio

from mosaic_broker.launcher.proxy.policies import Refused
from mosaic_schema.inert import one_line

Headers = list[tuple[bytes, bytes]]

CHUNK_BYTES = 64 * 1024
#: How long a client may take over a request's head, and how long it may pause after that.
_HEAD_SECONDS, _PAUSE_SECONDS = 30, 300
_HOP_BY_HOP = (
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"expect", b"host", b"proxy-authorization", b"proxy-connection"),
)


class Client:
    def __init__(self, stream: trio.SocketStream) -> None:
        self.stream = stream
        self._http = h11.Connection(h11.SERVER, CHUNK_BYTES)
        #: Of the present request's body.
        self.received = 0
        self._method = b""

    async def next_request(self) -> h11.Request | None:
        """None if this connection can have no other."""
        if self._http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE:
            return None
        self.received = 0
        self._method = b""
        with trio.fail_after(_HEAD_SECONDS):
            request = await self._next_event()
        if not isinstance(request, h11.Request):
            return None
        self._method = request.method
        names = dict(request.headers)
        if b"transfer-encoding" in names and b"content-length" in names:
            raise Refused(400, "The request gives its length in two ways. Use one.")
        return request

    def has_left(self) -> bool:
        """Whether it has closed its end, even if some of what it sent is still unread."""
        poller = select.poll()
        poller.register(self.stream.socket, select.POLLRDHUP)
        return bool(poller.poll(0))

    async def body(self) -> AsyncIterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while self._http.their_state is h11.SEND_BODY:
            with trio.fail_after(_PAUSE_SECONDS):
                event = await self._next_event()
            if isinstance(event, h11.Data):
                self.received += len(event.data)
                yield bytes(event.data)

    async def begin(self, status: int, headers: Headers, reason: bytes = b"") -> None:
        await self._send(h11.Response(status_code=status, headers=headers, reason=reason))

    async def write(self, data: bytes) -> None:
        if data and self._method != b"HEAD":
            await self._send(h11.Data(data))

    async def end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def become_tunnel(self) -> bytes:
        """Returns what the client has sent ahead."""
        await self._skip_body()
        await self.begin(200, [], b"Connection established")
        return self._http.trailing_data[0]

    async def refuse(self, refusal: Refused) -> None:
        """Some tools show only the status line, some only the body, and an SDK reads the JSON."""
        if self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return  # The reply has begun, and ends short.
        words = one_line(refusal.message, 900)
        error = {"type": refusal.kind, "code": refusal.kind, "message": words}
        body = json.dumps({"type": "error", "error": error}).encode() + b"\n"
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        headers += [(b"connection", b"close")]
        if refusal.status < HTTPStatus.BAD_GATEWAY:
            headers.append((b"x-should-retry", b"false"))
        if not self._http.they_are_waiting_for_100_continue:
            await self._skip_body()  # Closing on unread data would reset the connection.
        await self.begin(refusal.status, headers, words.encode("ascii", "replace"))
        await self.write(body)
        await self.end()

    async def _skip_body(self) -> None:
        async for _ in self.body():
            pass

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(bytes(await self.stream.receive_some(CHUNK_BYTES)))
        except h11.RemoteProtocolError as error:
            raise Refused(error.error_status_hint, "This is no valid HTTP/1.1 request.") from None
        return event

    async def _send(self, event: h11.Event) -> None:
        with trio.fail_after(_PAUSE_SECONDS):
            await self.stream.send_all(self._http.send(event) or b"")


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *others: bytes) -> Headers:
    """Without the headers that concern one connection, and without `others`."""
    return [(name, value) for name, value in headers if name.lower() not in _HOP_BY_HOP + others]
