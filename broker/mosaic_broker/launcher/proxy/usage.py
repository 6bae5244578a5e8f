"""Reads the tokens out of a model's reply as it passes, without I/O and in bounded memory.

It knows Anthropic's Messages and OpenAI's Responses and Chat Completions, streamed or not, and the
binary frames in which Amazon Bedrock streams Messages.

An API can fail after it has answered 200, and says so in the stream. Such a reply counts only the
figures that it gave, and nothing is estimated for it.
"""

import math
import re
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
#: A header is its name, its type, and its value's length and text.
_FAILED_FRAME = re.compile(rb":message-type\x07\x00(\x09exception|\x05error)")


class _Details(Struct):
    cached_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None


class _Writes(Struct):
    ephemeral_1h_input_tokens: Tokens | None = None


class _Tools(Struct):
    web_search_requests: Tokens | None = None


class _Figures(Struct):
    input_tokens: Tokens | None = None
    prompt_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    input_tokens_details: _Details | None = None
    prompt_tokens_details: _Details | None = None
    cache_creation: _Writes | None = None
    server_tool_use: _Tools | None = None
    speed: Any = None


class _Choice(Struct):
    finish_reason: Any = None
    delta: Any = None


class _Part(Struct):
    """One event, or a whole reply."""

    type: str | None = None
    model: str | None = None
    usage: _Figures | None = None
    service_tier: Any = None
    error: Any = None
    #: Text in an error of the Responses API.
    message: "_Part | str | None" = None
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
        self._service: dict[str, str] = {}
        self._final = self._failed = False
        self._bytes = self._text = 0

    def feed(self, data: bytes) -> None:
        self._bytes += len(data)
        if self._is_stream is None:
            data = data.lstrip(b"\xef\xbb\xbf \t\r\n")
            if not data:
                return
            self._is_stream = not data.startswith(b"{")
            self._frame = bytearray() if data.startswith(b"\0") else None
        if self._frame is not None:
            self._feed_frames(self._frame, data)
        elif self._is_stream:
            self._feed_lines(data)
        else:
            self._keep(self._event, data)

    def use(self, id: str, at: float, request_bytes: int, *, whole: bool) -> Use:
        """At the reply's end. Whatever it has not said is estimated."""
        if self._line:
            self._end_line()
        self._end_event()
        counts: dict[str, Any] = dict(self._counts)
        source: Source = "measured"
        if not (self._final or self._failed):
            source = "unread" if whole else "cut"
            seen = _estimate(self._text or (self._bytes if whole or not self._is_stream else 0))
            counts["output_tokens"] = max(counts.get("output_tokens", 0), seen)
        if not self._failed:
            counts.setdefault("input_tokens", _estimate(request_bytes))
        return Use(id, at, source, model=self._model, service=self._service, **counts)

    def _feed_lines(self, data: bytes) -> None:
        for piece in data.splitlines(keepends=True):
            rest_of_crlf = self._after_cr and piece == b"\n"
            self._after_cr = piece.endswith(b"\r")
            text = piece.rstrip(b"\r\n")
            self._keep(self._line, text)
            if text != piece and not rest_of_crlf:
                self._end_line()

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
            if _FAILED_FRAME.search(frame, _PRELUDE_BYTES, _PRELUDE_BYTES + headers):
                self._failed = True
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
        elif self._line.startswith(b"event:"):
            self._failed |= self._line[6:].strip() == b"error"
        self._line.clear()

    def _end_event(self) -> None:
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            self._take(msgspec.json.decode(self._event, type=_Part))
        self._event.clear()

    def _take(self, part: _Part) -> None:
        self._text += _length([part.delta, *(choice.delta for choice in part.choices or ())])
        inner = part.message if isinstance(part.message, _Part) else part.response or part
        figures = part.usage or inner.usage or _Figures()
        self._model = (inner.model or "")[:200] or self._model
        self._failed |= part.type in ("error", "response.failed") or bool(part.error or inner.error)
        self._failed |= any(choice.finish_reason == "error" for choice in part.choices or ())
        for name, value in (("service_tier", inner.service_tier), ("speed", figures.speed)):
            if value and isinstance(value, str):
                self._service[name] = value[:50]
        if counts := _counts(figures):
            # Each figure is a running total, and a later event may leave it out or give 0.
            self._counts |= {kind: max(n, self._counts.get(kind, 0)) for kind, n in counts.items()}
            self._final |= part.type != "message_start" and any(self._counts.values())


def _counts(said: _Figures) -> dict[str, int]:
    """OpenAI's input includes both uses of the cache. Anthropic's leaves both out."""
    prompt = said.prompt_tokens if said.input_tokens is None else said.input_tokens
    details = said.input_tokens_details or said.prompt_tokens_details or _Details()
    read_within, written_within = details.cached_tokens or 0, details.cache_write_tokens or 0
    written = written_within or said.cache_creation_input_tokens or 0
    writes = said.cache_creation or _Writes()
    counts = {
        "cached_tokens": read_within or said.cache_read_input_tokens or 0,
        "output_tokens": said.output_tokens or said.completion_tokens or 0,
        "written_tokens": written,
        "written_for_hour_tokens": writes.ephemeral_1h_input_tokens or 0,
        "web_searches": (said.server_tool_use or _Tools()).web_search_requests or 0,
    }
    if prompt is not None:
        fresh = max(prompt - read_within, 0) + (0 if written_within else written)
        counts["input_tokens"] = min(fresh, 10**12)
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
