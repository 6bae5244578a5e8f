"""The verbs that open the live view and the web desk, and those for the desk's passkeys."""

import sys
import time
from functools import partial

import click

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import as_json, connection, tell, verb, verb_group
from mosaic_broker.host.places import Places
from mosaic_broker.passkeys.audit import Trust
from mosaic_broker.storage.store import timestamp
from mosaic_broker.views import phrases
from mosaic_broker.views.tables import print_table
from mosaic_broker.web.site import Site, show_invitation
from mosaic_schema.errors import InvalidParameter, NotFound, NotPermitted, SignatureRequired, Usage
from mosaic_schema.inert import inert, one_line, short
from mosaic_schema.passkeys import Passkeys


@verb("watch", "watch --business acme --project shop")
@click.option("--unconfined", is_flag=True, help="Launch without a sandbox, as advisory runs.")
@params.only_business
@params.only_project
def watch(unconfined: bool, business: str | None, project: str | None) -> int:
    """See the team live, answer decisions and steer roles.

    The last line shows the keys, and `?` explains them.
    """
    if as_json() or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Usage(
            "`busctl watch` needs a terminal, and has no JSON form. "
            "For a script, use `busctl log --follow --json`."
        )
    from mosaic_broker.tui.app import Watch
    from mosaic_broker.tui.feed import Scope

    places = Places.from_environment()
    places.check_runtime()
    app = Watch(Scope(places, business, project, unconfined))
    app.run()
    return app.return_code or 0


@verb("web", "web --port 9000")
@click.option("--port", type=click.IntRange(1, 65535), help="On loopback.  [default: 8470]")
@click.option("--quiet", is_flag=True, help="Print no enrolment link, as where output is logged.")
def web(port: int | None, quiet: bool) -> None:
    """Serve the web desk, in the foreground.

    While no passkey is enrolled, it prints a link that enrols one. Only one desk runs at a time.
    """
    if as_json():
        raise Usage("`busctl web` serves until it is stopped, and has no JSON form.")
    from mosaic_broker.web.serving import serve

    serve(Site.of(Places.from_environment(), port), invite=not quiet)


passkeys = verb_group(
    "passkeys",
    "Enrol, list and remove the passkeys that sign your answers.",
    "passkeys add",
    "passkeys export > keys.txt",
)


@verb("passkeys add", group=passkeys)
def add() -> None:
    """Print a link, and its QR code, that enrols one passkey."""
    bus = connection()
    running = Site.running(bus.places)
    site = running or Site.of(bus.places, None)
    if former := site.former_origins(bus.list_passkeys()):
        raise SignatureRequired(site.how_to_move(former))
    link = site.invite(bus)
    tell({"link": link}, partial(show_invitation, link))
    if not running:
        print("No desk is running. Start `busctl web` before you open the link.", file=sys.stderr)


@verb("passkeys list", name="list", group=passkeys)
def list_enrolled() -> None:
    """List them."""
    found = connection().list_passkeys()
    tell(found, partial(_draw_passkeys, found))


@verb("passkeys remove 3f2a", group=passkeys)
@click.argument("fingerprint")
@click.option("--yes", is_flag=True, help="Do not ask, even if it is the last.")
def remove(fingerprint: str, yes: bool) -> None:
    """Remove one. Its logins and unused links end, and its past signatures still hold."""
    bus = connection()
    try:
        done = bus.remove_passkey(fingerprint, last=yes or None)
    except InvalidParameter as refusal:
        if refusal.details.get("parameter") != "last":
            raise
        if as_json() or not sys.stdin.isatty():
            raise NotPermitted(f"{refusal.message} To remove it all the same, add --yes.") from None
        if not click.confirm(f"{inert(refusal.message)} Remove it?", err=True):
            raise NotPermitted("Nothing was removed.") from None
        done = bus.remove_passkey(fingerprint, last=True)
    tell(done, "Removed.")


@verb("passkeys export > keys.txt", group=passkeys)
def export() -> None:
    """Print what `busctl verify --keys` needs, to keep somewhere else.

    It has the removed passkeys too, so that what they have signed still verifies.
    """
    found = connection().list_passkeys()
    if not found.passkeys and not found.removed:
        raise NotFound("No passkey is enrolled. `busctl passkeys add` enrols one.")
    text = Trust.text_of(found, timestamp(time.time()))
    tell({"text": text}, text)


def _draw_passkeys(found: Passkeys) -> None:
    rows = [
        (short(key.fingerprint), key.name, key.origin, phrases.clock(key.at))
        for key in found.passkeys
    ]
    print_table(("Passkey", "Name", "For", "Since"), rows, empty="None is enrolled.")
    for old in found.removed:
        when = f"from {phrases.clock(old.at)} to {phrases.clock(old.removed_at)}"
        print(f"Removed: {short(old.fingerprint)}, {one_line(old.name)}, {when}.")
    for business, actions in found.required.items():
        print(f"In {business}, approving {', '.join(actions)} needs one.")
