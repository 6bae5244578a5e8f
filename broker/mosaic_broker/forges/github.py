"""GitHub, and GitHub Enterprise. A reply's type has only the fields that the bus reads."""

import glob
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from mosaic_broker.forges.connection import Connection
from mosaic_broker.forges.interface import Forge, Numbered, on_a_line
from mosaic_broker.forges.model import (
    Check,
    CheckState,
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
from mosaic_schema.errors import ForgeRefused, Refusal

#: A later version no longer says in which commit a pull request was merged.
_VERSION = "2022-11-28"
_MAY_MERGE = ("clean", "has_hooks")
_STATES: dict[str, CheckState] = {
    **dict.fromkeys(("success", "neutral", "skipped"), "passed"),
    **dict.fromkeys(("failure", "error", "timed_out"), "failed"),
}
_VERDICTS: dict[str, Verdict] = {
    "APPROVED": "approve",
    "CHANGES_REQUESTED": "changes",
}
#: The rules that a pull request of the bus's meets, or that `Rules` has a field for.
_KNOWN_RULES = (
    *("creation", "deletion", "non_fast_forward", "pull_request", "required_status_checks"),
    *("required_linear_history", "required_signatures", "merge_queue", "copilot_code_review"),
)
_LAST_EDIT = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } } }"""


class _Repository(Struct):
    owner: User
    permissions: dict[str, bool] = {}
    archived: bool = False
    has_issues: bool = True
    allow_squash_merge: bool = True
    allow_rebase_merge: bool = True
    allow_merge_commit: bool = True


class _RequiredChecks(Struct):
    contexts: list[str] = []
    enforcement_level: str = ""
    strict: bool = False


class _Switch(Struct):
    enabled: bool = False


class _Context(Struct):
    context: str


class _Parameters(Struct):
    required_status_checks: list[_Context] = []
    strict_required_status_checks_policy: bool = False
    required_approving_review_count: int = 0
    allowed_merge_methods: list[str] | None = None


class _Protection(Struct):
    """The older kind. Only an admin sees more than its checks."""

    required_status_checks: _RequiredChecks | None = None
    required_pull_request_reviews: _Parameters | None = None
    required_linear_history: _Switch | None = None
    required_signatures: _Switch | None = None


class _Branch(Struct):
    protected: bool
    protection: _Protection | None = None


class _Rule(Struct):
    type: str
    parameters: _Parameters | None = None


class _End(Struct):
    ref: str
    sha: str


class _Pull(Struct):
    number: int
    html_url: str
    state: str
    head: _End
    base: _End
    merged: bool
    mergeable_state: str = "unknown"
    draft: bool = False
    merge_commit_sha: str | None = None
    merged_by: User | None = None


class _Status(Struct):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _Run(Struct):
    """A check run, a workflow's run, or a job. A job has the id of its check run."""

    id: int
    name: str | None = None
    status: str | None = None
    conclusion: str | None = None
    html_url: str | None = None
    output: _Output | None = None


class _Results(Struct):
    statuses: list[_Status] = []
    check_runs: list[_Run] = []
    workflow_runs: list[_Run] = []
    jobs: list[_Run] = []


class _Review(Struct):
    id: int
    state: str
    body: str | None = None
    user: User | None = None


class _LineComment(Struct):
    id: int
    path: str
    body: str
    line: int | None = None
    user: User | None = None


class _Permission(Struct):
    permission: str


class _Event(Struct):
    id: int
    event: str
    created_at: datetime
    actor: User | None = None
    label: Label | None = None


