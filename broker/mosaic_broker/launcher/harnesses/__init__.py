"""The coding agents that a launch can start, which are called harnesses. Each has one module.

A module has a `Harness`, which builds the command line that connects the agent to the bus's tools
and hooks, and a `Protocol`, which translates its headless JSON into common events. Where the proxy
can lend it a login, it also has a `Subscription`. Read interface.py first, and then pi.py, which is
the shortest. To add a harness, write such a module and list it here.
"""

from mosaic_broker.launcher.harnesses.claude import Claude
from mosaic_broker.launcher.harnesses.codex import Codex
from mosaic_broker.launcher.harnesses.interface import Harness
from mosaic_broker.launcher.harnesses.pi import Pi

HARNESSES: dict[str, type[Harness]] = {kind.name: kind for kind in (Claude, Pi, Codex)}
