"""Git through the bus: a run's way to its `origin`, and a change as a person reads it."""

from typing import Annotated, Literal

from msgspec import Meta

from mosaic_schema.wire import Id, Reply, Request, Scoped, Seq


class Commit(Reply):
    hash: str
    author: str
    subject: str


class ChangedFile(Reply):
    """The counts of lines are absent for a binary file."""

    path: str
    added: int | None = None
    removed: int | None = None


class Concern(Reply):
    """Why a change is put to the human, although a standing approval is in force."""

    kind: Literal["guarded", "large", "restored", "changed-tests", "untested", "denied", "amended"]
    text: str


class Changeset(Reply):
    """What moving a ref from `base` to `commit` does. The two lists may be cut short."""

    base: str | None
    commit: str
    commits: list[Commit]
    commit_count: int
    files: list[ChangedFile]
    file_count: int
    added: int
    removed: int
    dropped: Annotated[int, Meta(description="The commits that the ref would lose.")]
    policy: Annotated[bool, Meta(description="It changes something in `.mosaic/`.")]
    verdict: str = "not reviewed"
    suites: str = "not run"
    own_tests: (
        Annotated[str, Meta(description="How the branch's own tests fare, if it alters any.")]
        | None
    ) = None
    concerns: list[Concern] | None = None


class ConnectGit(Request):
    service: Literal["upload-pack", "receive-pack"]


class GitConnected(Reply):
    push_megabytes: int


class ReadLargeFile(Request):
    oid: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64, description="Its SHA-256.")]
    size: Seq


class ReadDiff(Scoped):
    ref: Annotated[Id, Meta(description="A task, for its latest candidate.")] | None = None
    decision: Annotated[Id, Meta(description="A push or a landing, in place of a task.")] | None = (
        None
    )
    project: Id | None = None
    offset: Annotated[Seq, Meta(description="Asks for one page, from this byte on.")] | None = None


class Diff(Reply):
    change: Changeset
    text: str
    next: Annotated[int, Meta(description="The offset of the next page.")] | None = None
