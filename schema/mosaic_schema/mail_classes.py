"""The classes of mail. They stand apart from the types, so that naming one needs no msgspec."""

from typing import Literal

MailClass = Literal[
    "INFO",
    "REQUEST",
    "REPLY",
    "ASSIGNMENT",
    "REVIEW-REQUEST",
    "REVIEW-RESULT",
    "DECISION",
    "BLOCKED",
]
