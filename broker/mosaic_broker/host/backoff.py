"""Pauses that grow while something keeps failing."""

from dataclasses import dataclass


@dataclass
class Backoff:
    first: float
    longest: float
    factor: float = 2
    failures: int = 0

    def after(self, failures: int) -> float:
        """The pause after this many failures in a row, for a caller that counts them itself."""
        return min(self.first * self.factor ** min(failures - 1, 64), self.longest)

    def next(self) -> float:
        self.failures += 1
        return self.after(self.failures)

    def reset(self) -> None:
        self.failures = 0
