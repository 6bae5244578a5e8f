"""How a verb of `busctl` is declared, and how it speaks."""

from collections.abc import Callable
from typing import Any

import click

from mosaic_broker.busctl import completion
from mosaic_broker.config import variables
from mosaic_broker.host.bus import LocalBus
from mosaic_client.console import print_json
from mosaic_schema.inert import inert

Decorator = Callable[[Callable[..., Any]], click.Command]

role_argument = click.argument("role", shell_complete=completion.roles)
decision_argument = click.argument("id", shell_complete=completion.decisions)
business_option = click.option("--business", metavar="ID", help="Needed if there are several.")
project_option = click.option("--project", metavar="ID", help="Needed if there are several.")


def verb(*examples: str, name: str | None = None, group: click.Group | None = None) -> Decorator:
    """Declares a verb that takes `--json`. The function's docstring is its help."""

    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.meta["json"] = value

    def declare(function: Callable[..., Any]) -> click.Command:
        epilog = "\b\nExamples:\n" + "\n".join(f"  busctl {example}" for example in examples)
        command = click.command(name, epilog=epilog)(function)
        about = "Print one JSON document."
        command.params.append(
            click.Option(
                ["--json"], is_flag=True, expose_value=False, callback=remember, help=about
            )
        )
        if group:
            group.add_command(command)
        return command

    return declare


def as_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def connection() -> LocalBus:
    """A connection to the daemon, closed when the verb ends."""
    return click.get_current_context().with_resource(LocalBus())


def tell(value: object, words: str | Callable[[], None]) -> None:
    """Prints `value` for `--json`. Otherwise prints `words`, or lets it draw."""
    if as_json():
        print_json(value)
    elif callable(words):
        words()
    else:
        print(inert(words))


def duration(text: str) -> float:
    """An option's type: 90s, 15m, 8h or 2d, in seconds."""
    return variables.seconds(text)