class GitHub(Forge):
    name = "GitHub"

    def __init__(self, connection: Connection, api: str, repository: str) -> None:
        super().__init__(connection, api, repository)
        connection.headers = {
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": _VERSION,
        }

    @property
    def shows_all_checks(self) -> bool:
        return f"{self.at} check-runs" not in self.connection.memory.closed

    async def rules(self, branch: str) -> Rules:
        path = f"branches/{quote(branch)}"
        repository = await self.connection.get(_Repository, self.at)
        found = await self.connection.get_if_shown(_Branch, f"{self.at}/{path}") or _Branch(False)
        older = found.protection or _Protection()
        if found.protected and repository.permissions.get("admin"):
            url = f"{self.at}/{path}/protection"
            older = await self.connection.get_if_shown(_Protection, url) or older
        rules: list[_Rule] = []
        with suppress(ForgeRefused):  # Some plans have no rulesets.
            rules = await self._all(_Rule, f"rules/{path}")
        kinds = {rule.type for rule in rules}
        given = [rule.parameters for rule in rules if rule.parameters]
        required = older.required_status_checks or _RequiredChecks()
        checks = [each.context for rule in given for each in rule.required_status_checks]
        if required.enforcement_level != "off":
            checks += required.contexts
        is_linear = "required_linear_history" in kinds or _is_on(older.required_linear_history)
        signatures = "required_signatures" in kinds or _is_on(older.required_signatures)
        allowed: dict[Method, bool] = {
            "squash": repository.allow_squash_merge,
            "rebase": repository.allow_rebase_merge and not signatures,
            "merge": repository.allow_merge_commit and not is_linear,
        }
        limits = [rule.allowed_merge_methods for rule in given if rule.allowed_merge_methods]
        reviews = [*given, older.required_pull_request_reviews or _Parameters()]
        may_push = repository.permissions.get("push", False) and not repository.archived
        return Rules(
            protected=found.protected or bool(rules),
            methods=[m for m in allowed if allowed[m] and all(m in each for each in limits)],
            may_push=may_push,
            may_merge=may_push,
            has_issues=repository.has_issues,
            # A name is no glob here, and a matrix's job may have brackets in its own.
            checks=[glob.escape(name) for name in dict.fromkeys(checks)],
            approvals=max(each.required_approving_review_count for each in reviews),
            up_to_date=required.strict
            or any(r.strict_required_status_checks_policy for r in given),
            signatures=signatures,
            merge_queue="merge_queue" in kinds,
            others=sorted(kinds.difference(_KNOWN_RULES)),
        )

    async def lacks(self, branch: str) -> list[str]:
        scopes = (await self.connection.send("GET", self.at)).headers.get("X-OAuth-Scopes")
        found = []
        if scopes is not None and "workflow" not in scopes:
            found.append("Without the scope `workflow`, it can land no change to a workflow.")
        reads = {
            "pulls": "Without the permission Pull requests, it can open none.",
            "issues": "Without the permission Issues, no issue becomes a requirement.",
            f"commits/{quote(branch)}/status": "Without the permission Commit statuses, it "
            "cannot see a check.",
            "actions/runs": "Without the permission Actions, no author gets a failed check's log.",
            f"commits/{quote(branch)}/check-runs": "A fine-grained token sees no check runs but "
            "those of Actions, so another app's failure reaches no author.",
        }
        for path, words in reads.items():
            reply = await self.connection.send("GET", f"{self.at}/{path}", {"per_page": 1})
            if reply.status == 403:
                found.append(words)
        return found

    async def pull_request(self, number: int) -> PullRequest:
        found = await self.connection.get(_Pull, f"{self.at}/pulls/{number}")
        objection = "draft" if found.draft else found.mergeable_state
        return PullRequest(
            found.number,
            found.html_url,
            "merged" if found.merged else "closed" if found.state == "closed" else "open",
            found.head.sha,
            found.base.ref,
            None if objection in _MAY_MERGE else objection,
            found.merge_commit_sha if found.merged else None,
            login_of(found.merged_by),
        )

    async def find_pull_request(self, branch: str) -> int | None:
        owner = (await self.connection.get(_Repository, self.at)).owner.login
        found = await self._all(Numbered, "pulls", head=f"{owner}:{branch}", state="all")
        return found[0].number if found else None

    async def checks(self, commit: str) -> list[Check]:
        found = []
        for each in (await self._results(f"commits/{commit}/status")).statuses:
            state, summary = _STATES.get(each.state, "waiting"), each.description or ""
            found.append(Check(each.context, state, each.state, summary, each.target_url))
        for run in await self._check_runs(commit):
            word, output = run.conclusion or run.status or "unknown", run.output or _Output()
            summary = "\n".join(filter(None, [output.title, output.summary, output.text]))
            state = _STATES.get(word, "waiting")
            found.append(Check(run.name or "", state, word, summary, run.html_url, run.id))
        return found

    async def _check_runs(self, commit: str) -> list[_Run]:
        """A fine-grained token is refused these, and gets the jobs of Actions in their place."""
        if self.shows_all_checks:
            try:
                return (await self._results(f"commits/{commit}/check-runs")).check_runs
            except ForgeRefused:
                await self.connection.get(_Repository, self.at)  # Unless the token has expired.
                self.connection.memory.closed.add(f"{self.at} check-runs")
        jobs = []
        with suppress(ForgeRefused):
            for run in (await self._results("actions/runs", head_sha=commit)).workflow_runs:
                jobs += (await self._results(f"actions/runs/{run.id}/jobs")).jobs
        return jobs

    async def log_of(self, check: Check, commit: str) -> str | None:
        if not check.job:
            return None
        return await self.connection.tail(f"{self.at}/actions/jobs/{check.job}/logs")

    async def merge(self, number: int, head: str, method: Method, message: str) -> None:
        title, _, rest = message.partition("\n")
        body = {"sha": head, "merge_method": method}
        if method != "rebase":
            body |= {"commit_title": f"{title} (#{number})", "commit_message": rest.strip()}
        reply = await self.connection.send("PUT", f"{self.at}/pulls/{number}/merge", body=body)
        said = self.connection.said(reply)
        if reply.status in (405, 422) and "was modified" not in said:
            raise MergeRefused(said)
        if reply.status != 200:
            raise self.connection.refusal(reply)

    async def labelled_issues(self, label: str) -> list[Issue] | None:
        replies = await self._replies("issues", labels=label, state="open")
        if replies[0].status in (403, 404, 410):
            return None
        found = self._items(Issue, replies)
        return [each for each in found if each.pull_request is None and each.has_label(label)]

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        for each in reversed(await self._all(_Event, f"issues/{issue.number}/events")):
            if each.event == "labeled" and each.label and each.label.is_(label):
                return Labelling(each.id, login_of(each.actor), each.created_at)
        return None

    async def is_unedited_since(self, issue: Issue, at: datetime) -> bool:
        """A comment moves `updated_at` too. Only GraphQL tells when the body was edited."""
        if await super().is_unedited_since(issue, at):
            return True
        events = await self._all(_Event, f"issues/{issue.number}/events")
        if any(each.event == "renamed" and each.created_at >= at for each in events):
            return False
        owner, _, name = self.repository.partition("/")
        with suppress(Refusal, LookupError, TypeError, ValueError):
            reply = await self.connection.write(
                dict[str, Any],
                "POST",
                f"{self.api.removesuffix('/v3')}/graphql",
                query=_LAST_EDIT,
                variables={"owner": owner, "name": name, "number": issue.number},
            )
            edited = reply["data"]["repository"]["issue"]["lastEditedAt"]
            return edited is None or datetime.fromisoformat(edited) < at
        return False

    async def _reviews(self, number: int) -> list[Remark]:
        found = [
            Remark(
                f"review {each.id}", login_of(each.user), each.body or "", _VERDICTS.get(each.state)
            )
            for each in await self._all(_Review, f"pulls/{number}/reviews")
            if each.state != "PENDING"
        ]
        for line in await self._all(_LineComment, f"pulls/{number}/comments"):
            text = on_a_line(line.path, line.line, line.body)
            found.append(Remark(f"line {line.id}", login_of(line.user), text))
        return found

    async def _may_write(self, login: str) -> bool:
        url = f"{self.at}/collaborators/{quote(login, safe='')}/permission"
        reply = await self.connection.send("GET", url)
        if reply.status == 404:  # As for an app.
            return False
        return self.connection.decode(reply, _Permission).permission in ("admin", "write")

    async def _results(self, path: str, **query: str) -> _Results:
        found = _Results()
        for reply in await self._replies(path, **query):
            page = self.connection.decode(reply, _Results)
            found.statuses += page.statuses
            found.check_runs += page.check_runs
            found.workflow_runs += page.workflow_runs
            found.jobs += page.jobs
        return found

    async def _replies(self, path: str, **query: str) -> list[Reply]:
        def is_last(reply: Reply) -> bool:
            return 'rel="next"' not in reply.headers.get("Link", "")

        return await self.connection.pages(f"{self.at}/{path}", query | {"per_page": 100}, is_last)


def _is_on(switch: _Switch | None) -> bool:
    return bool(switch and switch.enabled)
