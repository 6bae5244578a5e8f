"""Takes the human's mail and decisions to Discord. What an agent wrote stands in a code block."""

import json
from dataclasses import dataclass
from typing import Any

from mosaic_broker.config.model import Business
from mosaic_broker.config.variables import QUESTION
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import routing
from mosaic_broker.integrations.channels import HEADINGS, Arrived, Channel, body_of, plain
from mosaic_broker.integrations.discord.api import Failed, Rest
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.passkeys import queries as passkey_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import Sort
from mosaic_client import rendering
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.inert import inert, one_line, short
from mosaic_schema.mail import Message
from mosaic_schema.wire import HUMAN

Body = dict[str, Any]

#: Of Discord's 2,000, the rest is for the bus's own words.
_ROOM, _LONGEST_TARGET, _LABEL = 1400, 700, 70
_NO_PREVIEWS, _ROW, _BUTTON = 4, 1, 2
_BLUE, _GREY, _GREEN = 1, 2, 3


@dataclass(frozen=True)
class DirectMessage(Channel):
    async def attempt(self, tx: Ledger, message: Message) -> Arrived:
        business = self.config.business(self.business)
        id = message.decision
        if id:
            found = decision_queries.get(tx, id)
            body = decision(found, why_not_here(tx, business, found), self.desk(tx))
        else:
            body = letter(message, mail_queries.sort_of(tx, message.seq), self.desk(tx))
        # With this, a second try after a lost answer or a crash makes no second message.
        body |= {"nonce": message.id.replace("-", "")[:25], "enforce_nonce": True}
        rest = Rest.of(self.config, business)
        opened = await rest.call("POST", "/users/@me/channels", {"recipient_id": self.address})
        try:
            channel = opened["id"]
            posted = (await rest.call("POST", f"/channels/{channel}/messages", body))["id"]
        except KeyError:
            raise Failed("Discord's answer cannot be read") from None

        def settle(tx: Ledger) -> None:
            now = decision_queries.get(tx, id) if id else None
            if now and now.state != "open":  # It has closed meanwhile.
                routing.update_posts(tx, now)

        return Arrived(f"{channel}/{posted}", settle)


def letter(message: Message, sort: Sort, desk: str | None) -> Body:
    way = f"<{desk}/mail/{message.id}>" if desk else f"`busctl show {short(message.id)}`"
    heading = f"**{HEADINGS[sort]}** from `{message.from_role}` in `{message.business}`"
    return _body([heading, _block(body_of(message), _ROOM), way], [])


def decision(found: Decision, why_not: str | None, desk: str | None) -> Body:
    """`why_not` says why it cannot be answered here."""
    lines = [f"**Decision {short(found.id)}** from `{found.raised_by_role}` in `{found.business}`"]
    target = _target(found)[:_LONGEST_TARGET] if found.action else ""
    if found.action:
        lines.append(f"`{found.action}` on\n```\n{target}\n```")
    said = [f"{found.question[:600]}…" if len(found.question) > 600 else found.question]
    options = [_label(found, each) for each in found.options if not found.action]
    if found.change:
        said += rendering.change(found.change)
    listed = _block("\n".join(options), _ROOM // 2 + 300) if options else ""
    consequence = plain(rendering.consequence(found))
    lines += [_block("\n".join(said), _ROOM - _size(target + listed + consequence)), listed]
    way = f"<{desk}/decisions/{found.id}>" if desk else f"`busctl open {short(found.id)}`"
    if found.state != "open":
        return _body([*lines, f"**Closed:** {_ending(found)}"], [])
    cut = None if fits(found) else "The target is too long to show, so approve it elsewhere."
    buttons = []
    for number, option in enumerate(found.options):
        if not why_not and not (cut and option.approves):
            usual = _BLUE if option.key == found.recommendation else _GREY
            style = _GREEN if option.approves else usual
            id = f"{found.id}/{number}"
            buttons.append(
                {"type": _BUTTON, "style": style, "label": _label(found, option), "custom_id": id}
            )
    return _body([*lines, consequence, why_not or cut or "", way], buttons)


def _label(found: Decision, option: Option) -> str:
    """The key of an action's option is the bus's own word. Any other key may say nothing."""
    if found.action:
        return option.key
    text = plain(one_line(option.text))
    return f"{found.options.index(option) + 1}. {_shortened(text, _LABEL)}"


def _ending(found: Decision) -> str:
    who = "you" if found.closed_by == HUMAN else f"`{found.closed_by}`"
    keys = [option.key for option in found.options]
    if found.outcome or not (found.choice or found.state == "answered"):
        return found.outcome or found.state
    if found.action:
        return f"{'denied' if found.state == 'denied' else 'approved'} by {who}"
    how = f"option {keys.index(found.choice) + 1}" if found.choice else "answered in words"
    return f"{how}, by {who}"


def fits(found: Decision) -> bool:
    return len(_target(found)) <= _LONGEST_TARGET


def _target(found: Decision) -> str:
    """In ASCII and in quotes, so that nothing in it is invisible, looks like another or ends it."""
    return json.dumps(found.target).replace("`", "\\u0060")


def _block(text: str, room: int) -> str:
    return f"```\n{_shortened(plain(inert(text[: 2 * room])), room)}\n```"


def _shortened(text: str, size: int) -> str:
    """Discord counts a text in UTF-16 units."""
    shown = text.encode("utf-16-le")[: 2 * size].decode("utf-16-le", "ignore")
    return text if shown == text else f"{shown}…"


def _size(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _body(lines: list[str], buttons: list[Body]) -> Body:
    rows = [{"type": _ROW, "components": buttons[at : at + 5]} for at in range(0, len(buttons), 5)]
    quiet = {"allowed_mentions": {"parse": []}, "flags": _NO_PREVIEWS}
    return {"content": "\n".join(filter(None, lines)), "components": rows, **quiet}


def why_not_here(tx: Ledger, business: Business, decision: Decision) -> str | None:
    """None if it can be answered in Discord."""
    if decision.action in passkey_queries.required(tx).get(business.id, ()):
        return "This needs your passkey."
    if (decision.action or QUESTION) not in business.settings.discord_answerable:
        return "This is not in `discord.answerable`."
    return None
