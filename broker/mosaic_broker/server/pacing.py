"""What one run may take of the daemon: writes, bytes and time. Each is a leaky bucket."""

import time

from mosaic_broker.config.variables import Settings
from mosaic_schema import limits
from mosaic_schema.errors import RateLimited

#: A call within these is routine, and counts only as a write.
_FREE_BYTES, _FREE_SECONDS = 1024, 0.0007
#: While others are calling, a run's costlier calls get this part of the event loop.
_SHARE, _BURST_SECONDS, _LONGEST_DELAY = 0.005, 0.25, 5
#: Roughly what decoding, hashing, syncing or encoding a byte takes.
_SECONDS_PER_BYTE = 15e-9


class _Bucket:
    """Fills with use, and drains at a steady rate."""

    _level = _at = 0.0

    def level(self, rate: float) -> float:
        now = time.monotonic()
        self._level, self._at = max(self._level - (now - self._at) * rate, 0), now
        return self._level

    def add(self, amount: float) -> None:
        self._level += amount


class Allowance:
    def __init__(self) -> None:
        self._writes, self._bytes, self._time = _Bucket(), _Bucket(), _Bucket()

    def charge_write(self, settings: Settings, size: int) -> None:
        """`size` is how many bytes it may store."""
        if rate := settings.writes_per_second:
            if self._writes.level(rate) + 1 > rate * limits.BURST_SECONDS:
                raise RateLimited(
                    f"A run may write {rate} times a second. Wait a second, then retry."
                )
            self._writes.add(1)
        self.charge_bytes(settings, size)

    def charge_bytes(self, settings: Settings, size: int) -> None:
        if size > _FREE_BYTES and (hourly := settings.megabytes_per_hour * 10**6):
            if self._bytes.level(hourly / 3600) >= hourly / 4:
                raise RateLimited(
                    f"A run may store {settings.megabytes_per_hour} MB an hour. Put long content "
                    "in a file and send its path, or wait a minute."
                )
            self._bytes.add(size - _FREE_BYTES)

    def charge_time(self, seconds: float, size: int) -> None:
        """For one call: what its rules took, and how many bytes it moved."""
        if (excess := seconds + size * _SECONDS_PER_BYTE - _FREE_SECONDS) > 0:
            self._time.level(_SHARE)  # Drains it up to now.
            self._time.add(excess)

    def delay(self) -> float:
        """How long the run must wait until it is within its share again."""
        excess = self._time.level(_SHARE) - _BURST_SECONDS
        return min(excess / _SHARE, _LONGEST_DELAY) if excess > 0 else 0
