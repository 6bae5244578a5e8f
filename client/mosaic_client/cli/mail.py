"""The verbs for mail."""

from argparse import Namespace
from typing import get_args

from mosaic_client import rendering
from mosaic_client.blocking import Client
from mosaic_client.cli.verbs import DECISION, Output, argument, verb
from mosaic_client.console import text_or_stdin
from mosaic_client.paging import all_messages
from mosaic_schema.inert import short
from mosaic_schema.mail import MailClass, Messages


@verb(
    "send",
    "reviewer 'The branch is ready.' --class REQUEST",
    argument("role", help="a role, human, or all"),
    argument("text", help="the body, or - to read it from stdin"),
    argument("--class", dest="class_", type=str.upper, choices=get_args(MailClass)),
    argument("--reply-to", metavar="ID", help="answer this message, which acknowledges it"),
    argument("--corrects", metavar="ID", help="correct a message that your role sent"),
    argument("--key", help="sending again with the same key stores nothing new"),
    DECISION,
)
def send(bus: Client, options: Namespace) -> Output:
    """Mail a role."""
    sent = bus.send(
        options.role,
        text_or_stdin(options.text),
        key=options.key,
        class_=options.class_,
        in_reply_to=options.reply_to,
        corrects=options.corrects,
        decision=options.decision,
    )
    return sent, f"Sent {', '.join(map(short, sent.ids))}."


@verb(
    "inbox",
    "--wait 600",
    argument("--wait", type=float, metavar="SECONDS", help="wait for mail that is new to this run"),
)
def inbox(bus: Client, options: Namespace) -> Output:
    """Show all your unacknowledged mail, oldest first."""
    first = bus.inbox(wait_seconds=options.wait)
    if first.more or (options.wait and first.messages):  # A wait's page may start at the new mail.
        first = Messages(all_messages(lambda after: bus.inbox(after=after)))
    return {"messages": first.messages}, rendering.mail(first.messages)


@verb("ack", "3f2a91c0 77b0", argument("id", nargs="+"))
def ack(bus: Client, options: Namespace) -> Output:
    """Acknowledge mail that you have dealt with."""
    return bus.ack(options.id), f"Acknowledged {len(options.id)}."


@verb("thread", "3f2a91c0", argument("id", help="any message of the thread"))
def thread(bus: Client, options: Namespace) -> Output:
    """Show your role's part of a thread."""
    messages = all_messages(lambda after: bus.thread(options.id, after))
    return {"messages": messages}, rendering.mail(messages)
