"""The verbs for mail."""

from argparse import Namespace

from mosaic_client import rendering
from mosaic_client.blocking import Client
from mosaic_client.cli.verbs import Output, argument, verb
from mosaic_client.paging import all_messages
from mosaic_schema.inert import quoted, short
from mosaic_schema.mail import Messages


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


@verb("search", "tax table", argument("word", nargs="+", help="end one with * for a prefix"))
def search(bus: Client, options: Namespace) -> Output:
    """Search your role's mail, newest first."""
    found = bus.search_mail(" ".join(options.word))
    lines = (f"{short(h.id)} from {h.role}, {h.at}\n{quoted(h.excerpt)}" for h in found.hits)
    return found, "\n".join(lines) or "No mail has those words."
