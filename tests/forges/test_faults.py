"""Kills, outages, limits and tokens that expire."""

import signal
import threading
import time
from collections import Counter

import pytest

from tests.support.servers import Server
from tests.support.world import until

pytestmark = pytest.mark.gitea
on_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


def is_write(request):
    return request.method != "GET" and not request.path.endswith("upload-pack")


def test_a_kill_before_and_after_each_write_opens_one_pull_request_and_merges_once(
    world, forge, team
):
    forge.protect(["ci"])
    forge.allow("squash")
    forge.label(number := forge.open_issue("writer", "A cart", ""))
    world.wait_for("requirement.added")
    ref = team.lead.create_task("Cart", "ISSUE-1", assignee="coder").ref
    team.offered("cart", ref=team.coder.move_task(ref, "in-progress").ref)
    before, tries, killed = team.tip("main"), Counter(), threading.Event()

    def intercept(request, carry_out):
        """A write is lost the first time, and the second time its answer is."""
        write = request.path.rpartition("/")[2], request.body[:90]
        if not is_write(request) or tries[write] == 2:
            return carry_out()
        if not killed.is_set():
            world.daemon.send_signal(signal.SIGKILL)
            if tries[write]:
                carry_out()
            tries[write] += 1
            killed.set()
        return 502, {}, []

    def is_over():
        if killed.is_set():
            world.restart()
            killed.clear()
        for pull in forge.pulls():
            if pull.state == "open":
                forge.set_check(pull.head, "success")
        return forge.issue_state(number) == "closed"

    team.grant(uses=1)
    forge.front.intercept = intercept
    team.verdict(ref)
    until(is_over, seconds=100, pause=0.3)
    forge.front.reset()
    world.restart()
    assert {"git-receive-pack", "pulls", "merge", "comments"} <= {name for name, _ in tries}
    assert [each.state for each in forge.pulls()] == ["merged"]
    assert team.main("rev-list", f"{before}..origin/main") == team.closed(ref).commit
    assert len(forge.comments(number)) == 1
    until(lambda: team.main("branch", "-r", "--list", "*landing*") == "")


def test_an_outage_loses_no_approval_and_nothing_goes_round_the_forge(world, forge, team):
    forge.protect(["ci"])
    world.give_credential("git", forge.tokens["owner"])
    before = team.tip("main")
    forge.front.intercept = lambda r, carry_out: (503, {}, []) if "/api/" in r.path else carry_out()
    team.grant(uses=1)
    ref = team.approved("cart")
    team.waits_for(ref, "failed with status 503")
    assert team.tip("main") == before
    forge.front.reset()
    forge.set_check(team.pull(ref).head, "success")
    team.closed(ref)


def test_an_expired_token_is_named_and_a_new_one_goes_on(world, forge, team):
    forge.protect(["ci"])
    team.grant(uses=1)
    pull = team.pull(ref := team.approved("cart"))
    file = world.home / "None.git"

    def expired(request, carry_out):
        if "/api/" in request.path and forge.tokens["bus"] in request.headers["authorization"]:
            return 401, {}, [b'{"message": "Bad token %s"}' % forge.tokens["bus"].encode()]
        return carry_out()

    forge.front.intercept = expired
    forge.set_check(pull.head, "success")
    team.waits_for(ref, "may have expired")
    assert any("--forge-token-file" in text for text in team.needs_you())
    file.write_text(f"\ufeff{forge.tokens['writer']}\r\n")
    team.closed(ref)
    until(lambda: team.needs_you() == [])


@on_github
@pytest.mark.parametrize("status", [403, 429])
def test_nothing_is_sent_while_a_rate_limit_lasts(world, forge, team, status):
    forge.protect(["ci"])
    team.grant(uses=1)
    pull = team.pull(ref := team.approved("cart"))
    reset, refused = int(time.time()) + 6, []

    def limited(request, carry_out):
        if "/api/" not in request.path or time.time() >= reset:
            return carry_out()
        refused.append(request)
        wait = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(reset)}
        return status, wait if status == 403 else {"Retry-After": "6"}, [b"{}"]

    forge.front.intercept = limited
    forge.set_check(pull.head, "success")
    team.closed(ref)
    assert 1 <= len(refused) <= 2  # The issues' reader may have had one under way.


