"""The verbs with which the human answers and instructs."""

from functools import partial
from itertools import groupby
from typing import get_args

import click

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import as_json, connection, tell, verb
from mosaic_broker.cli.tasks import page_diff
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.views import phrases
from mosaic_broker.views.tables import print_table
from mosaic_client import rendering
from mosaic_client.blocking import all_decisions
from mosaic_client.console import print_json, text_or_stdin
from mosaic_schema.briefs import Listed
from mosaic_schema.decisions import Decision
from mosaic_schema.inert import one_line, short
from mosaic_schema.mail import Message
from mosaic_schema.mail_classes import MailClass
from mosaic_schema.operator import Operator
from mosaic_schema.wire import HUMAN

_PAGE_ITEMS = 50
#: How each kind of listed item is drawn. Any other takes one line.
_LAYOUTS = {"decision": "decision", "mail": "letter", "notice": "letter"}


@verb("inbox", "inbox --page 2", "inbox coder")
@click.argument("role", required=False)
@click.option("--role", "named", hidden=True)
@click.option(
    "--page",
    "number",
    type=click.IntRange(1, 10**9),
    default=1,
    help=f"Each has {_PAGE_ITEMS} of what needs you, and of your other mail.",
)
@params.only_business
def inbox(role: str | None, named: str | None, number: int, business: str | None) -> None:
    """Show what needs you and your other mail, or look at a role's.

    Looking marks nothing as delivered or read.
    """
    bus = connection()
    role = role or named
    decisions = [
        decision
        for decision in all_decisions(bus.open_decisions)
        if role in (None, decision.route_to) and business in (None, decision.business)
    ]
    several = len(bus.status().projects) > 1
    if role not in (None, HUMAN):
        messages = bus.waiting_mail(role, business)
        waiting = {"decisions": decisions, "messages": messages}
        tell(waiting, partial(_draw_for_role, decisions, messages, several))
    elif as_json():
        needs = bus.listed(Operator.needs_you, business).items
        messages = bus.waiting_mail(role, business)
        print_json({"decisions": decisions, "messages": messages, "needsYou": needs})
    else:
        _draw_for_human(bus, decisions, number, business, several)


def _draw_for_role(decisions: list[Decision], messages: list[Message], several: bool) -> None:
    from mosaic_broker.views import blocks

    _draw_decisions(decisions, several)
    blocks.mail(messages, with_business=several)
    if not decisions and not messages:
        print("Nothing is waiting.")


def _draw_for_human(
    bus: LocalBus, decisions: list[Decision], number: int, business: str | None, several: bool
) -> None:
    skip = (number - 1) * _PAGE_ITEMS
    by_id = {decision.id: decision for decision in decisions}
    needs = bus.needs_you(skip, _PAGE_ITEMS, business=business)
    plain = bus.plain_mail(skip, _PAGE_ITEMS, business=business)
    if not (needs.total or plain.total or decisions):
        print("Nothing is waiting.")
    for heading, listing in (("Needs you", needs), ("Other mail", plain)):
        if listing.total:
            title = f"{heading}: {listing.total:,}"
            if 0 < len(listing.items) < listing.total:
                title += f", of which {skip + 1:,} to {skip + len(listing.items):,}"
            click.secho(title, bold=True)
        for layout, items in groupby(listing.items, lambda item: _LAYOUTS.get(item.kind, "line")):
            _draw_items(bus, layout, list(items), by_id, several)
        if listing.more:
            print(f"`busctl inbox --page {number + 1}` shows the next.\n")
    listed = {item.id for item in needs.items}
    others = [each for each in decisions if each.route_to != HUMAN and each.id not in listed]
    if others and number == 1:
        click.secho(f"With an arbiter: {len(others):,}", bold=True)
        _draw_decisions(others, several)


def _draw_items(
    bus: LocalBus, layout: str, items: list[Listed], decisions: dict[str, Decision], several: bool
) -> None:
    from mosaic_broker.views import blocks

    if layout == "decision":
        found = (decisions.get(item.id) or bus.show(item.id).decision for item in items)
        _draw_decisions([decision for decision in found if decision], several)
    elif layout == "letter":
        blocks.mail([bus.message(item.id) for item in items], with_business=several)
    else:
        rows = [
            (i.reason, phrases.age(i.at), phrases.role_name(i.business, i.id, several), i.text)
            for i in items
        ]
        print_table(("Why", "Age", "Of", "What"), rows)
        print()


