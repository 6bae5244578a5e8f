"""The verbs for the web desk and its passkeys."""

import time
from functools import partial

import click

from mosaic_broker.busctl import phrases, tables
from mosaic_broker.busctl.verbs.declaring import as_json, connection, tell, verb
from mosaic_broker.busctl.web import invitations
from mosaic_broker.busctl.web.site import Site
from mosaic_broker.host.places import Places
from mosaic_broker.rules.signatures.audit import Trust
from mosaic_broker.storage.store import timestamp
from mosaic_schema.errors import NotFound, Usage
from mosaic_schema.inert import short
from mosaic_schema.passkeys import Passkeys


@verb("web", "web --port 9000")
@click.option("--port", type=click.IntRange(1, 65535), help="On loopback.  [default: 8470]")
@click.option("--quiet", is_flag=True, help="Print no enrolment link, as where output is logged.")
def web(port: int | None, quiet: bool) -> None:
    """Serve the web desk, in the foreground.

    While no passkey is enrolled, it prints a link that enrols one.
    """
    if as_json():
        raise Usage("`busctl web` serves until it is stopped, and has no JSON form.")
    from mosaic_broker.busctl.web.serving import serve

    serve(Site.of(Places.from_environment(), port), invite=not quiet)


@click.group(epilog="\b\nExamples:\n  busctl passkeys add\n  busctl passkeys export > keys.txt")
def passkeys() -> None:
    """Enrol, list and remove the passkeys that sign your answers."""


@verb("passkeys add", group=passkeys)
def add() -> None:
    """Print a link, and its QR code, that enrols one passkey."""
    bus = connection()
    link = invitations.invite(bus, Site.running(bus.places).origin)
    tell({"link": link}, partial(invitations.show, link))


@verb("passkeys list", name="list", group=passkeys)
def list_enrolled() -> None:
    """List them."""
    found = connection().list_passkeys()
    tell(found, partial(_draw, found))


@verb("passkeys remove 3f2a", group=passkeys)
@click.argument("fingerprint")
def remove(fingerprint: str) -> None:
    """Remove one. Its logins end, and its past signatures still hold."""
    tell(connection().remove_passkey(fingerprint), "Removed.")


@verb("passkeys export > keys.txt", group=passkeys)
def export() -> None:
    """Print what `busctl verify --keys` needs, to keep somewhere else."""
    if not (found := connection().list_passkeys()).passkeys:
        raise NotFound("No passkey is enrolled. `busctl passkeys add` enrols one.")
    tell({"text": (text := Trust.text_of(found, timestamp(time.time())))}, text)


def _draw(found: Passkeys) -> None:
    rows = [
        (short(key.fingerprint), key.name, key.origin, phrases.clock(key.at))
        for key in found.passkeys
    ]
    tables.table(("Passkey", "Name", "For", "Since"), rows) if rows else print("None is enrolled.")
    for business, actions in found.required.items():
        print(f"In {business}, approving {', '.join(actions)} needs one.")
