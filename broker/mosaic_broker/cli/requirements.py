"""The verbs with which a person says what they want built."""

from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import click

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import connection, tell, verb, verb_group
from mosaic_broker.views import phrases
from mosaic_broker.views.tables import print_table
from mosaic_client import rendering
from mosaic_client.blocking import all_requirements
from mosaic_client.console import text_of, text_or_stdin
from mosaic_schema.inert import quoted
from mosaic_schema.limits import REQUIREMENT_BYTES
from mosaic_schema.requirements import storable, too_long

#: No larger file holds a text that fits, even as UTF-16 with the line ends of Windows.
_FILE_BYTES = 4 * REQUIREMENT_BYTES + 2


@verb("requirements", "requirements --all")
@click.option("--all", "dropped", is_flag=True, help="The dropped ones too.")
@params.only_business
def requirements(dropped: bool, business: str | None) -> None:
    """List your requirements, and how far their tasks are."""
    page = partial(connection().read_requirements, None, dropped=dropped, business=business)
    found = all_requirements(page)
    several = len({each.business for each in found}) > 1
    rows = (
        (
            phrases.role_name(each.business, each.ref, several),
            rendering.progress(each),
            rendering.gist(each.text or "", 100),
        )
        for each in found
    )
    empty = "There is no requirement. `busctl requirement add` makes one."
    draw = partial(print_table, ("Requirement", "Tasks", "Text"), rows, empty=empty)
    tell({"requirements": found}, draw)


requirement = verb_group(
    "requirement",
    "Add, show, amend or drop one requirement.",
    "requirement add --file cart.md",
    "requirement show REQ-1",
)


def _text_or_file(function: Callable[..., Any]) -> Callable[..., Any]:
    file = click.option("--file", type=click.File("rb"), help="Read the text from this file.")
    return click.argument("text", required=False)(file(function))


def _text_from(text: str | None, file: BinaryIO | None) -> str:
    """Checked here too, since a very large file would not even fit in a call."""
    if file and text is None:
        if len(data := file.read(_FILE_BYTES + 1)) > _FILE_BYTES:
            raise too_long(f"{file.name} has far more")
        return storable(text_of(data, file.name))
    if text is not None and not file:
        return storable(text_or_stdin(text))
    raise click.UsageError("Give either TEXT or --file.")


@verb(
    "requirement add 'Customers can remove items from the cart.'",
    "requirement add --file cart.md --name CART-1",
    group=requirement,
)
@_text_or_file
@click.option("--name", help="By default, the next free REQ-n.")
@params.business
def add(text: str | None, file: BinaryIO | None, name: str | None, business: str | None) -> None:
    """Say what you want, in up to 64 KiB. TEXT `-` reads stdin."""
    changed = connection().add_requirement(_text_from(text, file), name, business=business)
    tell(changed, phrases.requirement_changed(changed))


@verb("requirement show REQ-1", "requirement show REQ-1 --earlier", group=requirement)
@click.argument("name")
@click.option("--earlier", is_flag=True, help="With the texts that it had before.")
@params.business
def show(name: str, earlier: bool, business: str | None) -> None:
    """Show a requirement with its tasks."""
    (found,) = connection().read_requirements(name, business=business).requirements
    lines = [rendering.requirement(found)]
    if earlier:
        for each in reversed(found.earlier or []):
            lines += [f"Its text of {phrases.clock(each.at)}:", quoted(each.text)]
    elif found.earlier:
        lines.append("It has been amended, and --earlier shows what it said before.")
    tell(found, "\n".join(lines))


@verb("requirement amend REQ-1 --file cart.md", group=requirement)
@click.argument("name")
@_text_or_file
@params.business
def amend(name: str, text: str | None, file: BinaryIO | None, business: str | None) -> None:
    """Replace its whole text, and tell whoever works on it. TEXT `-` reads stdin."""
    changed = connection().amend_requirement(name, _text_from(text, file), business=business)
    tell(changed, phrases.requirement_changed(changed))


@verb("requirement drop REQ-1 --reason 'The shop closes.'", group=requirement)
@click.argument("name")
@click.option("--reason", metavar="TEXT", help="Goes to whoever works on it.")
@params.business
def drop(name: str, reason: str | None, business: str | None) -> None:
    """Withdraw it, and cancel its open tasks. What has landed stays."""
    changed = connection().drop_requirement(name, reason, business=business)
    tell(changed, phrases.requirement_changed(changed))
