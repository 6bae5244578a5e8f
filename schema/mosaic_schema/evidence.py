"""Checkpoints and backups: what is kept elsewhere, to check the record against or to restore it."""

from typing import Annotated

from msgspec import Meta

from mosaic_schema.wire import Reply, Request, Text


class Checkpointed(Reply):
    checkpoint: Annotated[str, Meta(description="The last row of each store, with its hash.")]


class Backup(Request):
    directory: Annotated[Text, Meta(description="Absolute, and new or empty.")]


class Copied(Reply):
    """How far a backup has come, in bytes."""

    copied: int
    total: int
    finished: bool = False


class Adopted(Reply):
    sequences: Annotated[list[int], Meta(description="Of the reports that were taken in now.")]
