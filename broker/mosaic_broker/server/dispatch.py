"""From a frame to its reply: finds the method, admits the caller, decodes, runs the handler."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from types import AsyncGeneratorType
from typing import Any

from mosaic_broker.server.features import Handlers
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import as_refusal
from mosaic_schema import __version__, errors, idl
from mosaic_schema.agent import Agent
from mosaic_schema.decoding import decode_call, decode_request
from mosaic_schema.methods import Interface, Method
from mosaic_schema.service import Describe, Description, Info, Service
from mosaic_schema.wire import Call, Nothing, Reply, frame

#: Is given the bytes of a call. If it knows them, it returns the work for the next commit.
FastPath = Callable[[Session, bytes], Callable[[Ledger], Reply] | None]
Send = Callable[[bytes], Awaitable[None]]

#: How much of an unknown method's name a refusal repeats.
_SHOWN = 200
#: A send up to this size is cheap, and is let in at once so that it can share a commit.
LIGHT_BYTES = 16 * 1024


class Dispatcher:
    """Serves one interface, and introspection beside it."""

    def __init__(
        self, interface: type[Interface], handlers: Handlers, fast_path: FastPath | None = None
    ) -> None:
        self.interface, self.fast_path = interface, fast_path
        self._interfaces = {kind.interface: kind for kind in (Service, interface)}
        handlers = handlers | {
            Service.get_info: self._info,
            Service.get_interface_description: self._describe,
        }
        self._methods = {
            method.qualified: (method, handlers[method])
            for method in (*Service.methods(), *interface.methods())
        }

    async def serve(self, session: Session, data: bytes, send: Send) -> None:
        """Answers one frame. Only the OSError of a broken connection escapes."""
        call, method = None, None
        try:
            call = decode_call(data)
            method, handler = self._methods.get(call.method) or self._unknown(call.method)
            await session.take_turn(light=method.effect == "keyed" and len(data) <= LIGHT_BYTES)
            _admit(session, method, call, len(data))
            session.call_id = call.call_id
            outcome: Any = handler(session, decode_request(method.request, call.parameters))
            if isinstance(outcome, AsyncGeneratorType):
                return await _stream(session, outcome, send)
            reply = frame({"parameters": await outcome})
        except ConnectionError:
            raise
        except Exception as error:
            reply = await self.refuse(session, as_refusal(error), method)
        session.end_call(len(data) + len(reply))
        if not (call and call.oneway):
            await send(reply)
        return None

    async def refuse(
        self, session: Session, refusal: errors.Refusal, method: Method[..., Any] | None = None
    ) -> bytes:
        """Records the refusal, and gives the frame that carries it."""
        await session.record_refusal(refusal, method)
        home = Service if isinstance(refusal, errors.StandardRefusal) else self.interface
        return refusal_frame(home, refusal)

    def _unknown(self, qualified: str) -> Any:
        interface, _, name = qualified[:_SHOWN].rpartition(".")
        methods = ", ".join(method.name for method in self._find(interface).methods())
        raise errors.MethodNotFound(f"{interface} has only these methods: {methods}.", method=name)

    def _find(self, name: str) -> type[Interface]:
        if name not in self._interfaces:
            message = f"This socket serves only {' and '.join(self._interfaces)}."
            raise errors.InterfaceNotFound(message, interface=name)
        return self._interfaces[name]

    async def _info(self, _: Session, __: Nothing) -> Info:
        return Info("Mosaic Bus", "mosaic-busd", __version__, "", list(self._interfaces))

    async def _describe(self, _: Session, request: Describe) -> Description:
        return Description(idl.describe(self._find(request.interface)))


def refusal_frame(interface: type[Interface], refusal: errors.Refusal) -> bytes:
    parameters = {"message": refusal.message, **refusal.details}
    return frame({"error": f"{interface.interface}.{refusal.name}", "parameters": parameters})


def _admit(session: Session, method: Method[..., Any], call: Call, size: int) -> None:
    """Turns a caller away before its payload is read. Rules check again, in their transaction."""
    if method.who == "operator":
        session.admit_operator()
    elif method.who == "supervisor":
        session.supervised()
    elif method.who != "anyone":
        session.admit_run(method, 0 if method is Agent.check_tool else size)
    if bool(call.upgrade) != (method.effect == "upgrade"):
        way = "Leave `upgrade` out" if call.upgrade else 'Call it with "upgrade": true'
        raise errors.MalformedCall(f"Only ConnectGit upgrades the connection. {way}.")
    if method.effect == "stream" and (call.oneway or not call.more):
        raise errors.ExpectedMore(f'{method.name} is a stream. Call it with "more": true.')


async def _stream(session: Session, replies: AsyncGenerator[Reply, None], send: Send) -> None:
    with session.until_hang_up():
        async with aclosing(replies):
            async for reply in replies:
                last = getattr(reply, "finished", False)
                await send(frame({"parameters": reply, "continues": not last}))
