"""The harnesses that a launch can start, one module each."""

from mosaic_broker.launcher.harnesses.claude import Claude
from mosaic_broker.launcher.harnesses.codex import Codex
from mosaic_broker.launcher.harnesses.interface import Harness
from mosaic_broker.launcher.harnesses.pi import Pi

HARNESSES: dict[str, type[Harness]] = {kind.name: kind for kind in (Claude, Pi, Codex)}
