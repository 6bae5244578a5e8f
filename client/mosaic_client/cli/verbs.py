"""How a verb of `mosaic` is declared."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from functools import wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from mosaic_client.blocking import Client

_PATIENCE = 2.0

#: What `--json` prints, and what people read.
Output = tuple[object, str]
Action = Callable[[Namespace], Output]
Argument = tuple[tuple[str, ...], "dict[str, Any]"]

#: Each verb's action, whose docstring is its help, then its example and its arguments.
VERBS: dict[str, tuple[Action, str, tuple[Argument, ...]]] = {}


def argument(*names: str, **settings: Any) -> Argument:
    return names, settings


def clientless_verb(name: str, example: str, *arguments: Argument) -> Callable[[Action], Action]:
    def declare(action: Action) -> Action:
        VERBS[name] = action, example, arguments
        return action

    return declare


def verb(
    name: str, example: str, *arguments: Argument
) -> Callable[[Callable[[Client, Namespace], Output]], Action]:
    """Declares `mosaic NAME`, whose function is given a client."""

    def declare(function: Callable[[Client, Namespace], Output]) -> Action:
        @wraps(function)
        def action(options: Namespace) -> Output:
            from mosaic_client.blocking import Client

            with Client(patience=_PATIENCE) as bus:
                return function(bus, options)

        return clientless_verb(name, example, *arguments)(action)

    return declare


DECISION = argument("--decision", metavar="ID", help="an approved decision, where one is needed")
NOTE = argument("--note", metavar="TEXT", help="your reason")
