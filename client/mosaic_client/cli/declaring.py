"""What a verb of `mosaic` is, and `send`.

Scripts call `send` most. It goes through the relay and loads no client, which halves its time.
"""

import time
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any, NoReturn, get_args

from mosaic_client import console, relay
from mosaic_schema.errors import Usage
from mosaic_schema.inert import short
from mosaic_schema.mail_classes import MailClass

_ATTEMPTS = 3

#: What `--json` prints, and what people read.
Output = tuple[object, str]
Argument = tuple[tuple[str, ...], dict[str, Any]]


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Usage(f"{message}. See `{self.prog} --help`.")


class Verb:
    """The docstring of `action` is its help."""

    def __init__(
        self, action: Callable[[Namespace], Output], name: str, example: str, *arguments: Argument
    ) -> None:
        self.action, self.name, self.example, self.arguments = action, name, example, arguments

    def run(self, words: list[str]) -> None:
        """`words` are those after its name."""
        parser = _Parser(
            prog=f"mosaic {self.name}",
            description=self.action.__doc__,
            epilog=f"example:\n  mosaic {self.name} {self.example}",
            formatter_class=RawDescriptionHelpFormatter,
        )
        for names, settings in self.arguments:
            parser.add_argument(*names, **settings)
        parser.add_argument("--json", action="store_true", help="print one JSON document")
        options = parser.parse_args(words)
        value, text = self.action(options)
        if options.json:
            console.print_json(value)
        else:
            print(text)


def argument(*names: str, **settings: Any) -> Argument:
    return names, settings


def _send(options: Namespace) -> Output:
    """Mail a role."""
    key = relay.fresh_key() if options.key is None else options.key
    parameters = {
        "to": options.role,
        "body": console.text_or_stdin(options.text),
        "key": key,
        "class": options.class_,
        "inReplyTo": options.reply_to,
        "corrects": options.corrects,
        "decision": options.decision,
    }
    for attempt in range(_ATTEMPTS):
        try:
            sent = relay.call("Send", parameters, time.monotonic() + relay.REPLY_SECONDS)
        except OSError as error:
            if attempt == 0 and isinstance(error, relay.NotConnected):
                raise relay.unreachable(relay.agent_socket(), error) from None
        else:
            return sent, f"Sent {', '.join(map(short, sent['ids']))}."
    raise relay.outcome_unknown("Send", key)


DECISION = argument("--decision", metavar="ID", help="an approved decision, where one is needed")
SEND = Verb(
    _send,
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