@on_github
def test_a_silent_forge_holds_up_no_other_project(world, forge, team):
    forge.protect(["ci"])
    team.pull(team.approved("cart"))
    (till := world.root / "till").mkdir()
    world.git("init", "-q", "--initial-branch=main", cwd=till)
    world.git("commit", "-q", "--allow-empty", "-m", "Open", cwd=till)
    world.git("clone", "-q", "--bare", till, remote := world.root / "till.git")
    world.git("remote", "add", "origin", remote, cwd=till)
    with world.editing() as business:
        business["projects"]["till"] = {"root": str(till)}
        business["vars"] |= {"git.timeout": "10m", "suites": ["true"]}
    over, start = threading.Event(), len(forge.front.requests)
    forge.front.intercept = lambda *_: over.wait() and (503, {}, [])
    try:
        until(lambda: len(forge.front.requests) > start + 1)
        run = world.launch("cto", "--project", "till")
        world.git("switch", "-qc", "drawer", cwd=till)
        (till / "drawer").touch()
        world.git("add", "drawer", cwd=till)
        world.git("commit", "-qm", "Add a drawer", cwd=till)
        world.git("push", "-q", "origin", "drawer", cwd=till)
        ref = world.desk.create_task("Drawer", "REQ-1", assignee="cto", project="till").ref
        run.move_task(ref, "in-progress")
        team.question(team.verdict(run.request_review(ref, "drawer").ref))
        world.git("push", "-q", "origin", "drawer:main", cwd=till)
        team.closed(ref)
    finally:
        over.set()


@on_github
def test_an_idle_team_uses_none_of_the_hourly_limit(world, forge, team):
    forge.protect(approvals=1)
    forge.is_fine_grained = True
    team.grant()
    forge.label(forge.open_issue("stranger", "A cart", ""))
    forge.label(forge.open_issue("stranger", "A template's", ""), "stranger")
    team.waits_for(team.approved("cart"), "a required approval")
    team.rounds_pass(2)
    counted, start = forge.counted, len(forge.front.requests)
    until(lambda: sum("/reviews" in each.path for each in forge.front.requests[start:]) >= 5)
    assert forge.counted == counted


@on_github
def test_the_token_follows_a_renamed_repository_and_no_other_redirect(world, forge, team):
    forge.label(forge.open_issue("writer", "A cart", ""))
    world.wait_for("requirement.added")
    with Server() as elsewhere:
        to = {"Location": f"{elsewhere.url}/api/v3/repos/owner/shop/issues"}
        forge.front.intercept = lambda request, carry_out: (307, to, [])
        team.rounds_pass(2)
        assert not elsewhere.requests

    def renamed(request, carry_out):
        if "per_page" in request.path and "&page=" in request.path:
            return 301, {"Location": request.path.replace("&page=1", "")}, []
        return carry_out()

    forge.front.intercept = renamed
    forge.label(forge.open_issue("writer", "A till", ""))
    world.wait_for("requirement.added", count=2)


@on_github
def test_a_base_that_moves_in_the_instant_of_the_merge_is_reported(world, forge, team):
    forge.protect()

    def slip_in(request, carry_out):
        if request.path.endswith("/merge"):
            blob = forge.git("hash-object", "-w", "--stdin", input="late\n")
            listed = f"{forge.git('ls-tree', 'main')}\n100644 blob {blob}\tlate\n"
            late = forge.git(
                "commit-tree", forge.git("mktree", input=listed), "-p", "main", "-m", "x"
            )
            forge.git("update-ref", "refs/heads/main", late)
        return carry_out()

    forge.front.intercept = slip_in
    team.grant()
    team.landed("cart")
    assert "has not been tested" in team.needs_you()[0]
    assert "not the tree that the bus tested" in world.desk.brief().landed[0].text
