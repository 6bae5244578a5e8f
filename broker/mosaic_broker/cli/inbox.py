"""The verbs with which the human answers and instructs."""

from functools import partial
from typing import get_args

import click

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import connection, tell, verb
from mosaic_broker.cli.tasks import page
from mosaic_broker.views import phrases
from mosaic_client import rendering
from mosaic_client.blocking import all_decisions
from mosaic_client.console import text_or_stdin
from mosaic_schema.decisions import Decision
from mosaic_schema.inert import one_line, short
from mosaic_schema.mail import Message
from mosaic_schema.mail_classes import MailClass


@verb("inbox", "inbox coder")
@click.argument("role", required=False)
@click.option("--role", "named", hidden=True)
@params.only_business
def inbox(role: str | None, named: str | None, business: str | None) -> None:
    """Show open decisions and your mail, or look at a role's.

    Looking marks nothing as delivered or read.
    """
    bus = connection()
    role = role or named
    decisions = [
        decision
        for decision in all_decisions(bus.open_decisions)
        if role in (None, decision.route_to) and business in (None, decision.business)
    ]
    messages = bus.waiting_mail(role, business)
    several = len(bus.status().projects) > 1
    waiting = {"decisions": decisions, "messages": messages}
    tell(waiting, partial(_draw, decisions, messages, several))


def _draw(decisions: list[Decision], messages: list[Message], several: bool) -> None:
    from mosaic_broker.views import blocks

    if decisions:
        rows = []
        for decision in decisions:
            matter = rendering.matter(decision)
            if not decision.action:
                matter = one_line(matter, 200)
            sender = phrases.role_name(decision.business, decision.raised_by_role, several)
            keys = " ".join(option.key for option in decision.options)
            age = phrases.age(decision.at)
            rows.append((short(decision.id), age, sender, decision.route_to, keys, matter))
            rows.append(("", "", "", "", "", rendering.consequence(decision)))
        phrases.table(("Id", "Age", "From", "For", "Options", "Decision"), rows)
        print("\n`busctl open ID` shows one in full, and `busctl resolve ID CHOICE` answers it.\n")
    blocks.mail(messages, with_business=several)
    if not decisions and not messages:
        print("Nothing is waiting.")


@verb("open 9c41", "open 9c41 --diff", name="open")
@params.decision
@click.option("--diff", is_flag=True, help="Page through the change of a push or a landing.")
def open_decision(id: str, diff: bool) -> None:
    """Show a decision with its related mail, and mark it seen."""
    opened = connection().open(id)
    if diff:
        found = connection().diff(decision=id)
        tell(found, partial(page, found))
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
    tell(decision, f"{decision.choice}: {one_line(rendering.matter(decision), 200)}")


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


@verb("ack 3f2a 77b0")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def ack(ids: tuple[str, ...]) -> None:
    """Acknowledge your mail, which takes it out of your inbox."""
    tell(connection().ack(list(ids)), f"Acknowledged {len(ids)}.")
