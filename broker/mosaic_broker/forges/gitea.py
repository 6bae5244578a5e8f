"""Gitea, and Forgejo, which has the same API. A reply's type has only what the bus reads."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from mosaic_broker.forges.connection import Connection
from mosaic_broker.forges.interface import Forge, on_a_line
from mosaic_broker.forges.model import (
    Check,
    CheckState,
    Comment,
    Issue,
    Label,
    Labelling,
    MergeRefused,
    Method,
    PullRequest,
    Remark,
    Rules,
    User,
    Verdict,
    login_of,
)
from mosaic_broker.host.http_replies import Reply
from mosaic_schema.errors import Refusal

_PAGE = 50
_STATES: dict[str, CheckState] = {
    **dict.fromkeys(("success", "skipped", "warning"), "passed"),
    **dict.fromkeys(("failure", "error"), "failed"),
}
_VERDICTS: dict[str, Verdict] = {
    "APPROVED": "approve",
    "REQUEST_CHANGES": "changes",
}
_JOB_PAGE = re.compile(r"/actions/runs/(\d+)/jobs/\d+$")


class _Repository(Struct):
    permissions: dict[str, bool] = {}
    archived: bool = False
    has_issues: bool = True
    has_pull_requests: bool = True
    external_tracker: dict[str, str] | None = None
    allow_fast_forward_only_merge: bool = False
    allow_squash_merge: bool = False
    allow_rebase: bool = False
    allow_rebase_explicit: bool = False
    allow_merge_commits: bool = False


class _Branch(Struct):
    protected: bool = False
    required_approvals: int = 0
    enable_status_check: bool = False
    status_check_contexts: list[str] | None = None
    user_can_merge: bool = True
    #: This, and what follows from it, only an admin sees.
    effective_branch_protection_name: str = ""


class _Protection(Struct):
    block_on_outdated_branch: bool = False
    require_signed_commits: bool = False
    protected_file_patterns: str = ""


class _End(Struct):
    label: str
    sha: str
    repo_id: int


class _Pull(Struct):
    number: int
    html_url: str
    state: str
    head: _End
    base: _End
    merged: bool
    draft: bool = False
    merge_commit_sha: str | None = None
    merged_by: User | None = None


class _Status(Struct):
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class _Job(Struct):
    """Or a workflow's run."""

    id: int
    html_url: str


class _Results(Struct):
    statuses: list[_Status] | None = None
    workflow_runs: list[_Job] | None = None
    jobs: list[_Job] | None = None


_ANY_PAGE: Any = list[object] | _Results | None


class _Review(Struct):
    id: int
    state: str
    body: str = ""
    user: User | None = None
    comments_count: int = 0
    official: bool = False
    dismissed: bool = False


class _LineComment(Struct):
    id: int
    path: str
    body: str
    position: int = 0
    user: User | None = None


class _Team(Struct):
    id: int
    permission: str
    units_map: dict[str, str] | None = None

    @property
    def writes(self) -> bool:
        modes = {self.permission, (self.units_map or {}).get("repo.code")}
        return bool(modes & {"write", "admin", "owner"})


class _Event(Struct):
    id: int
    type: str
    created_at: datetime
    body: str = ""
    user: User | None = None
    label: Label | None = None


