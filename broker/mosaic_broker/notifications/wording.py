"""A message as a notification, in which nothing can ping anyone, link anywhere or be markup."""

import re

from mosaic_client import rendering
from mosaic_schema.decisions import Decision
from mosaic_schema.inert import inert, short
from mosaic_schema.mail import Message
from mosaic_schema.wire import BUS

# Each service has its own markup and its own escapes, but none gives these look-alikes a meaning.
_FULL_WIDTH = {ord(sign): ord(sign) + 0xFEE0 for sign in "@<>[]*_~`|#&\\{}"}
_COLON = re.compile(r":(?=\S)")  # As in a link, or an emoji's code.
_CHARACTERS, _LINES = 900, 15


def notification(message: Message, decision: Decision | None, desk: str | None) -> tuple[str, str]:
    """The title and the body. `decision` is the one that the message is about.

    `desk` is the address of the web desk. The link to it is the bus's own, and the only one.
    """
    what = "Decision" if message.class_ == "DECISION" and message.decision else "Mail"
    title = f"{what} from {message.from_role} in {message.business}"
    text = inert("\n".join(filter(None, [message.body, decision.question if decision else None])))
    room = 2 if message.from_role == BUS and message.class_ == "INFO" else 1  # The brief.
    shown = "\n".join(text[: _CHARACTERS * room].split("\n")[: _LINES * room])
    lines = [f"│ {line}" for line in (shown + "…" * (shown != text)).split("\n")]
    if decision and decision.state == "open":
        lines.append(rendering.consequence(decision))
    way = f"open {short(message.decision)}" if message.decision else f"show {short(message.id)}"
    page = f"decisions/{message.decision}" if message.decision else f"mail/{message.id}"
    link = f"\n{desk}/{page}" if desk else ""
    return plain(title), plain("\n".join([*lines, f"busctl {way}"])) + link


def plain(text: str) -> str:
    return _COLON.sub("\uff1a", text.translate(_FULL_WIDTH))
