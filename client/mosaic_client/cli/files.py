"""The verbs for reserving files."""

from argparse import Namespace

from mosaic_client.blocking import Client
from mosaic_client.cli.verbs import Output, argument, verb
from mosaic_schema.inert import one_line
from mosaic_schema.tasks import Reservations


def _listed(found: Reservations) -> Output:
    lines = [
        f"{held.role}  {'shared' if held.shared else 'exclusive'}  {one_line(held.glob)}"
        for held in found.reservations
    ]
    return found, "\n".join(lines) or "Nothing is reserved."


@verb(
    "reserve",
    "'src/cart/**' README.md",
    argument("glob", nargs="+", help="from the project's top; quote it"),
    argument("--shared", action="store_true", help="others may reserve it as shared too"),
)
def reserve(bus: Client, options: Namespace) -> Output:
    """Reserve files, until you release them or your run ends."""
    return _listed(bus.reserve(options.glob, options.shared))


@verb("unreserve", "'src/cart/**'", argument("glob", nargs="*", help="by default, all of yours"))
def unreserve(bus: Client, options: Namespace) -> Output:
    """Release files that you reserved."""
    return _listed(bus.unreserve(options.glob or None))


@verb("reservations", "")
def reservations(bus: Client, _: Namespace) -> Output:
    """List who has reserved what."""
    return _listed(bus.list_reservations())
