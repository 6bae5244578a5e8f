"""Splits a byte stream into Varlink's NUL-terminated frames."""

from mosaic_schema.errors import FrameTooLarge


class Frames:
    """A receive buffer that holds a bounded amount and scans each byte once."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._scanned = 0

    def __bool__(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def pop(self) -> bytes | None:
        """The next frame, or None until more is fed. Raises `FrameTooLarge` past the limit."""
        end = self._buffer.find(0, self._scanned)
        if (len(self._buffer) if end < 0 else end) > self._limit:
            raise FrameTooLarge(
                f"A frame may have at most {self._limit:,} bytes. "
                "Put long content in a file and send its path."
            )
        if end < 0:
            self._scanned = len(self._buffer)
            return None
        frame = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        self._scanned = 0
        return frame
