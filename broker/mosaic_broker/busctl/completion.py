"""Shell completion."""

from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem

from mosaic_broker.busctl import phrases
from mosaic_broker.host.bus import LocalBus
from mosaic_client import rendering
from mosaic_client.paging import all_decisions
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line, short

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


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
def roles(bus: LocalBus, _: click.Context) -> Iterable[tuple[str, str]]:
    return ((role.role, phrases.mode(role) or "unheld") for role in bus.status().roles)


@_from_daemon
def decisions(bus: LocalBus, _: click.Context) -> Iterable[tuple[str, str]]:
    return (
        (short(found.id), rendering.matter(found)) for found in all_decisions(bus.open_decisions)
    )


@_from_daemon
def choices(bus: LocalBus, context: click.Context) -> Iterable[tuple[str, str]]:
    found = bus.show(context.params["id"]).decision
    return ((option.key, option.text) for option in (found.options if found else ()))
