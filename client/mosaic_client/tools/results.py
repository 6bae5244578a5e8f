"""A reply as a model reads it: bounded, and with agents' words set apart from the daemon's."""

from typing import Any

import msgspec

from mosaic_client import rendering
from mosaic_schema.decisions import Decision
from mosaic_schema.inert import inert_json
from mosaic_schema.mail import Messages
from mosaic_schema.tasks import Task, Tasks
from mosaic_schema.wire import Reply

#: Under the smallest limit of any harness, which is Pi's 20 KB.
RESULT_BYTES = 18_000


def result(reply: Reply) -> tuple[str, dict[str, Any] | None]:
    """The text, and the same as data where that is small and holds nobody's mail."""
    if isinstance(reply, Messages):
        text = rendering.mail_within(reply.messages, RESULT_BYTES - 200)
        if reply.more:
            text += f"\n\nMore is waiting: call again with after={reply.messages[-1].seq}."
        return text, None
    document = inert_json(msgspec.json.encode(reply).decode())
    data = msgspec.to_builtins(reply) if len(document.encode()) <= RESULT_BYTES else None
    match reply:
        case Decision():
            text = f"id: {reply.id}\n{rendering.decision(reply)}"
        case Task():
            text = rendering.task(reply)
        case Tasks():
            newest_first = reversed(reply.tasks)
            text = "\n".join(map(rendering.task_line, newest_first)) or "There is no such task."
        case _:
            text = document
    return rendering.cut(text, RESULT_BYTES, "the `mosaic` command shows it whole"), data
