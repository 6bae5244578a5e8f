"""What a forge tells, in the same form for each."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

#: `fast-forward` puts exactly the pull request's head on the branch.
Method = Literal["fast-forward", "squash", "rebase", "rebase-merge", "merge"]
#: A result that is unknown, or says nothing of the change, is `waiting`.
CheckState = Literal["passed", "failed", "waiting"]
Verdict = Literal["approve", "changes"]

_PREFERRED: dict[str, tuple[Method, ...]] = {
    "squash": ("fast-forward", "squash", "rebase", "merge", "rebase-merge"),
    "merge": ("fast-forward", "merge", "squash", "rebase", "rebase-merge"),
}


class Rules(Struct, frozen=True):
    """What it takes to get a change onto a branch, as far as the token may see."""

    protected: bool
    methods: list[Method]
    #: Whether the token may push a branch, and merge into this one.
    may_push: bool
    may_merge: bool
    has_issues: bool
    #: Globs for the names of the checks that must pass.
    checks: list[str] = []
    approvals: int = 0
    up_to_date: bool = False
    signatures: bool = False
    merge_queue: bool = False
    #: The forge's names for rules that the bus does nothing to meet.
    others: list[str] = []

    def method_for(self, landing_method: str) -> Method | None:
        return next((each for each in _PREFERRED[landing_method] if each in self.methods), None)


class PullRequest(Struct, frozen=True):
    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    head: str
    base: str
    #: What the forge has against merging it now, in GitHub's words: `draft`, `blocked` and more.
    objection: str | None = None
    merged_as: str | None = None
    merged_by: str | None = None


class Check(Struct, frozen=True):
    name: str
    state: CheckState
    #: The forge's own word for the state, and what the check says of itself.
    word: str
    summary: str = ""
    url: str | None = None
    job: int | None = None


class Remark(Struct, frozen=True):
    """A review or a comment."""

    id: str
    author: str
    text: str
    verdict: Verdict | None = None


class User(Struct, frozen=True):
    login: str


class Label(Struct, frozen=True):
    name: str

    def is_(self, name: str) -> bool:
        return self.name.casefold() == name.casefold()


class Issue(Struct, frozen=True):
    id: int
    number: int
    html_url: str
    state: str
    title: str
    updated_at: datetime
    labels: list[Label] | None = None
    body: str | None = None
    user: User | None = None
    pull_request: dict[str, object] | None = None

    @property
    def author(self) -> str:
        return login_of(self.user)

    def has_label(self, name: str) -> bool:
        return any(each.is_(name) for each in self.labels or ())


class Labelling(Struct, frozen=True):
    id: int
    by: str
    at: datetime


class Comment(Struct, frozen=True):
    id: int
    body: str | None = None
    user: User | None = None


class MergeRefused(Exception):
    """One of the forge's rules is not met. The argument is its own words."""


def login_of(user: User | None) -> str:
    """An account that was deleted has none."""
    return user.login if user else ""
