"""The harnesses that a launch can start, one module each."""

from mosaic_broker.launching.harnesses.claude import Claude
from mosaic_broker.launching.harnesses.codex import Codex
from mosaic_broker.launching.harnesses.interface import Harness
from mosaic_broker.launching.harnesses.pi import Pi

HARNESSES: dict[str, type[Harness]] = {kind.name: kind for kind in (Claude, Pi, Codex)}
