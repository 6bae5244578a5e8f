"""What a check finds."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from mosaic_broker.landing.rehearsals import Rehearsal
from mosaic_schema.errors import Refusal

Level = Literal["ok", "info", "warn", "fail"]


class Finding(Struct, frozen=True):
    """`fail` stops the bus or its landings, or exposes it. `warn` costs a feature, or may do."""

    check: str
    level: Level
    message: str
    fix: str | None = None


def cause_and_fix(refusal: Refusal) -> tuple[str, str]:
    """A refusal's last sentence is its way out."""
    cause, stop, fix = refusal.message.rpartition(". ")
    return (f"{cause}.", fix) if stop else (fix, "Put that right, then retry.")


def of_rehearsal(project: str, result: Rehearsal) -> Iterator[Finding]:
    for problem in result.problems:
        yield Finding("rehearsal", "fail", f"{project}: {problem.cause}", problem.fix)
    for warning in result.warnings:
        yield Finding("rehearsal", "warn", f"{project}: {warning.cause}", warning.fix)
