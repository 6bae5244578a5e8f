"""Requirements: the human's own words under a name."""

from typing import Annotated, Literal

from msgspec import Meta, field

from mosaic_schema import limits
from mosaic_schema.errors import InvalidParameter, TextTooLong
from mosaic_schema.wire import Id, Reply, Request, Scoped, Seq, Text

Source = Annotated[str, Meta(description="The address of the issue that it was copied from.")]


class Cited(Reply, omit_defaults=True):
    """The requirement that a task cites. It has no text if the human has given none."""

    ref: str
    text: str | None
    dropped: bool | None = None
    source: Source | None = None


class Wording(Reply):
    """A text that a requirement has had."""

    at: str
    text: str


class CitingTask(Reply):
    ref: str
    title: str
    state: str
    assignee: str | None


class Requirement(Reply):
    """A name with its text and its tasks. `text` and `at` are null if only tasks cite the name."""

    ref: str
    text: str | None
    business: str
    at: str | None
    dropped: bool
    tasks: list[CitingTask]
    earlier: Annotated[list[Wording], Meta(description="Not in a listing.")] | None = None
    source: Source | None = None


class Requirements(Reply):
    requirements: list[Requirement]
    next: Annotated[int, Meta(description="Pass as `skip` for the rest.")] | None = None


class ReadRequirements(Request):
    ref: Id | None = None
    skip: Seq | None = None


class ReadRequirementsIn(ReadRequirements, kw_only=True):
    dropped: Annotated[bool, Meta(description="Lists the dropped ones too.")] | None = None
    business: Id | None = None


class AddRequirement(Scoped):
    text: Text
    ref: Annotated[Id, Meta(description="By default, the next free REQ-n.")] | None = None


class AmendRequirement(Scoped):
    ref: Id
    text: Annotated[Text, Meta(description="The whole new text.")]


class DropRequirement(Scoped):
    ref: Id
    reason: Text | None = None


class RequirementChanged(Reply):
    ref: str
    change: Literal["added", "amended", "unchanged", "dropped"]
    told: Annotated[list[str], Meta(description="The roles that have it as mail.")]
    #: Of a drop: the open tasks that ended with it, and for each that could not, the reason.
    cancelled: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)


def storable(text: str) -> str:
    """The same words, without a byte order mark and with plain line ends. Or a refusal."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise InvalidParameter("The requirement is blank. Say what you want.", parameter="text")
    if "\0" in text:
        message = "The requirement has a NUL character, so it is not plain text. Save it as UTF-8."
        raise InvalidParameter(message, parameter="text")
    if (size := len(text.encode(errors="replace"))) > limits.REQUIREMENT_BYTES:
        raise too_long(f"this has {size:,}")
    return text


def too_long(how_long: str) -> TextTooLong:
    return TextTooLong(
        f"A requirement may have {limits.REQUIREMENT_BYTES:,} bytes, and {how_long}. "
        "Split it into several, or commit the document and name its path in a short one."
    )
