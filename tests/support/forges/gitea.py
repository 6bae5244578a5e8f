"""A real Gitea on loopback, and a repository on it."""

import base64
import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.forges import WRITERS, Front, Pull
from tests.support.packages import need
from tests.support.ports import free_port
from tests.support.world import until

SETTINGS = """
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {front}/
DISABLE_SSH = true
LFS_START_SERVER = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""
_WORKFLOW = (
    "name: CI\non: pull_request\njobs:\n  test:\n    runs-on: linux\n    steps: [run: make]\n"
)
_STYLES = {"squash": "squash_merge", "rebase": "rebase", "merge": "merge_commits"}
_STYLES |= {"fast-forward": "fast_forward_only_merge", "rebase-merge": "rebase_explicit"}


class Gitea:
    def __init__(self, root):
        port = free_port()
        self._behind = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            transport=httpx.HTTPTransport(retries=10),  # Until it listens.
            timeout=60,
        )
        self.front, self.numbers = Front(self._forward), itertools.count(1)
        (root / "app.ini").write_text(SETTINGS.format(port=port, front=self.front.url))
        # Gitea refuses to run as root, and another user may be unable to reach the original.
        self._command = [shutil.copy(need("gitea"), root), "-w", root, "-c", root / "app.ini"]
        self._options = {"cwd": root, "env": {"HOME": str(root), "PATH": os.defpath}, "text": True}
        if os.geteuid() == 0:
            shutil.chown(root, "nobody")
            shutil.chown(root / "app.ini", "nobody")
            self._options["user"] = "nobody"
            self._options["env"]["USER"] = "nobody"
        self._run("migrate")
        self.tokens = {name: self._account(name, "all") for name in ("owner", "writer", "stranger")}
        self.tokens["bus"] = self._account("bus", "write:repository,write:issue")
        self.tokens["coder"] = self._account("coder", "write:repository")

    def serve(self):
        return subprocess.Popen([*self._command, "web"], stdout=subprocess.DEVNULL, **self._options)

    def call(self, method, path, who="owner", headers=None, **body):
        headers = headers or {"Authorization": f"token {self.tokens[who]}"}
        reply = self._behind.request(method, f"/api{path}", headers=headers, json=body)
        reply.raise_for_status()
        return reply.json() if reply.content[:1] in (b"{", b"[") else reply.text

    def _forward(self, request):
        headers = {k: v for k, v in request.headers.items() if k != "transfer-encoding"}
        asked = httpx.Request(
            request.method,
            self._behind.base_url.join(request.path),
            headers=headers | {"accept-encoding": "identity"},
            content=request.body,
        )
        reply = self._behind.send(asked)
        own = ("content-length", "transfer-encoding", "connection", "date")
        headers = {k: v for k, v in reply.headers.items() if k not in own}
        return reply.status_code, headers, [reply.content] if reply.content else []

    def _account(self, name, scopes):
        """A new user's token."""
        user = ("admin", "user")
        self._run(
            *(*user, "create", "--username", name, "--email", f"{name}@example.invalid"),
            *("--random-password", "--must-change-password=false"),
        )
        return self._run(*user, "generate-access-token", "-u", name, "--scopes", scopes, "--raw")

    def _run(self, *arguments):
        return subprocess.check_output([*self._command, *arguments], **self._options).strip()


@contextmanager
def serving():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        gitea = Gitea(Path(folder))
        with gitea.front, gitea.serve() as server:
            try:
                yield gitea
            finally:
                server.terminate()


