"""The verb that scripts call most. It goes through the relay, and so starts in half the time."""

import time
from argparse import Namespace
from typing import get_args

from mosaic_client import failures, relay
from mosaic_client.address import agent_socket
from mosaic_client.cli.verbs import DECISION, Output, argument, clientless_verb
from mosaic_client.console import text_or_stdin
from mosaic_schema.inert import short
from mosaic_schema.mail_classes import MailClass

_ATTEMPTS, _REPLY_SECONDS = 3, 120


@clientless_verb(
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
def send(options: Namespace) -> Output:
    """Mail a role."""
    key = failures.fresh_key() if options.key is None else options.key
    parameters = {
        "to": options.role,
        "body": text_or_stdin(options.text),
        "key": key,
        "class": options.class_,
        "inReplyTo": options.reply_to,
        "corrects": options.corrects,
        "decision": options.decision,
    }
    for attempt in range(_ATTEMPTS):
        try:
            sent = relay.call("Send", parameters, time.monotonic() + _REPLY_SECONDS)
        except OSError as error:
            if attempt == 0 and isinstance(error, relay.NotConnected):
                raise failures.unreachable(agent_socket(), error) from None
        else:
            return sent, f"Sent {', '.join(map(short, sent['ids']))}."
    raise failures.unknown("Send", key)
