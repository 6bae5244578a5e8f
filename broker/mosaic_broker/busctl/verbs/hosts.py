"""The verbs for the hosts that were approved for roles."""

from functools import partial

import click

from mosaic_broker.busctl import phrases, tables
from mosaic_broker.busctl.verbs.declaring import (
    business_option,
    connection,
    only_business_option,
    role_argument,
    tell,
    verb,
)
from mosaic_schema.egress import ApprovedHost
from mosaic_schema.inert import short

_EXAMPLE = "hosts withdraw coder example.org"


@click.group(epilog=f"\b\nExamples:\n  busctl hosts list\n  busctl {_EXAMPLE}")
def hosts() -> None:
    """List or withdraw the hosts that you have approved."""


@verb("hosts list", name="list", group=hosts)
@only_business_option
def list_approved(business: str | None) -> None:
    """List them, without those that `network.allow` names."""
    found = connection().list_hosts(business=business)
    tell(found, partial(_draw, found.hosts) if found.hosts else "You have approved no host.")


@verb(_EXAMPLE, group=hosts)
@role_argument
@click.argument("host")
@business_option
def withdraw(role: str, host: str, business: str | None) -> None:
    """Refuse a role's new connections to a host again."""
    done = connection().withdraw_host(role, host, business=business)
    tell(done, f"{role} may no longer reach {host}. A connection that is open goes on.")


def _draw(approved: list[ApprovedHost]) -> None:
    tables.table(
        ("Business", "Role", "Host", "Since", "Decision"),
        ((a.business, a.role, a.host, phrases.clock(a.at), short(a.decision)) for a in approved),
    )