class Repository:
    kind, job = "gitea", "CI / test (pull_request)"

    def __init__(self, gitea, organisation=False):
        self.gitea, self.front, self.tokens = gitea, gitea.front, gitea.tokens
        number = next(gitea.numbers)
        made = {"name": f"shop{number}", "auto_init": True, "default_branch": "main"}
        if organisation:
            self.name = self._with_teams(f"firm{number}", made)
        else:
            self.name = gitea.call("POST", "/v1/user/repos", **made)["full_name"]
            for name in WRITERS:
                self.call("PUT", f"/collaborators/{name}", permission="write")
        self.label_id = self.call("POST", "/labels", name="mosaic", color="#aaaaaa")["id"]
        self.front.reset()

    def close(self):
        self.front.reset()

    def _with_teams(self, firm, made):
        call = self.gitea.call
        call("POST", "/v1/orgs", username=firm)
        units = {"units": ["repo.code", "repo.issues", "repo.pulls"]}
        for may, members in (("read", ["stranger"]), ("write", WRITERS)):
            fields = units | {"name": may, "permission": may, "includes_all_repositories": True}
            team = call("POST", f"/v1/orgs/{firm}/teams", **fields)["id"]
            for name in members:
                call("PUT", f"/v1/teams/{team}/members/{name}")
        return call("POST", f"/v1/orgs/{firm}/repos", **made)["full_name"]

    def call(self, method, path, who="owner", **body):
        return self.gitea.call(method, f"/v1/repos/{self.name}{path}", who, **body)

    def protect(self, checks=(), approvals=0, up_to_date=False, linear=False, **more):
        """The owner may still push."""
        rule = {"rule_name": "main", "enable_push": True, "enable_push_whitelist": True}
        rule |= {"push_whitelist_usernames": ["owner"], "required_approvals": approvals}
        rule |= {"enable_status_check": bool(checks), "status_check_contexts": list(checks)}
        self.call("POST", "/branch_protections", block_on_outdated_branch=up_to_date, **rule | more)
        if linear:
            self.allow("squash", "rebase")

    def allow(self, *methods):
        allowed = {f"allow_{field}": name in methods for name, field in _STYLES.items()}
        self.call("PATCH", "", has_pull_requests=True, **allowed)

    def pulls(self):
        return [
            Pull(
                *(each["number"], each["html_url"], "merged" if each["merged"] else each["state"]),
                *(each["head"]["label"], each["head"]["sha"], each["title"], each["body"]),
            )
            for each in sorted(self.call("GET", "/pulls?state=all"), key=lambda e: e["number"])
        ]

    def set_check(self, commit, state, name="ci", description=""):
        self.call("POST", f"/statuses/{commit}", state=state, context=name, description=description)

    def use_actions(self):
        """The test is then its runner. It speaks the runner's protocol, and runs nothing."""
        content = base64.b64encode(_WORKFLOW.encode()).decode()
        self.call("POST", "/contents/.gitea/workflows/ci.yml", content=content)
        token = self.call("POST", "/actions/runners/registration-token")["token"]
        self._runner = {"Accept": "application/json"}
        runner = self._as_runner("Register", name="r", token=token, labels=["linux"])["runner"]
        self._runner = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        self._jobs = {}

    def _as_runner(self, method, **body):
        path = f"/actions/runner.v1.RunnerService/{method}"
        return self.gitea.call("POST", path, headers=self._runner, **body)

    def finish_job(self, commit, passed, log=""):
        def taken():
            if task := self._as_runner("FetchTask", tasksVersion=0).get("task"):
                self._jobs[task["context"]["sha"]] = task["id"]
            return self._jobs.get(commit)

        id, at = until(taken, pause=0.1), "2026-01-01T00:00:00Z"
        rows = [{"time": at, "content": line} for line in log.split("\n")]
        self._as_runner("UpdateLog", taskId=id, index=0, rows=rows, noMore=True)
        result = "RESULT_SUCCESS" if passed else "RESULT_FAILURE"
        self._as_runner("UpdateTask", state={"id": id, "result": result, "stoppedAt": at})

    def review(self, number, who, verdict, text, line=None):
        """`line` is a path, and a comment on its first line."""
        event = {"approve": "APPROVED", "changes": "REQUEST_CHANGES"}[verdict]
        lines = [{"path": line[0], "body": line[1], "new_position": 1}] if line else []
        self.call("POST", f"/pulls/{number}/reviews", who, event=event, body=text, comments=lines)

    def comment(self, number, who, text):
        self.call("POST", f"/issues/{number}/comments", who, body=text)

    def comments(self, number):
        return [each["body"] for each in self.call("GET", f"/issues/{number}/comments")]

    def merge(self, number, method):
        def merged():
            with suppress(httpx.HTTPStatusError):  # Gitea is still checking it.
                self.call("POST", f"/pulls/{number}/merge", Do=method, force_merge=True)
                return True

        until(merged, pause=0.2)

    def open_pull(self, branch):
        return self.call("POST", "/pulls", title=branch, head=branch, base="main")["number"]

    def set_state(self, number, state, who="owner"):
        self.call("PATCH", f"/issues/{number}", who, state=state)

    def make_draft(self, number):
        self.call("PATCH", f"/pulls/{number}", title="WIP: not yet")

    def open_issue(self, who, title, body):
        return self.call("POST", "/issues", who, title=title, body=body)["number"]

    def label(self, number, who="writer"):
        self.call("POST", f"/issues/{number}/labels", who, labels=[self.label_id])

    def unlabel(self, number):
        self.call("DELETE", f"/issues/{number}/labels/{self.label_id}")

    def edit_issue(self, number, who, body):
        """Until its time has moved on, since Gitea counts in seconds."""
        before = self.call("GET", f"/issues/{number}")["updated_at"]
        texts = itertools.cycle([body + " ", body])

        def is_later():
            return (
                self.call("PATCH", f"/issues/{number}", who, body=next(texts))["updated_at"]
                > before
            )

        until(is_later, pause=0.2)

    def issue_state(self, number):
        return self.call("GET", f"/issues/{number}")["state"]
