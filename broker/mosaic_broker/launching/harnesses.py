"""The command that a launch runs, with the bus wired in."""

from pathlib import Path
from typing import NamedTuple

from mosaic_broker.launching.kits import Kit
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan


class Wiring(NamedTuple):
    harness: str
    argv: list[str]
    env: dict[str, str]


def wire(plan: LaunchPlan, explicit: list[str], kit: Kit, socket: Path) -> Wiring:
    env = {
        "MOSAIC_BUS_SOCKET": str(socket),
        "MOSAIC_SYSTEM_PROMPT": kit.add("prompt.md", plan.prompt),
    }
    if argv := explicit or plan.variables.get("command"):
        return Wiring("command", argv, env)
    raise LaunchRefused(f"{plan.role} has no `command`. Set it, or give one after `--`.")