def _draw_decisions(decisions: list[Decision], several: bool) -> None:
    rows = []
    for decision in decisions:
        matter = rendering.matter(decision)
        if not decision.action:
            matter = rendering.gist(matter, 200)
        sender = phrases.role_name(decision.business, decision.raised_by_role, several)
        keys = " ".join(option.key for option in decision.options)
        age = phrases.age(decision.at)
        rows.append((short(decision.id), age, sender, decision.route_to, keys, matter))
        remarks = []
        if decision.kind == "question":  # `resolve` takes the key, which may say nothing.
            remarks = [f"{option.key}: {one_line(option.text, 100)}" for option in decision.options]
        remarks.append(rendering.consequence(decision))
        rows += [("", "", "", "", "", remark) for remark in remarks]
    if rows:
        print_table(("Id", "Age", "From", "For", "Options", "Decision"), rows)
        print("\n`busctl open ID` shows one in full, and `busctl resolve ID CHOICE` answers it.\n")


@verb("open 9c41", "open 9c41 --diff", name="open")
@params.decision
@click.option("--diff", is_flag=True, help="Page through the change of a push or a landing.")
def open_decision(id: str, diff: bool) -> None:
    """Show a decision with its related mail, and mark it seen."""
    bus = connection()
    opened = bus.open(id)
    if diff:
        found = bus.diff(decision=id)
        tell(found, partial(page_diff, found))
        return

    def draw() -> None:
        from mosaic_broker.views import blocks

        print(rendering.decision(opened.decision), end="\n\n")
        blocks.mail(opened.related)

    tell(opened, draw)


@verb("resolve 9c41 approve", "resolve 9c41 deny --note 'Not before Monday.'")
@params.decision
@click.argument("choice", shell_complete=params.complete_choices)
@click.option("--note", metavar="TEXT", help="Goes to the role that asked.")
def resolve(id: str, choice: str, note: str | None) -> None:
    """Answer a decision with one of its options."""
    decision = connection().resolve(id, choice, note)
    tell(decision, f"{decision.choice}: {rendering.gist(rendering.matter(decision), 200)}")


@verb("answer 9c41 'Neither. Keep it in the session.'")
@params.decision
@click.argument("text")
def answer(id: str, text: str) -> None:
    """Answer an agent's question in your own words. TEXT `-` reads stdin."""
    decision = connection().answer(id, text_or_stdin(text))
    tell(decision, f"Answered {decision.raised_by_role}.")


@verb("send pm 'Build REQ-7 next.'", "send all - < notice.txt", "send coder Yes --reply-to 3f2a")
@params.role
@click.argument("text")
@click.option("--class", "class_", type=click.Choice(get_args(MailClass), case_sensitive=False))
@click.option("--reply-to", "in_reply_to", metavar="ID", help="Also acknowledges that message.")
@click.option("--corrects", metavar="ID", help="A message of yours that was wrong.")
@click.option("--key", help="Sending again with the same key stores nothing new.")
@params.business
def send(role: str, text: str, class_: MailClass | None, **fields: str | None) -> None:
    """Mail a role, or `all`. TEXT `-` reads stdin.

    A line that opens with a name such as `REQ-1:` makes a requirement, or adds to it.
    """
    sent = connection().send(role, text_or_stdin(text), class_=class_, **fields)
    made = map(phrases.requirement_changed, sent.requirements)
    tell(sent, "\n".join([f"Sent {', '.join(map(short, sent.ids))}.", *made]))


@verb("ack 3f2a 77b0", "ack --thread 3f2a", "ack --plain")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--thread", metavar="ID", help="The whole thread that this message is in.")
@click.option("--plain", is_flag=True, help="All mail that asks nothing of you.")
@params.only_business
def ack(ids: tuple[str, ...], thread: str | None, plain: bool, business: str | None) -> None:
    """Acknowledge your mail, which takes it out of your inbox."""
    if not (ids or thread or plain):
        raise click.UsageError("Give the ids of the mail, or --thread, or --plain.")
    bus = connection()
    newest_plain = bus.plain_mail(limit=1, business=business).items if plain else []
    plain_up_to = newest_plain[0].id if newest_plain else None
    thread_up_to = bus.thread(thread, limit=1).newest.id if thread else None
    done = bus.ack(list(ids))
    if thread_up_to or plain_up_to:
        done.count += bus.ack_up_to(thread_up_to, plain_up_to, business=business).count
    tell(done, f"Acknowledged {done.count:,}.")
