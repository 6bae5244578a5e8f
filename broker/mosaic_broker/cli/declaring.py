"""How a verb of `busctl` is declared, and how it speaks."""

import os
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.views import phrases
from mosaic_client import rendering
from mosaic_client.console import print_json
from mosaic_client.paging import all_decisions
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import inert, one_line, short
from mosaic_schema.wire import EVERYONE, HUMAN

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

Decorator = Callable[[Callable[..., Any]], click.Command]
_HERE = "If there are several. By default, the one that this folder is in."
business_option = click.option("--business", metavar="ID", help=_HERE)
project_option = click.option("--project", metavar="ID", help=_HERE)
only_business_option = click.option("--business", metavar="ID", help="Only this one.")
only_project_option = click.option("--project", metavar="ID", help="Only this one.")


# Shell completion.


def _from_daemon(ask: Callable[[LocalBus, click.Context], Iterable[tuple[str, str]]]) -> Completer:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        try:
            with LocalBus() as bus:
                found = dict(ask(bus, context))
        except Refusal:
            return []
        return [
            CompletionItem(word, help=one_line(about, 60))
            for word, about in found.items()
            if word.startswith(typed)
        ]

    return complete


@_from_daemon
def complete_roles(bus: LocalBus, _: click.Context) -> Iterable[tuple[str, str]]:
    return ((role.role, phrases.mode(role) or "unheld") for role in bus.status().roles)


@_from_daemon
def complete_decisions(bus: LocalBus, _: click.Context) -> Iterable[tuple[str, str]]:
    return (
        (short(found.id), rendering.matter(found)) for found in all_decisions(bus.open_decisions)
    )


@_from_daemon
def complete_choices(bus: LocalBus, context: click.Context) -> Iterable[tuple[str, str]]:
    found = bus.show(context.params["id"]).decision
    return ((option.key, option.text) for option in (found.options if found else ()))


# How a verb of `busctl` is declared, and how it speaks.


role_argument = click.argument("role", shell_complete=complete_roles)
decision_argument = click.argument("id", shell_complete=complete_decisions)


def verb(*examples: str, name: str | None = None, group: click.Group | None = None) -> Decorator:
    """Declares a verb that takes `--json`. The function's docstring is its help."""

    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.meta["json"] = value

    def declare(function: Callable[..., Any]) -> click.Command:
        epilog = "\b\nExamples:\n" + "\n".join(f"  busctl {example}" for example in examples)
        command = click.command(name, epilog=epilog)(function)
        if any(getattr(parameter, "help", None) == _HERE for parameter in command.params):
            command.callback = lambda **given: function(**_from_here(given))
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


def _from_here(given: dict[str, Any]) -> dict[str, Any]:
    """Names the business and the project of the working folder, where there is a choice."""
    from mosaic_broker.config import businesses
    from mosaic_broker.config.files import files_in

    places = Places.from_environment()
    if not (here := businesses.place_of(places, Path(os.path.realpath(os.curdir)))):
        return given
    business, role = here.business, given.get("role") or HUMAN
    if given["business"] not in (None, business.id) or role not in (
        *business.roles,
        HUMAN,
        EVERYONE,
    ):
        return given
    if len(files_in(places.config / "businesses", ".json")) > 1:
        given["business"] = business.id
    if given.get("project", "") is None and len(business.projects) > 1 and not given.get("again"):
        given["project"] = here.project
    return given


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
    from mosaic_broker.config import variables

    return variables.seconds(text)


def moment(text: str) -> str:
    """An option's type: so long ago (8h), or a local date or time in ISO form."""
    from mosaic_broker.storage.store import timestamp

    if text[-1:] in "smhd":
        return timestamp(time.time() - duration(text))
    return timestamp(datetime.fromisoformat(text).timestamp())
