"""Mail and decisions as Discord's messages. What an agent wrote stands in a block of code."""

import json
from typing import Any

from mosaic_broker.notifications.wording import plain
from mosaic_client import rendering
from mosaic_schema.decisions import Decision
from mosaic_schema.inert import inert, one_line, short
from mosaic_schema.mail import Message

Body = dict[str, Any]

#: Of Discord's 2,000, the rest is for the bus's own words.
_ROOM, _LONGEST_TARGET = 1400, 700
_NO_PREVIEWS, _ROW, _BUTTON = 4, 1, 2
_BLUE, _GREY, _GREEN = 1, 2, 3


def letter(message: Message, desk: str | None) -> Body:
    way = f"<{desk}/mail/{message.id}>" if desk else f"`busctl show {short(message.id)}`"
    heading = f"**Mail** from `{message.from_role}` in `{message.business}`"
    return _body([heading, _block(message.body, _ROOM), way], [])


def decision(found: Decision, why_not: str | None, desk: str | None) -> Body:
    """`why_not` says why it cannot be answered here."""
    lines = [f"**Decision {short(found.id)}** from `{found.raised_by_role}` in `{found.business}`"]
    target = _target(found)[:_LONGEST_TARGET] if found.action else ""
    if found.action:
        lines.append(f"`{found.action}` on\n```\n{target}\n```")
    said = [found.question[:600] + "…" * bool(found.question[600:])]
    options = [
        f"{each.key}: {one_line(each.text, 70)}" for each in found.options if not found.action
    ]
    said += rendering.change(found.change) if found.change else []
    listed = _block("\n".join(options), _ROOM // 2 + 300) if options else ""
    consequence = plain(rendering.consequence(found))
    lines += [_block("\n".join(said), _ROOM - _size(target + listed + consequence)), listed]
    way = f"<{desk}/decisions/{found.id}>" if desk else f"`busctl open {short(found.id)}`"
    if found.state != "open":
        how = f"`{found.choice}`, by `{found.closed_by}`" if found.choice else found.state
        return _body([*lines, f"**Closed:** {how}"], [])
    cut = None if fits(found) else "The target is too long to show, so approve it elsewhere."
    buttons = [
        {
            "type": _BUTTON,
            "style": _GREEN
            if option.approves
            else _BLUE
            if option.key == found.recommendation
            else _GREY,
            "label": option.key,
            "custom_id": f"{found.id}/{number}",
        }
        for number, option in enumerate(found.options)
        if not why_not and not (cut and option.approves)
    ]
    return _body([*lines, consequence, why_not or cut or "", way], buttons)


def fits(found: Decision) -> bool:
    return len(_target(found)) <= _LONGEST_TARGET


def _target(found: Decision) -> str:
    """In ASCII and in quotes, so that nothing in it is invisible, looks like another or ends it."""
    return json.dumps(found.target).replace("`", "\\u0060")


def _block(text: str, room: int) -> str:
    whole = plain(inert(text[: 2 * room]))
    shown = whole.encode("utf-16-le")[: 2 * room].decode("utf-16-le", "ignore")
    return f"```\n{shown}{'…' * (shown != whole)}\n```"


def _size(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _body(lines: list[str], buttons: list[Body]) -> Body:
    rows = [{"type": _ROW, "components": buttons[at : at + 5]} for at in range(0, len(buttons), 5)]
    quiet = {"allowed_mentions": {"parse": []}, "flags": _NO_PREVIEWS}
    return {"content": "\n".join(filter(None, lines)), "components": rows, **quiet}
