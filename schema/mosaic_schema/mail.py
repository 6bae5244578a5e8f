"""Mail between roles."""

from typing import Annotated

from msgspec import Meta, field

from mosaic_schema.mail_classes import MailClass
from mosaic_schema.requirements import RequirementChanged
from mosaic_schema.wire import Id, Limit, Reply, Request, Scoped, Seconds, Seq, Text

Key = Annotated[Id, Meta(description="The same key and payload again give the first receipt.")]
Since = Annotated[
    float,
    Meta(ge=0, le=2**35, description="On a retry, the Unix time at which the wait first began."),
]
Approval = Annotated[Id, Meta(description="An approved decision, if one was required.")]


class Message(Reply):
    """One message. The daemon stamped everything but the class and the body."""

    seq: int
    id: str
    at: str
    business: str
    from_role: str
    from_run: str | None
    to_role: str
    class_: str = field(name="class")
    in_reply_to: str | None
    corrects: str | None
    decision: str | None
    task_ref: str | None
    body: str
    requirement_at: (
        Annotated[int, Meta(description="From this character on, the bus wrote the body.")] | None
    ) = None


class Send(Request):
    to: Annotated[Id, Meta(description="A role of your team, `human`, or `all`.")]
    body: Text
    key: Key | None = None
    class_: MailClass | None = field(name="class", default=None)
    in_reply_to: Annotated[Id, Meta(description="The message you answer.")] | None = None
    corrects: Annotated[Id, Meta(description="A message of yours that was wrong.")] | None = None
    decision: Approval | None = None


class Instruct(Send, kw_only=True):
    business: Id | None = None


class Sent(Reply):
    id: str
    ids: list[str]


class Instructed(Sent):
    requirements: list[RequirementChanged]


class Fetch(Request):
    wait_seconds: Annotated[Seconds, Meta(description="Wait this long for new mail.")] | None = None
    limit: Limit | None = None
    after: Annotated[Seq, Meta(description="Continue after this `seq`.")] | None = None
    waiting_since: Since | None = None


class Look(Scoped):
    role: Id | None = None
    limit: Limit | None = None
    after: Seq | None = None


class Messages(Reply):
    messages: list[Message]
    more: bool = False


class Ack(Request):
    ids: list[Id]


class ReadThread(Request):
    id: Annotated[Id, Meta(description="Any message of the thread.")]
    after: Seq | None = None


class OpenThread(ReadThread):
    """With a `limit` and no cursor, the page is the one that holds the message `id`."""

    before: Seq | None = None
    limit: Limit | None = None


class Thread(Messages, kw_only=True):
    """A page of it, oldest first. `more` and `earlier` say whether it goes on at either end."""

    earlier: bool
    total: int
    unread: Annotated[int, Meta(description="In the whole thread, for the human.")]
    newest: Message
    reply_to: Annotated[Message, Meta(description="The newest that can be answered.")] | None


class AckUpTo(Scoped):
    """Each bound is a message that was shown, so nothing that came after it is cleared unseen."""

    thread_up_to: (
        Annotated[Id, Meta(description="This message, and those before it in its thread.")] | None
    ) = None
    plain_up_to: (
        Annotated[Id, Meta(description="All mail that asks nothing, up to this message.")] | None
    ) = None


class Acknowledged(Reply):
    count: int
