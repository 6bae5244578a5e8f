"""Declares the verbs of `busctl`, connects them to the daemon, and prints their results."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from mosaic_broker.cli import params
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_client.console import print_json
from mosaic_schema.inert import inert
from mosaic_schema.wire import EVERYONE, HUMAN

Decorator = Callable[[Callable[..., Any]], click.Command]

_json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update(json=value),
    help="Print one JSON document.",
)


def verb(*examples: str, name: str | None = None, group: click.Group | None = None) -> Decorator:
    """Declares a verb that takes `--json`. The function's docstring is its help."""

    def declare(function: Callable[..., Any]) -> click.Command:
        command = click.command(name, epilog=_epilog(examples))(function)
        fillable = {each.name for each in command.params if isinstance(each, params.FromFolder)}
        if fillable:
            command.callback = lambda **given: function(**_from_folder(given, fillable))
        _json_option(command)
        if group:
            group.add_command(command)
        return command

    return declare


def verb_group(name: str, about: str, *examples: str) -> click.Group:
    return click.Group(name, help=about, epilog=_epilog(examples))


def _epilog(examples: Iterable[str]) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  busctl {example}" for example in examples)


def _from_folder(given: dict[str, Any], fillable: set[str]) -> dict[str, Any]:
    """Names the business and the project of the working folder, where there is a choice."""
    from mosaic_broker.config import businesses
    from mosaic_broker.config.files import files_in

    places = Places.from_environment()
    here = businesses.place_of(places, Path(os.path.realpath(os.curdir)))
    if not here or given["business"] not in (None, here.business.id):
        return given
    business = here.business
    if (given.get("role") or HUMAN) not in (*business.roles, HUMAN, EVERYONE):
        return given
    if len(files_in(places.config / "businesses", ".json")) > 1:
        given["business"] = business.id
    # `launch --again` has the project of the last run.
    lacks_project = "project" in fillable and given["project"] is None and not given.get("again")
    if lacks_project and len(business.projects) > 1:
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
