"""How a verb of `mosaic` is declared."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

from mosaic_client.blocking import Client

#: What `--json` prints, and what people read.
Output = tuple[object, str]
Action = Callable[[Client, Namespace], Output]
Argument = tuple[tuple[str, ...], dict[str, Any]]


class Verb(NamedTuple):
    action: Action
    example: str
    arguments: tuple[Argument, ...]


VERBS: dict[str, Verb] = {}


def argument(*names: str, **settings: Any) -> Argument:
    return names, settings


def verb(name: str, example: str, *arguments: Argument) -> Callable[[Action], Action]:
    """Declares `mosaic NAME`. The function's docstring is its help."""

    def declare(action: Action) -> Action:
        VERBS[name] = Verb(action, example, arguments)
        return action

    return declare


DECISION = argument("--decision", metavar="ID", help="an approved decision, where one is needed")
NOTE = argument("--note", metavar="TEXT", help="your reason")
