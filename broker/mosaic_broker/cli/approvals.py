"""The verbs for approvals that last: standing approvals, and the hosts that roles may reach."""

from functools import partial
from typing import Any, get_args

import click

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import connection, tell, verb, verb_group
from mosaic_broker.views import phrases
from mosaic_broker.views.tables import print_table
from mosaic_client import times
from mosaic_schema.actions import ACTIONS, LANDING
from mosaic_schema.inert import short
from mosaic_schema.standing import Also, Standing
from mosaic_schema.wire import BUS

_GRANT_EXAMPLE = "standing grant coder deploy --target 'staging@*' --uses 20 --for 8h"
_HOST_EXAMPLE = "hosts withdraw coder example.org"
_uses_option = click.option(
    "--uses", required=True, type=click.IntRange(1, 10_000), help="At most this often."
)
_time_option = click.option(
    "--for", "seconds", required=True, type=params.duration, help="At most this long, as 8h."
)


standing = verb_group(
    "standing", "Approve many similar actions at once.", _GRANT_EXAMPLE, "standing list"
)


@verb(_GRANT_EXAMPLE, group=standing)
@params.role
@click.argument("action", type=click.Choice(ACTIONS), metavar="ACTION")
@click.option("--target", required=True, metavar="GLOB", help="Must match the whole target.")
@_uses_option
@_time_option
@click.option("--note", metavar="TEXT")
@params.business
def grant(**fields: Any) -> None:
    """Let a role do one action on matching targets without asking."""
    granted = connection().grant_standing(**fields)
    tell(granted, partial(_draw_standing, [granted]))


@verb("standing landings --uses 20 --for 10h", group=standing)
@_uses_option
@_time_option
@click.option(
    "--also",
    multiple=True,
    type=click.Choice(get_args(Also)),
    callback=lambda _, __, kinds: sorted(set(kinds)) or None,
    help="Cover these changes too. It can be repeated.",
)
@click.option("--note", metavar="TEXT")
@params.business
def landings(**fields: Any) -> None:
    """Let reviewed work that passes the suites land without asking.

    You are still asked about a change that touches a guarded path, such as .mosaic/ or a CI
    definition, or adds a file of over 5 MB. Without --also, you are asked about one that removes a
    test file, fails the branch's own tests, or has no suite to pass.
    """
    granted = connection().grant_standing(BUS, LANDING, "*", **fields)
    tell(granted, partial(_draw_standing, [granted]))


@verb("standing list", name="list", group=standing)
@params.only_business
def list_in_force(business: str | None) -> None:
    """List those that can still be used."""
    found = connection().list_standing(business=business)
    tell(found, partial(_draw_standing, found.approvals))


@verb("standing withdraw 9c41", group=standing)
@click.argument("id")
def withdraw(id: str) -> None:
    """End one now."""
    ended = connection().withdraw_standing(id)
    tell(ended, f"Withdrawn, after {ended.used} of {ended.uses} uses.")


def _draw_standing(approvals: list[Standing]) -> None:
    rows = []
    for each in approvals:
        target = f"{each.target}, also {' and '.join(each.also)}" if each.also else each.target
        used = f"{each.used}/{each.uses}"
        rows.append((short(each.id), each.role, each.action, used, times.dated(each.until), target))
    headings = ("Id", "Role", "Action", "Used", "Until", "Target")
    print_table(headings, rows, empty="None is in force.")


hosts = verb_group(
    "hosts", "List or withdraw the hosts that you have approved.", "hosts list", _HOST_EXAMPLE
)


@verb("hosts list", name="list", group=hosts)
@params.only_business
def list_approved(business: str | None) -> None:
    """List them, without those that `network.allow` names."""
    found = connection().list_hosts(business=business)
    headings = ("Business", "Role", "Host", "Since", "Decision")
    rows = [
        (a.business, a.role, a.host, phrases.clock(a.at), short(a.decision)) for a in found.hosts
    ]
    tell(found, partial(print_table, headings, rows, empty="You have approved no host."))


@verb(_HOST_EXAMPLE, name="withdraw", group=hosts)
@params.role
@click.argument("host")
@params.business
def withdraw_host(role: str, host: str, business: str | None) -> None:
    """Refuse a role's new connections to a host again."""
    done = connection().withdraw_host(role, host, business=business)
    tell(done, f"{role} may no longer reach {host}. A connection that is open goes on.")
