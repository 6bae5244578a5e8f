"""How a method is declared. Dispatch, introspection, clients and tools all read the declaration."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from types import MethodType
from typing import Any, ClassVar, Generic, Literal, ParamSpec, Self, TypeVar, cast, overload

from mosaic_schema.wire import Reply, Request

P = ParamSpec("P")
R = TypeVar("R", bound=Reply)

#: run: any live run. holder: a run that holds its role. supervisor: a run's launcher.
Who = Literal["anyone", "run", "holder", "operator", "supervisor"]

#: What a client may do when a reply is lost. read, idempotent: call again. keyed: call again
#: with the same key. write: report that the outcome is unknown. stream: resume from a cursor.
#: upgrade: call again. After the reply, the connection carries another protocol.
Effect = Literal["read", "idempotent", "keyed", "write", "stream", "upgrade"]


class Blocking:
    """A connection on which an interface's methods are plain calls."""

    def call(self, method: Method[..., R], request: Request) -> R:
        raise NotImplementedError


class Awaiting:
    """A connection on which an interface's methods are coroutines."""

    async def call(self, method: Method[..., R], request: Request) -> R:
        raise NotImplementedError


class Method(Generic[P, R]):
    # On its interface, the declaration. On a client, a call that takes the request's fields, and
    # that `help` and `inspect` see as any other method. Hence no docstring of the class's own.

    def __init__(
        self,
        request: Callable[P, Request],
        reply: type[R],
        who: Who,
        effect: Effect,
        doc: str,
        *,
        tool: str | None = None,
    ) -> None:
        self.request = cast("type[Request]", request)
        self.reply = reply
        self.who = who
        self.effect = effect
        self.doc = doc
        self.tool = tool

    def __set_name__(self, owner: type[Interface], attribute: str) -> None:
        self.__name__, self.__qualname__ = attribute, f"{owner.__name__}.{attribute}"
        self.name = attribute.title().replace("_", "")
        self.qualified = f"{owner.interface}.{self.name}"

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...
    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: Blocking | Awaiting | None, owner: type) -> Any:
        return self if client is None else MethodType(self, client)

    def __call__(self, client: Blocking | Awaiting, /, *args: Any, **fields: Any) -> Any:
        return client.call(self, self.request(*args, **fields))

    @property
    def __signature__(self) -> object:
        from mosaic_schema.signatures import signature

        return signature(self.request, self.reply)

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        from mosaic_schema.signatures import docstring

        return docstring(self.doc, self.request)


class Interface:
    """A named set of methods."""

    interface: ClassVar[str]

    @classmethod
    def methods(cls) -> list[Method[..., Any]]:
        return [member for member in vars(cls).values() if isinstance(member, Method)]
