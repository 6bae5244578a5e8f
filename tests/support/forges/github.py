"""A strict stand-in for GitHub, over a bare repository. It answers as GitHub Enterprise does.

Each handler has the name of its operation in GitHub's description. A request or a reply that does
not fit that is kept in `faults`, and fails the test. How it behaves is from GitHub's manual.
"""

import base64
import hashlib
import itertools
import json
import os
import secrets
import subprocess
import threading
import traceback
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from tests.support.forges import WRITERS, Front, Pull
from tests.support.forges.openapi import Operation, description
from tests.support.servers import Server

_HOOK = """#!/bin/sh
while read old new ref; do
  if [ "$ref" = refs/heads/main ] && [ -e protected ] && [ "$REMOTE_USER" != owner ]; then
    echo "GH006: Protected branch update failed for $ref." >&2; exit 1
  fi
done
"""


class Refused(Exception):
    pass


class Repository:
    kind, name, job = "github", "owner/shop", "test"

    def __init__(self, root):
        description()
        self.path, self.faults, self._lock = root / "owner" / "shop.git", [], threading.RLock()
        self.tokens = {n: secrets.token_hex(20) for n in ("owner", "stranger", *WRITERS)}
        self.path.mkdir(parents=True)
        self.git("init", "--bare", "--initial-branch=main")
        (self.path / "hooks" / "pre-receive").write_text(_HOOK)
        (self.path / "hooks" / "pre-receive").chmod(0o755)
        blob = self.git("hash-object", "-w", "--stdin", input="A shop.\n")
        tree = self.git("mktree", input=f"100644 blob {blob}\tREADME.md\n")
        self.git("update-ref", "refs/heads/main", self.git("commit-tree", tree, "-m", "Open"))
        #: Issues and pull requests, by their numbers.
        self.items, self._ids = {}, itertools.count(1000)
        self.statuses, self.runs, self.logs = defaultdict(dict), defaultdict(dict), {}
        self.rules, self.classic, self.methods = [], None, {"squash", "rebase", "merge"}
        #: What a test may set: a state for every pull request, and the kind of token.
        self.mergeable_state, self.is_fine_grained, self.page_size = None, False, 100
        #: The requests that count against the hourly limit.
        self.counted = 0
        self._clock = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
        self.front = Front(self._serve)
        self.log_store = Server(lambda asked: (200, {}, [self.logs[asked.path[1:]].encode()]))

    def close(self):
        with self.front, self.log_store:
            assert not self.faults, self.faults[0]

    def git(self, *arguments, input=None, check=True):
        who = ("-c", "user.name=GitHub", "-c", "user.email=noreply@example.invalid")
        options = {"cwd": self.path, "env": {"PATH": os.environ["PATH"]}, "text": True}
        done = subprocess.run(
            ["git", *who, *arguments], input=input, capture_output=True, check=check, **options
        )
        return done.stdout.strip() if done.returncode == 0 else None

    def _tip(self, branch):
        return self.git("rev-parse", "--verify", "-q", f"refs/heads/{branch}", check=False)

    def _now(self):
        self._clock += timedelta(seconds=1)
        return self._clock.isoformat().replace("+00:00", "Z")

    # What people do.

    def protect(self, checks=(), approvals=0, up_to_date=False, linear=False, rules=()):
        """With a ruleset. The owner may go round it."""
        review = {"required_approving_review_count": approvals}
        required = {"required_status_checks": [{"context": name} for name in checks]}
        required["strict_required_status_checks_policy"] = up_to_date
        self.rules = [
            {"type": "pull_request", "parameters": review},
            {"type": "required_status_checks", "parameters": required},
            *({"type": name} for name in (*rules, *["required_linear_history"] * linear)),
        ]
        self._requires = SimpleNamespace(checks=checks, approvals=approvals, up_to_date=up_to_date)
        (self.path / "protected").touch()

    def protect_in_the_older_way(self, checks=(), approvals=0):
        self.protect(checks, approvals)
        self.rules, self.classic = [], {"required_status_checks": {"contexts": list(checks)}}

    def allow(self, *methods):
        self.methods = set(methods)

    def pulls(self):
        with self._lock:
            found = [self._current(each) for each in self.items.values() if each.branch]
            return [
                Pull(p.number, p.url, p.state, p.branch, p.head, p.title, p.body) for p in found
            ]

    def set_check(self, commit, state, name="ci", description=""):
        self.statuses[commit][name] = {"context": name, "state": state, "description": description}

    def use_actions(self):
        pass

    def finish_job(self, commit, passed, log="", conclusion=None):
        id = next(self._ids)
        lines = [*log.split("\n"), "##[error]Process completed.", *["Cleaning up"] * 900]
        self.logs[str(id)] = "".join(f"2026-01-01T00:00:00.0000000Z {line}\n" for line in lines)
        run = {"id": id, "name": self.job, "status": "completed", "html_url": f"{self.front.url}/j"}
        run["conclusion"] = conclusion or ("success" if passed else "failure")
        self.runs[commit][self.job] = run

    def review(self, number, who, verdict, text, line=None):
        state = {"approve": "APPROVED", "changes": "CHANGES_REQUESTED"}[verdict]
        with self._lock:
            self.items[number].reviews.append(self._by(who, body=text, state=state))
            if line:
                self.items[number].lines.append(self._by(who, path=line[0], body=line[1], line=1))

    def comment(self, number, who, text):
        self.items[number].comments.append(made := self._by(who, body=text))
        self.items[number].updated = self._now()
        return made

    def comments(self, number):
        return [each["body"] for each in self.items[number].comments]

    def merge(self, number, method, who="owner", message=None):
        with self._lock:
            pull, main = self._current(self.items[number]), self._tip("main")
            tree = self.git("merge-tree", "--write-tree", main, pull.head)
            parents = ["-p", main, *["-p", pull.head] * (method == "merge")]
            if method == "rebase":
                message = self.git("log", "-1", "--format=%B", pull.head)
            commit = self.git("commit-tree", tree, *parents, "-m", message or pull.title)
            self.git("update-ref", "refs/heads/main", commit, main)
            pull.state, pull.merged_by, pull.merged_as = "merged", who, commit

    def open_pull(self, branch, title="By hand", body="", who="owner"):
        return self._new(who, title, body, branch, "pull").number

    def set_state(self, number, state, who="owner"):
        self.items[number].state, self.items[number].updated = state, self._now()

    def make_draft(self, number):
        self.items[number].draft = True

    def open_issue(self, who, title, body):
        return self._new(who, title, body, None, "issues").number

    def label(self, number, who="writer"):
        issue = self.items[number]
        event = {"id": next(self._ids), "event": "labeled", "actor": {"login": who}}
        with self._lock:
            issue.labels, issue.updated = ["mosaic"], self._now()
            issue.events.append(event | {"label": {"name": "mosaic"}, "created_at": issue.updated})

    def unlabel(self, number):
        self.items[number].labels, self.items[number].updated = [], self._now()

    def edit_issue(self, number, who, body):
        with self._lock:
            self.items[number].body = body
            self.items[number].updated = self.items[number].edited = self._now()

    def issue_state(self, number):
        return self.items[number].state

    def _by(self, who, **fields):
        return {"id": next(self._ids), "user": {"login": who}, **fields}

    def _new(self, who, title, body, branch, kind):
        number = len(self.items) + 1
        self.items[number] = SimpleNamespace(
            number=number,
            id=next(self._ids),
            author=who,
            state="open",
            url=f"{self.front.url}/{self.name}/{kind}/{number}",
            updated=self._now(),
            title=title,
            body=body,
            branch=branch,
            head=None,
            draft=False,
            **dict.fromkeys(("merged_as", "merged_by", "edited", "computed_for")),
            **{name: [] for name in ("labels", "events", "comments", "reviews", "lines")},
        )
        return self.items[number]

    # How it serves.

    def _serve(self, request):
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme == "Basic":
            secret = base64.b64decode(secret).decode().partition(":")[2]
        who = next((name for name, token in self.tokens.items() if token == secret), None)
        if not request.path.startswith("/api/"):
            return self._serve_git(request, who)
        if request.path == "/api/v1/version":
            return 404, {}, []
        try:
            with self._lock:
                status, headers, value = self._serve_api(request, who, bool(secret))
        except Exception:
            self.faults.append(
                f"{request.method} {request.path}\n{traceback.format_exc(-3)[:2000]}"
            )
            return 500, {}, []
        content = json.dumps(value).encode()
        if status == 200 and request.method == "GET":
            headers["ETag"] = f'W/"{hashlib.sha256(content).hexdigest()}"'
            if request.headers.get("if-none-match") == headers["ETag"]:
                return 304, headers, []
        self.counted += 1
        return status, headers, [content]

    def _serve_api(self, request, who, has_token):
        problem = {"documentation_url": "https://docs.example.invalid"}
        if has_token and not who:
            return 401, {}, problem | {"message": "Bad credentials"}
        if request.path == "/api/graphql":
            issue = self.items[json.loads(request.body)["variables"]["number"]]
            return 200, {}, {"data": {"repository": {"issue": {"lastEditedAt": issue.edited}}}}
        asked = Operation(request.method, request.path.removeprefix("/api/v3"), request.body)
        given, headers = dict(asked.arguments), {}
        if asked.name != "meta_get":
            assert request.headers["x-github-api-version"] == "2022-11-28"
            assert f"{given.pop('owner')}/{given.pop('repo')}" == self.name
        size, page = min(given.pop("per_page", 30), self.page_size), given.pop("page", 1)
        try:
            status, value = getattr(self, asked.name)(who, **given)
        except Refused as refusal:
            status, value = refusal.args[0], {"message": refusal.args[1]}
            if status in (
                403,
                404,
            ):  # Any call may get these, and the description often omits them.
                return status, {}, problem | value
        if status == 302:
            return status, {"Location": value}, ""
        lists = ("statuses", "check_runs", "workflow_runs", "jobs")
        key = next((name for name in lists if isinstance(value, dict) and name in value), None)
        if isinstance(items := value[key] if key else value, list):
            if items[page * size :]:
                headers["Link"] = f'<{self.front.url}{request.path}>; rel="next"'
            items = items[(page - 1) * size : page * size]
            value = value | {key: items} if key else items
        if not self.is_fine_grained:
            headers["X-OAuth-Scopes"] = "repo"
        return status, headers, asked.reply(status, value)

    def _serve_git(self, request, who):
        if not who or (who == "stranger" and "receive-pack" in request.path):
            return 401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, []
        path, _, query = request.path.partition("?")
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(self.path.parents[1])}
        env |= {"GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": who, "REQUEST_METHOD": request.method}
        env |= {"PATH_INFO": path, "QUERY_STRING": query}
        env |= {"CONTENT_TYPE": request.headers.get("content-type", "")}
        env |= {"HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", "")}
        out = subprocess.run(
            ["git", "http-backend"], input=request.body, env=env, capture_output=True
        )
        head, _, body = out.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), headers, [body] if body else []

    def _current(self, pull):
        if pull.state == "open":
            if not (tip := self._tip(pull.branch)):
                pull.state = "closed"
            pull.head = tip or pull.head
            if tip and self._is_in(tip, "main"):
                pull.state, pull.merged_as = "merged", tip
        return pull

    def _is_in(self, commit, tip):
        return self.git("merge-base", "--is-ancestor", commit, tip, check=False) is not None

    def _state_of(self, pull):
        if self.mergeable_state:
            return self.mergeable_state
        if self.git("merge-tree", "--write-tree", "main", pull.head, check=False) is None:
            return "dirty"
        results = {name: each["state"] for name, each in self.statuses[pull.head].items()}
        results |= {name: each["conclusion"] for name, each in self.runs[pull.head].items()}
        if (self.path / "protected").exists():
            needs = self._requires
            if needs.up_to_date and not self._is_in("main", pull.head):
                return "behind"
            latest = {each["user"]["login"]: each["state"] for each in pull.reviews}
            verdicts = [latest[name] for name in latest if name != "stranger"]
            if verdicts.count("APPROVED") < needs.approvals:
                return "blocked"
            if needs.approvals and "CHANGES_REQUESTED" in verdicts:
                return "blocked"
            if any(results.get(name) != "success" for name in needs.checks):
                return "blocked"
        return "clean" if set(results.values()) <= {"success"} else "unstable"

    def _shown(self, pull):
        shown = {"number": pull.number, "html_url": pull.url, "draft": pull.draft}
        shown["state"] = "open" if self._current(pull).state == "open" else "closed"
        shown["head"] = {"ref": pull.branch, "sha": pull.head}
        return shown | {"base": {"ref": "main"}, "merge_commit_sha": pull.merged_as or "0" * 40}

    def _issue(self, item):
        shown = {"id": item.id, "number": item.number, "html_url": item.url, "title": item.title}
        shown |= {"state": item.state, "body": item.body, "user": {"login": item.author}}
        shown |= {"labels": [{"name": name} for name in item.labels], "updated_at": item.updated}
        return shown | ({"pull_request": {}} if item.branch else {})

    # The operations.

    def meta_get(self, who):
        return 200, {"verifiable_password_authentication": True}

    def repos_get(self, who):
        shown = {"owner": {"login": "owner"}, "has_issues": True}
        fields = {"squash": "squash_merge", "rebase": "rebase_merge", "merge": "merge_commit"}
        if who:
            shown["permissions"] = {
                "admin": who == "owner",
                "push": who != "stranger",
                "pull": True,
            }
            shown |= {f"allow_{field}": name in self.methods for name, field in fields.items()}
        return 200, shown

    def repos_get_branch(self, who, branch):
        protection = {"required_status_checks": {"enforcement_level": "off", "contexts": []}}
        return 200, {
            "protected": bool(self.rules or self.classic),
            "protection": self.classic or protection,
        }

    def repos_get_branch_protection(self, who, branch):
        if not self.classic or who != "owner":
            raise Refused(404, "Branch not protected")
        reviews = {"required_approving_review_count": self._requires.approvals}
        return 200, self.classic | {"required_pull_request_reviews": reviews}

    def repos_get_branch_rules(self, who, branch):
        return 200, self.rules

    def repos_get_collaborator_permission_level(self, who, username):
        if username not in self.tokens:
            raise Refused(404, f"{username} is not a user")
        return 200, {"permission": {"owner": "admin", "stranger": "read"}.get(username, "write")}

    def repos_get_combined_status_for_ref(self, who, ref):
        return 200, {"state": "pending", "statuses": list(self.statuses[ref].values())}

    def checks_list_for_ref(self, who, ref):
        if self.is_fine_grained:
            raise Refused(403, "Resource not accessible by personal access token")
        return 200, {"check_runs": list(self.runs[ref].values())}

    def actions_list_workflow_runs_for_repo(self, who, head_sha=None):
        return 200, {"workflow_runs": [{"id": run["id"]} for run in self.runs[head_sha].values()]}

    def actions_list_jobs_for_workflow_run(self, who, run_id):
        jobs = [run for runs in self.runs.values() for run in runs.values() if run["id"] == run_id]
        return 200, {"jobs": jobs}

    def actions_download_job_logs_for_workflow_run(self, who, job_id):
        return 302, f"{self.log_store.url}/{job_id}"

    def pulls_list(self, who, head=None, state="open"):
        found = [self._shown(each) for each in self.items.values() if each.branch]
        found = [each for each in found if head in (None, f"owner:{each['head']['ref']}")]
        return 200, [each for each in found if state in ("all", each["state"])]

    def pulls_create(self, who, head, base, title, body):
        if not self._tip(head) or self.pulls_list(who, f"owner:{head}")[1]:
            raise Refused(422, "Validation Failed")
        return 201, self._shown(self.items[self.open_pull(head, title, body, who)])

    def pulls_get(self, who, pull_number):
        """The first answer after a change is that it is still being worked out."""
        shown = self._shown(pull := self.items[pull_number])
        is_known, pull.computed_for = pull.computed_for == pull.head, pull.head
        is_known = is_known and pull.state == "open"
        shown["mergeable_state"] = self._state_of(pull) if is_known else "unknown"
        merged_by = {"login": pull.merged_by} if pull.merged_by else None
        return 200, shown | {"merged": pull.state == "merged", "merged_by": merged_by}

    def pulls_update(self, who, pull_number, **fields):
        vars(self.items[pull_number]).update(fields)
        return 200, self._shown(self.items[pull_number])

    def pulls_merge(self, who, pull_number, sha, merge_method, commit_title="", commit_message=""):
        pull, kinds = self._current(self.items[pull_number]), {r["type"] for r in self.rules}
        if pull.state != "open" or pull.draft:
            raise Refused(405, "Pull Request is not mergeable")
        if sha != pull.head:
            raise Refused(409, "Head branch was modified. Review and try the merge again.")
        if "merge_queue" in kinds or "required_deployments" in kinds:
            raise Refused(405, "Repository rule violations found")
        is_linear = "required_linear_history" in kinds
        if merge_method not in self.methods or (is_linear and merge_method == "merge"):
            raise Refused(405, "That kind of merge is not allowed on this repository.")
        if self._state_of(pull) not in ("clean", "unstable") and who != "owner":
            raise Refused(405, "Repository rule violations found")
        try:
            self.merge(pull_number, merge_method, who, f"{commit_title}\n\n{commit_message}")
        except subprocess.CalledProcessError:  # A person has pushed in that instant.
            raise Refused(405, "Base branch was modified. Review and try again.") from None
        return 200, {"merged": True, "sha": pull.merged_as}

    def pulls_list_reviews(self, who, pull_number):
        return 200, self.items[pull_number].reviews

    def pulls_list_review_comments(self, who, pull_number):
        return 200, self.items[pull_number].lines

    def issues_list_for_repo(self, who, labels=None, state="open"):
        found = [each for each in self.items.values() if labels in (None, *each.labels)]
        return 200, [self._issue(each) for each in found if each.state == state]

    def issues_get(self, who, issue_number):
        return 200, self._issue(self.items[issue_number])

    def issues_update(self, who, issue_number, state):
        self.set_state(issue_number, state)
        return self.issues_get(who, issue_number)

    def issues_list_events(self, who, issue_number):
        return 200, self.items[issue_number].events

    def issues_list_comments(self, who, issue_number):
        return 200, self.items[issue_number].comments

    def issues_create_comment(self, who, issue_number, body):
        return 201, self.comment(issue_number, who, body)
