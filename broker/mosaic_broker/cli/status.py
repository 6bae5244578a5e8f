"""The verbs about who holds each role."""

import math
import shutil
import sys
from collections import defaultdict
from functools import partial

import click

from mosaic_broker.cli.declaring import (
    as_json,
    business_option,
    connection,
    moment,
    only_business_option,
    role_argument,
    tell,
    verb,
)
from mosaic_broker.views import phrases
from mosaic_client import briefing, rendering
from mosaic_schema.egress import Spent, Usage
from mosaic_schema.inert import one_line, short
from mosaic_schema.runs import TeamStatus

_UNLIMITED = 400

_ROWS, _BAR = 10, 20


@verb("status", "status --json")
@only_business_option
def status(business: str | None) -> None:
    """Show who holds each role, and what waits for you."""
    team = connection().status(by_person=not as_json(), business=business)
    tell(team, lambda: _draw_status(team))


def _draw_status(team: TeamStatus) -> None:
    several = len({role.business for role in team.roles}) > 1
    phrases.table(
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


# The verb that sums up a night.


@verb("brief", "brief --since 10h")
@click.option("--since", type=moment, help="Such as 10h, or 2026-12-24T18:00.  [default: 1d]")
@only_business_option
def brief(since: str | None, business: str | None) -> None:
    """Show what needs you, what landed, what is stuck and what it cost."""
    found = connection().brief(since, business=business)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNLIMITED
    tell(found, "\n".join(briefing.lines(found, width)))


# The verb that shows what the team's models have used.


@verb("usage", "usage --since 30d --json")
@click.option("--since", type=moment, default="7d", show_default=True, help="Or as 2026-12-01.")
@only_business_option
def usage(since: str, business: str | None) -> None:
    """Show tokens and money by role, task and day."""
    found = connection().usage(since, business=business)
    tell(found, partial(_draw_usage, found))


def _draw_usage(found: Usage) -> None:
    total = found.total
    print(f"In all: {phrases.spent(total)}.")
    if total.estimated_tokens:
        print(f"{total.estimated_tokens:,} are estimated, for replies that were cut or unreadable.")
    if total.reported_tokens:
        print(f"{total.reported_tokens:,} are as a harness reported them, not as the bus saw them.")
    for heading, parts in (("Role", found.by_role), ("Task", found.by_task)):
        _table(heading, sorted(parts.items(), key=lambda part: -part[1].tokens))
    _table("Day", sorted(found.by_day.items(), reverse=True))
    if found.caps:
        print()
        rows = (
            (
                f"{cap.business}/{cap.role}" + (f" in {cap.project}" if cap.project else ""),
                f"{cap.used:,}",
                f"{cap.limit:,}",
                f"{cap.used / cap.limit:.0%}",
            )
            for cap in found.caps
        )
        phrases.table(("Cap", "Used today", "Of", ""), rows)
        if any(cap.project for cap in found.caps):
            print("What a role has used in any project counts against its cap in each.")


def _table(heading: str, parts: list[tuple[str, Spent]]) -> None:
    if not parts:
        return
    most = max(spent.tokens for _, spent in parts) or 1
    rows = [
        (
            name,
            *map(rendering.tokens, (s.tokens, s.input_tokens, s.cached_tokens, s.output_tokens)),
            rendering.money(s.cost_usd),
            "█" * math.ceil(_BAR * s.tokens / most),
        )
        for name, s in parts[:_ROWS]
    ]
    print()
    phrases.table((heading, "Tokens", "In", "Cached", "Out", "Money", ""), rows)
    if parts[_ROWS:]:
        print(f"And {len(parts) - _ROWS} more, which --json lists.")
