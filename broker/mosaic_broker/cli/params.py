"""The options and arguments that several verbs take, with their types and shell completion."""

import time
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import click
from click.shell_completion import CompletionItem

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.views import phrases
from mosaic_client import rendering
from mosaic_client.blocking import all_decisions
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line, short

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

_FROM_FOLDER = "If there are several. By default, the one that this folder is in."


class FromFolder(click.Option):
    """`--business` or `--project`, where `verb` is to fill it in from the working folder."""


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


def _from_daemon(ask: Callable[[LocalBus, click.Context], Iterable[tuple[str, str]]]) -> Completer:
    """Completes from the words that `ask` gives, each with its description."""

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
    return ((short(each.id), rendering.matter(each)) for each in all_decisions(bus.open_decisions))


@_from_daemon
def complete_choices(bus: LocalBus, context: click.Context) -> Iterable[tuple[str, str]]:
    found = bus.show(context.params["id"]).decision
    return ((option.key, option.text) for option in (found.options if found else ()))


role = click.argument("role", shell_complete=complete_roles)
decision = click.argument("id", shell_complete=complete_decisions)
business = click.option("--business", cls=FromFolder, metavar="ID", help=_FROM_FOLDER)
only_business = click.option("--business", metavar="ID", help="Only this one.")
only_project = click.option("--project", metavar="ID", help="Only this one.")


def business_and_project(function: Callable[..., Any]) -> Callable[..., Any]:
    project = click.option("--project", cls=FromFolder, metavar="ID", help=_FROM_FOLDER)
    return business(project(function))
