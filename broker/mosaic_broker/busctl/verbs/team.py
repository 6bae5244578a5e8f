"""The verbs about who holds each role."""

from collections import defaultdict

import click

from mosaic_broker.busctl import phrases, tables
from mosaic_broker.busctl.verbs.declaring import (
    as_json,
    business_option,
    connection,
    only_business_option,
    role_argument,
    tell,
    verb,
)
from mosaic_schema.inert import one_line, short
from mosaic_schema.runs import TeamStatus


@verb("status", "status --json")
@only_business_option
def status(business: str | None) -> None:
    """Show who holds each role, and what waits for you."""
    team = connection().status(by_person=not as_json(), business=business)
    tell(team, lambda: _draw(team))


def _draw(team: TeamStatus) -> None:
    several = len({role.business for role in team.roles}) > 1
    tables.table(
        ("Role", "State", "Active", "Run", "For", "Harness", "Mode", "Network", "Unread"),
        (
            (
                f"{role.business}/{role.role}" if several else role.role,
                role.state,
                role.active_at and f"{phrases.age(role.active_at)} ago",
                role.run and short(role.run),
                role.since and phrases.age(role.since),
                role.harness,
                role.confinement,
                phrases.network(role),
                role.unread,
            )
            for role in team.roles
        ),
    )
    guarded = defaultdict[str, list[str]](list)
    for role in team.roles:
        if words := phrases.guards(role):
            guarded[words].append(role.role)
    if guarded:
        print(
            "",
            *(f"In force for {', '.join(who)}: {what}." for what, who in guarded.items()),
            sep="\n",
        )
    if notes := [f"{r.role} is {r.state}: {r.state_note}." for r in team.roles if r.state_note]:
        print("", *map(one_line, notes), sep="\n")
    if team.open_decisions or team.unread:
        print(f"\nOpen decisions: {team.open_decisions}. Mail for you: {team.unread}.", end=" ")
        print("See `busctl inbox`.")
    if team.reload_needed:
        print("\nConfiguration files have changed. `busctl reload` applies them.")


@verb("revoke coder --reason 'Stuck in a loop'")
@role_argument
@click.option("--reason", required=True, metavar="TEXT", help="Kept in the record.")
@business_option
def revoke(role: str, reason: str, business: str | None) -> None:
    """Take a role from its holder at once, and stop the run."""
    revoked = connection().revoke(role, reason, business=business)
    tell(revoked, f"Revoked {role} from the run {short(revoked.run)}.")
