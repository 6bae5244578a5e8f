"""Reads the tokens out of a model's reply as it passes, without I/O and in bounded memory.

It knows Anthropic's Messages and OpenAI's Responses and Chat Completions, streamed or not, and the
binary frames in which Amazon Bedrock streams Messages.
"""

import math
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from mosaic_schema.egress import Source, Tokens, Use

#: The largest event, or whole reply, that is read.
PART_BYTES = 4 * 1024 * 1024
#: For an estimate. English and code take about four.
_BYTES_PER_TOKEN = 4
#: A frame opens with its length, its headers' length and a checksum, and ends with a checksum.
_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4


class _Details(Struct):
    cached_tokens: Tokens | None = None


class _Figures(Struct):
    input_tokens: Tokens | None = None
    prompt_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    input_tokens_details: _Details | None = None
    prompt_tokens_details: _Details | None = None


class _Choice(Struct):
    delta: Any = None


class _Part(Struct):
    """One event, or a whole reply."""

    type: str | None = None
    model: str | None = None
    usage: _Figures | None = None
    message: "_Part | None" = None
    response: "_Part | None" = None
    delta: Any = None
    choices: list[_Choice] | None = None


class _Chunk(Struct):
    """The payload of one of Bedrock's frames: an event, in base64."""

    event: bytes = msgspec.field(name="bytes")


class Reader:
    def __init__(self, limit: int = PART_BYTES) -> None:
        self._limit = limit
        self._is_stream: bool | None = None
        #: What has come of the next frame. None unless the reply is in frames.
        self._frame: bytearray | None = None
        self._line, self._event = bytearray(), bytearray()
        self._after_cr = False
        self._model: str | None = None
        self._counts: dict[str, int] = {}
        self._final = False
        self._bytes = self._text = 0

    def feed(self, data: bytes) -> None:
        self._bytes += len(data)
        if self._is_stream is None:
            data = data.lstrip(b"\xef\xbb\xbf \t\r\n")
            if not data:
                return None
            self._is_stream = not data.startswith(b"{")
            self._frame = bytearray() if data.startswith(b"\0") else None
        if self._frame is not None:
            return self._feed_frames(self._frame, data)
        if not self._is_stream:
            return self._keep(self._event, data)
        for piece in data.splitlines(keepends=True):
            rest_of_crlf = self._after_cr and piece == b"\n"
            self._after_cr = piece.endswith(b"\r")
            text = piece.rstrip(b"\r\n")
            self._keep(self._line, text)
            if text != piece and not rest_of_crlf:
                self._end_line()
        return None

    def use(self, id: str, at: float, request_bytes: int, *, whole: bool) -> Use:
        """At the reply's end. Whatever it has not said is estimated."""
        if self._line:
            self._end_line()
        self._end_event()
        counts = {"input_tokens": _estimate(request_bytes)} | self._counts
        source: Source = "measured" if self._final else "unread" if whole else "cut"
        if not self._final:
            seen = _estimate(self._text or (self._bytes if whole or not self._is_stream else 0))
            counts["output_tokens"] = max(counts.get("output_tokens", 0), seen)
        return Use(id, at, source, model=self._model, **counts)

    def _feed_frames(self, frame: bytearray, data: bytes) -> None:
        frame += data
        while len(frame) >= _PRELUDE_BYTES:
            length, headers = int.from_bytes(frame[:4]), int.from_bytes(frame[4:8])
            if not _PRELUDE_BYTES + _CHECKSUM_BYTES <= length <= self._limit:
                del frame[_PRELUDE_BYTES:]  # The bad length stays, so nothing after it is read.
                return
            if len(frame) < length:
                return
            payload = frame[_PRELUDE_BYTES + headers : length - _CHECKSUM_BYTES]
            del frame[:length]
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                self._event += msgspec.json.decode(payload, type=_Chunk).event
            self._end_event()

    def _keep(self, buffer: bytearray, data: bytes) -> None:
        buffer += data[: self._limit - len(buffer)]  # Cut short, it is no longer JSON.

    def _end_line(self) -> None:
        if not self._line:
            self._end_event()
        elif self._line.startswith(b"data:"):
            self._keep(self._event, bytes(self._line[5:]) + b"\n")
        self._line.clear()

    def _end_event(self) -> None:
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            self._take(msgspec.json.decode(self._event, type=_Part))
        self._event.clear()

    def _take(self, part: _Part) -> None:
        self._text += _length([part.delta, *(choice.delta for choice in part.choices or ())])
        inner = part.message or part.response or part
        self._model = (inner.model or "")[:200] or self._model
        if counts := _counts(part.usage or inner.usage or _Figures()):
            # Each figure is a running total, and a later event may leave it out or give 0.
            self._counts |= {kind: max(n, self._counts.get(kind, 0)) for kind, n in counts.items()}
            self._final |= part.type != "message_start" and any(self._counts.values())


def _counts(said: _Figures) -> dict[str, int]:
    """OpenAI's input includes what was cached. Anthropic's leaves out both uses of the cache."""
    prompt = said.prompt_tokens if said.input_tokens is None else said.input_tokens
    details = said.input_tokens_details or said.prompt_tokens_details or _Details()
    within, written = details.cached_tokens or 0, said.cache_creation_input_tokens or 0
    counts = {
        "cached_tokens": within or said.cache_read_input_tokens or 0,
        "output_tokens": said.output_tokens or said.completion_tokens or 0,
        "written_tokens": written,
    }
    if prompt is not None:
        counts["input_tokens"] = min(max(prompt - within, 0) + written, 10**12)
    return counts if any(counts.values()) else {}


def _length(delta: object) -> int:
    match delta:
        case str():
            return len(delta)
        case list():
            return sum(map(_length, delta))
        case dict():
            return sum(_length(value) for key, value in delta.items() if key != "type")
    return 0


def _estimate(size: int) -> int:
    return math.ceil(size / _BYTES_PER_TOKEN)