class Gitea(Forge):
    name = "Gitea"

    def __init__(self, connection: Connection, api: str, repository: str) -> None:
        super().__init__(connection, api, repository)
        #: Those who were seen to do what Gitea lets no reader do.
        self._proven: set[str] = set()

    async def rules(self, branch: str) -> Rules:
        ask = self.connection.get_if_shown
        repository = await self.connection.get(_Repository, self.at)
        found = await ask(_Branch, f"{self.at}/branches/{quote(branch)}") or _Branch()
        more = _Protection()
        if name := found.effective_branch_protection_name:
            more = await ask(_Protection, f"{self.at}/branch_protections/{quote(name, '')}") or more
        allowed: dict[Method, bool] = {
            "fast-forward": repository.allow_fast_forward_only_merge,
            "squash": repository.allow_squash_merge,
            "rebase": repository.allow_rebase,
            "rebase-merge": repository.allow_rebase_explicit,
            "merge": repository.allow_merge_commits,
        }
        checks = (found.status_check_contexts or ["*"]) if found.enable_status_check else []
        may_push = repository.permissions.get("push", False) and not repository.archived
        return Rules(
            protected=found.protected,
            methods=[each for each in allowed if allowed[each] and repository.has_pull_requests],
            may_push=may_push,
            may_merge=may_push and found.user_can_merge,
            has_issues=repository.has_issues and not repository.external_tracker,
            checks=[re.sub(r"\{.*?\}", "*", glob) for glob in checks],
            approvals=found.required_approvals,
            up_to_date=more.block_on_outdated_branch,
            signatures=more.require_signed_commits,
            others=["protected_file_patterns"] if more.protected_file_patterns else [],
        )

    async def lacks(self, branch: str) -> list[str]:
        """Gitea checks a token's scope first, and no issue or pull request has the number 0."""
        writes = {
            "pulls": "Without the scope `write:repository`, it can neither push nor merge.",
            "issues": "Without the scope `write:issue`, issues and plain comments are left out.",
        }
        found = []
        for path, words in writes.items():
            reply = await self.connection.send("PATCH", f"{self.at}/{path}/0", body={})
            if reply.status == 403:
                found.append(words)
        teams = await self._teams()
        if not all(team.writes for team in teams):
            for team in filter(lambda each: each.writes, teams):
                url = f"{self.api}/teams/{team.id}/members"
                if await self.connection.get_if_shown(list[User], url) is None:
                    found.append(
                        "Unless it has `read:organization` and its account is in each team that "
                        "writes, it cannot tell them from the team that only reads. Their reviews "
                        "and labels then count, and their plain comments do not."
                    )
                    break
        return found

    async def pull_request(self, number: int) -> PullRequest:
        found = await self.connection.get(_Pull, f"{self.at}/pulls/{number}")
        return PullRequest(
            found.number,
            found.html_url,
            "merged" if found.merged else "closed" if found.state == "closed" else "open",
            found.head.sha,
            found.base.label,
            "draft" if found.draft else None,
            found.merge_commit_sha if found.merged else None,
            login_of(found.merged_by),
        )

    async def find_pull_request(self, branch: str) -> int | None:
        """Gitea has no filter for it. The newest come first."""
        for page in (1, 2):
            url = f"{self.at}/pulls"
            found = await self.connection.get(list[_Pull], url, state="all", limit=_PAGE, page=page)
            for each in found:
                if (each.head.label, each.head.repo_id) == (branch, each.base.repo_id):
                    return each.number
        return None

    async def checks(self, commit: str) -> list[Check]:
        found = []
        for reply in await self._replies(f"commits/{commit}/status"):
            for each in self.connection.decode(reply, _Results).statuses or ():
                state = _STATES.get(each.status, "waiting")
                # Gitea's own Actions report a job that somebody has stopped as a failure.
                if each.description == "Has been cancelled":
                    state = "waiting"
                url = each.target_url
                if url.startswith("/"):
                    url = "/".join(self.api.split("/")[:3]) + url
                found.append(Check(each.context, state, each.status, each.description, url or None))
        return found

    async def log_of(self, check: Check, commit: str) -> str | None:
        """A job's page has the number of its run, and the API wants the id. Only an owner can list
        those. Others try the number, and then the page, which a public repository shows."""
        if not (page := _JOB_PAGE.search(check.url or "")):
            return None
        ask, runs = self.connection.get_if_shown, f"{self.at}/actions/runs"
        with suppress(Refusal):
            listed = await ask(_Results, runs, head_sha=commit) or _Results()
            for run in [each.id for each in listed.workflow_runs or ()] or [int(page[1])]:
                for job in (await ask(_Results, f"{runs}/{run}/jobs") or _Results()).jobs or ():
                    if job.html_url.endswith(f"/{self.repository}{page[0]}"):
                        return await self.connection.tail(f"{self.at}/actions/jobs/{job.id}/logs")
        url = f"{self.connection.root}/{self.repository}{page[0]}/logs"
        return await self.connection.tail(url, with_token=False)

    async def merge(self, number: int, head: str, method: Method, message: str) -> None:
        title, _, rest = message.partition("\n")
        style = "fast-forward-only" if method == "fast-forward" else method
        body = {"Do": style, "head_commit_id": head}
        if style not in ("fast-forward-only", "rebase"):
            body |= {"MergeTitleField": f"{title} (#{number})", "MergeMessageField": rest.strip()}
        reply = await self.connection.send("POST", f"{self.at}/pulls/{number}/merge", body=body)
        said = self.connection.said(reply)
        if reply.status == 405 and "try again later" not in said:
            raise MergeRefused(said)
        if reply.status == 404:
            raise self.connection.unavailable("has closed the pull request")
        if reply.status != 200:
            raise self.connection.refusal(reply)

    async def labelled_issues(self, label: str) -> list[Issue] | None:
        query = {"labels": label, "state": "open", "type": "issues"}
        first = await self.connection.get_if_shown(list[Issue], f"{self.at}/issues", **query)
        # A label that does not exist matches every issue.
        if not any(each.has_label(label) for each in first or ()):
            return None if first is None else []
        return [each for each in await self._all(Issue, "issues", **query) if each.has_label(label)]

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        for each in reversed(await self._all(_Event, f"issues/{issue.number}/timeline")):
            if (each.type, each.body) == ("label", "1") and each.label and each.label.is_(label):
                by = login_of(each.user)
                if by != issue.author:  # An author's label may be a template's.
                    self._proven.add(by)
                return Labelling(each.id, by, each.created_at)
        return None

    async def _reviews(self, number: int) -> list[Remark]:
        found = []
        for each in await self._all(_Review, f"pulls/{number}/reviews"):
            if each.state in ("PENDING", "REQUEST_REVIEW"):
                continue
            author, verdict = login_of(each.user), _VERDICTS.get(each.state)
            if each.official:
                self._proven.add(author)
            # Where only some people's approvals count, theirs are the official ones.
            if each.dismissed or (verdict == "approve" and not each.official):
                verdict = None
            found.append(Remark(f"review {each.id}", author, each.body, verdict))
            if each.comments_count:
                url = f"{self.at}/pulls/{number}/reviews/{each.id}/comments"
                for line in await self.connection.get(list[_LineComment], url):
                    text = on_a_line(line.path, line.position, line.body)
                    found.append(Remark(f"line {line.id}", login_of(line.user), text))
        return found

    async def _comments(self, number: int) -> list[Comment]:
        """They have no pages. A token for the repository alone does not see them."""
        url = f"{self.at}/issues/{number}/comments"
        return await self.connection.get_if_shown(list[Comment], url) or []

    async def _may_write(self, login: str) -> bool:
        """A writer cannot ask for another's rights. Whoever can be assigned may write, or else is
        in a team that only reads."""
        if User(login) not in await self.connection.get(list[User], f"{self.at}/assignees"):
            return False
        teams = await self._teams()
        if login in self._proven or all(team.writes for team in teams):
            return True
        for team in teams:
            url = f"{self.api}/teams/{team.id}/members/{quote(login, '')}"
            if team.writes and (await self.connection.send("GET", url)).status == 200:
                return True
        return False

    async def _teams(self) -> list[_Team]:
        """A person's repository has none."""
        reply = await self.connection.send("GET", f"{self.at}/teams")
        return [] if reply.status == 405 else self.connection.decode(reply, list[_Team])

    async def _replies(self, path: str, **query: str) -> list[Reply]:
        """Not every list has a link to its next page, and a short page may have one after it."""

        def is_last(reply: Reply) -> bool:
            found = self.connection.decode(reply, _ANY_PAGE)
            return not (found.statuses if isinstance(found, _Results) else found)

        return await self.connection.pages(f"{self.at}/{path}", query | {"limit": _PAGE}, is_last)
