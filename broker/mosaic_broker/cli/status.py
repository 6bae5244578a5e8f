"""The verbs that sum the team up (`status`, `brief` and `usage`), and `revoke`."""

import math
import shutil
import sys
from collections import defaultdict
from functools import partial

import click

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import as_json, connection, tell, verb
from mosaic_broker.views import phrases
from mosaic_broker.views.tables import print_table
from mosaic_client import briefing, rendering, times
from mosaic_schema.egress import Spent, Usage
from mosaic_schema.inert import one_line, short
from mosaic_schema.operator import Operator
from mosaic_schema.runs import TeamStatus
from mosaic_schema.wire import BUS

_WIDTH_IN_A_PIPE = 400
_ITEMS_IN_JSON = 250
_ROWS = 10
_BAR_CELLS = 20


@verb("status", "status --json")
@params.only_business
def status(business: str | None) -> None:
    """Show who holds each role, and what waits for you."""
    bus = connection()
    team = bus.status(by_person=not as_json(), business=business)

    def draw() -> None:
        needs = bus.needs_you(limit=1, business=business).total
        plain = bus.plain_mail(limit=1, business=business).total
        _draw_status(team, needs, plain)

    tell(team, draw)


def _draw_status(team: TeamStatus, needs: int, plain: int) -> None:
    several = len({role.business for role in team.roles}) > 1
    print_table(
        ("Role", "State", "Active", "Run", "For", "Harness", "Mode", "Network", "Unread"),
        (
            (
                phrases.role_name(role.business, role.role, several),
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
        print()
    for what, who in guarded.items():
        print(f"In force for {', '.join(who)}: {what}.")
    notes = [f"{r.role} is {r.state}: {r.state_note}." for r in team.roles if r.state_note]
    if notes:
        print("", *(one_line(times.within(note)) for note in notes), sep="\n")
    if needs or plain:
        print(f"\nNeeds you: {needs:,}. Other mail: {plain:,}. See `busctl inbox`.")
    if team.reload_needed:
        print("\nConfiguration files have changed. `busctl reload` applies them.")


@verb("revoke coder --reason 'Stuck in a loop'")
@params.role
@click.option("--reason", required=True, metavar="TEXT", help="Kept in the record.")
@params.business
def revoke(role: str, reason: str, business: str | None) -> None:
    """Take a role from its holder at once, and stop the run."""
    revoked = connection().revoke(role, reason, business=business)
    tell(revoked, f"Revoked {role} from the run {short(revoked.run)}.")


@verb("brief", "brief --since 10h")
@click.option(
    "--since", type=params.moment, help="Such as 10h, or 2026-12-24T18:00.  [default: 1d]"
)
@click.option("--all", "whole", is_flag=True, help="Cut no list and no line.")
@params.only_business
def brief(since: str | None, whole: bool, business: str | None) -> None:
    """Show what needs you, and what became of each requirement."""
    bus = connection()
    found = bus.brief(since, _ITEMS_IN_JSON if as_json() else None, business=business)
    if whole:
        found.needs_you = bus.listed(Operator.needs_you, business).items
        found.stuck = bus.listed(Operator.stuck, business).items
        plain = bus.listed(Operator.plain_mail, business).items
        found.claims = [item for item in plain if item.who != BUS]
        found.needs_you_total, found.stuck_total = len(found.needs_you), len(found.stuck)
        found.claims_total = len(found.claims)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_IN_A_PIPE
    tell(found, "\n".join(briefing.all_lines(found) if whole else briefing.lines(found, width)))


@verb("usage", "usage --since 30d --json")
@click.option(
    "--since", type=params.moment, default="7d", show_default=True, help="Or as 2026-12-01."
)
@params.only_business
def usage(since: str, business: str | None) -> None:
    """Show tokens and money by role, requirement, task and day."""
    found = connection().usage(since, business=business)
    tell(found, partial(_draw_usage, found))


def _draw_usage(found: Usage) -> None:
    total = found.total
    print(f"In all: {phrases.spent(total)}.")
    if unpriced := phrases.unpriced(found):
        print(unpriced)
    if total.estimated_tokens:
        print(f"{total.estimated_tokens:,} are estimated, for replies that were cut or unreadable.")
    if total.reported_tokens:
        print(f"{total.reported_tokens:,} are as a harness reported them, not as the bus saw them.")
    _draw_spending("Role", phrases.dearest_first(found.by_role))
    _draw_spending("Requirement", phrases.dearest_first(found.by_requirement))
    _draw_spending("Task", phrases.dearest_first(found.by_task))
    _draw_spending("Day", sorted(found.by_day.items(), reverse=True))
    if found.caps:
        print()
        rows = []
        for cap in found.caps:
            name = f"{cap.business}/{cap.role}" + (f" in {cap.project}" if cap.project else "")
            used, limit = phrases.of_cap(cap, cap.used), phrases.of_cap(cap, cap.limit)
            rows.append((name, used, limit, f"{cap.used / cap.limit:.0%}"))
        print_table(("Cap", "Used today", "Of", ""), rows)
        if total.cached_tokens:
            print("Against a cap, a cached token counts a tenth.")
        if any(cap.project for cap in found.caps):
            print("What a role has used in any project counts against its cap in each.")


def _draw_spending(heading: str, parts: list[tuple[str, Spent]]) -> None:
    if not parts:
        return
    most = max(spent.tokens for _, spent in parts) or 1
    rows = []
    for name, spent in parts[:_ROWS]:
        counts = (spent.tokens, spent.input_tokens, spent.cached_tokens, spent.output_tokens)
        bar = "█" * math.ceil(_BAR_CELLS * spent.tokens / most)
        rows.append((name, *map(rendering.tokens, counts), phrases.cost(spent), bar))
    print()
    print_table((heading, "Tokens", "In", "Cached", "Out", "Money", ""), rows)
    if len(parts) > _ROWS:
        print(f"And {len(parts) - _ROWS} more, which --json lists.")
