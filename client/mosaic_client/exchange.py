"""One call from request to reply, retries included, without I/O. Both clients drive it.

A driver sends `frame()` and gives the answer to `reply`. On a socket error it asks `failed` how
long to pause. A read is always repeated. So is a keyed write, with the same idempotency key. Any
other write that may have reached the daemon is not, and raises `OutcomeUnknown`.
"""

import time
from typing import Generic

import msgspec

from mosaic_client import relay
from mosaic_schema import errors, limits
from mosaic_schema.methods import Method, R
from mosaic_schema.replies import decode_reply
from mosaic_schema.wire import CALL_ID, Answer, Request, frame

#: How long a client keeps trying to reach a daemon that is restarting.
RECONNECT_SECONDS = 10.0
_FLAGS = {"stream": {"more": True}, "upgrade": {"upgrade": True}}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_RESTART = "It is of another version than this program. After an upgrade, the operator restarts it."


class Exchange(Generic[R]):
    def __init__(
        self,
        method: Method[..., R],
        request: Request,
        path: str,
        reconnect_seconds: float,
        call_id: str | None = None,
    ) -> None:
        if method.effect == "keyed" and getattr(request, "key", "") is None:
            request = msgspec.structs.replace(request, key=relay.fresh_key())
        wait = getattr(request, "wait_seconds", None) or 0
        if not 0 <= wait <= limits.WAIT_SECONDS:  # No timer takes it, so it cannot be sent.
            raise errors.InvalidParameter(
                f"`waitSeconds`: give a number from 0 to {limits.WAIT_SECONDS:,}.",
                parameter="waitSeconds",
            )
        self._method = method
        self._request = request
        self._path = path
        self._reconnect_seconds = reconnect_seconds
        self._began = time.time()
        self._wait_ends = time.monotonic() + wait
        self._gives_up: float | None = None
        self._pause = _FIRST_PAUSE
        self._in_doubt = False
        self._marks = {CALL_ID: call_id} if call_id else {}
        #: Whether more replies follow the last one.
        self.continues = False

    @property
    def timeout(self) -> float:
        if self._method.effect == "upgrade":  # The first fetch of a large repository is slow.
            return limits.WAIT_SECONDS
        return max(self._wait_ends - time.monotonic(), 0) + relay.REPLY_SECONDS

    def frame(self) -> bytes:
        call = {"method": self._method.qualified, "parameters": self._request, **self._marks}
        try:
            data = frame(call | _FLAGS.get(self._method.effect, {}))
        except UnicodeError:
            raise errors.MalformedCall("The text is not valid UTF-8. Convert it first.") from None
        if len(data) > limits.FRAME_BYTES:
            raise errors.FrameTooLarge(
                f"A call may have at most {limits.FRAME_BYTES:,} bytes. "
                "Put long content in a file and send its path."
            )
        return data

    def reply(self, data: bytes) -> R:
        """The decoded reply. Raises the refusal, if it is one."""
        answer = msgspec.json.decode(data, type=Answer)
        self.continues = answer.continues
        if answer.error is not None:
            refusal = errors.from_wire(answer.error, msgspec.json.decode(answer.parameters))
            if isinstance(refusal, errors.MethodNotFound):
                raise errors.OtherVersion(f"The daemon has no {self._method.name}. {_RESTART}")
            raise refusal
        try:
            return decode_reply(self._method.reply, answer.parameters)
        except TypeError:  # A field is missing.
            done = f"The daemon has done {self._method.name}, but its reply cannot be read."
            raise errors.OtherVersion(f"{done} {_RESTART}") from None

    def failed(self, error: OSError, *, sent: bool) -> float:
        """Seconds to pause before the next attempt. Raises when there must be none."""
        now = time.monotonic()
        unknown = relay.outcome_unknown(self._method.name, getattr(self._request, "key", None))
        if sent and self._method.effect == "write":
            raise unknown
        self._in_doubt |= sent and self._method.effect == "keyed"
        if sent and now < self._wait_ends:  # A wait outlasts a restart, however slow.
            self._gives_up = max(now + self._reconnect_seconds, self._wait_ends)
        elif self._gives_up is None:
            self._gives_up = now + self._reconnect_seconds
        if now >= self._gives_up:
            raise unknown if self._in_doubt else relay.unreachable(self._path, error)
        if getattr(self._request, "wait_seconds", None):
            left = max(self._wait_ends - now, 0.001)
            self._request = msgspec.structs.replace(self._request, wait_seconds=left)
            if sent and hasattr(self._request, "waiting_since"):  # A lost reply may have had mail.
                self._request = msgspec.structs.replace(self._request, waiting_since=self._began)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        return self._pause
