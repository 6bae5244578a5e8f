"""`busctl doctor`: finds what could keep the bus from working here, and names each fix.

A check is a generator of `Finding`s, and changes nothing. Read `machine.examine` first, which runs
them all. `machine` has the checks of the host and the daemon, `teams` those of each business, and
`forges` those of a project's forge.
"""

from typing import Literal

from msgspec import Struct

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
