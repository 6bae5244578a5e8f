"""A subscription's login, which the route lends and no run holds."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mosaic_broker.host.places import role_home
from tests.support.replies import STREAMS, TOKENS, used
from tests.support.servers import events
from tests.support.vendors import FILES, MARK, Vendors, files_with_tokens, search_for_tokens

ASK = 'curl -sS "$MOSAIC_MODEL_URL/v1/messages" -H "x-api-key: $MOSAIC_CREDENTIAL_MODEL" -d "{}"'
ANSWER = "message_delta"


@pytest.fixture
def vendors(world):
    world.set_variables({"harness": "claude"})
    with Vendors(world, lambda _: (200, {}, events(*STREAMS["messages"]))) as serving:
        yield serving


@pytest.fixture
def log_in(world, vendors):
    """With a `claude` that stores the login which it is given."""
    (program := world.root / "programs/claude").parent.mkdir()
    program.write_text(
        f'#!/bin/sh\nmkdir -p ~/.claude; cat > ~/{FILES["claude"]}; exit "${{3:-0}}"'
    )
    program.chmod(0o755)
    world.env["PATH"] = f"{program.parent}:{world.env['PATH']}"

    def run(*arguments, status=0):
        done = world.busctl("login", *arguments, input=json.dumps(vendors.login_file("claude")))
        assert done.returncode == status, done.stderr

    return run


def leave_in_home(world, harness, content, role="coder"):
    file = role_home(world.places.data, "acme", role) / FILES[harness]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))
    return file


def doctor_says(world):
    return " ".join(world.busctl("doctor").stdout.split())


@pytest.mark.boundary
def test_the_token_goes_to_the_model_alone_and_is_nowhere_in_the_run(  # Case 74.
    world, sealed, vendors, log_in
):
    log_in()
    run = sealed({"model.prices": {"*": {"input": 1, "output": 1}}})
    assert ANSWER in run.must(ASK)
    found = used(world, TOKENS)
    assert (found.total.estimated_tokens, found.total.cost_usd) == (0, None)
    assert found.unpriced == {"a subscription": TOKENS}
    for path in ("api/oauth/profile", "v1/messages/batches", "v1/messages/", "v1/files"):
        assert "lent only for" in run.must(ASK.replace("v1/messages", path))
    assert len(vendors.requests) == 1
    vendors.model = lambda request: (400, {}, [request.headers["authorization"].encode()])
    assert run.must(ASK).startswith("Bearer ***")
    assert run.must(search_for_tokens(world)) == "searched"
    assert files_with_tokens(world) == []
    assert run.must(f"echo {MARK} > ~/bait; {search_for_tokens(world)}").startswith("found")


def test_roles_that_share_a_login_spend_its_refresh_token_once(sealed, vendors, log_in):
    vendors.lifetime = -1
    log_in()
    vendors.lifetime = 3600
    runs = [sealed(role=role) for role in ("coder", "cto")]
    for refreshes in (1, 2):  # First it has expired, and then the API refuses it.
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda run: run.must(f"{ASK} & {ASK} & {ASK}; wait"), runs))
        assert [reply.count(ANSWER) for reply in replies] == [3, 3]
        assert len(vendors.refreshes) == refreshes
        vendors.valid.clear()
    assert {r.body for r in vendors.requests if r.path == "/v1/messages"} == {b"{}"}


def test_a_login_that_fails_names_the_way_out_and_a_new_one_serves_at_once(
    world, sealed, vendors, log_in
):
    log_in()
    run, answering = sealed(), vendors.model
    vendors.model = lambda _: (401, {}, [b"No."])
    assert "also after a refresh" in run.must(ASK)
    assert (len(vendors.refreshes), len(vendors.requests)) == (1, 3)
    vendors.outage = 503
    assert "Try again later" in (during_outage := run.must(ASK))
    vendors.outage = None
    vendors.unspent.clear()
    replies = run.must(f"{ASK}; {ASK}")
    assert replies.count("has to run `busctl login coder`") == 2
    assert (len(vendors.refreshes), MARK in during_outage + replies) == (3, False)
    vendors.model = answering
    vendors.valid.clear()
    log_in("coder", "--", "3", status=3)
    assert "has to run" in run.must(ASK)
    log_in("coder")
    assert ANSWER in run.must(ASK)
    assert used(world, TOKENS).total.tokens == TOKENS


def test_a_login_in_a_roles_home_is_moved_out_and_serves_that_role(world, sealed, vendors):
    claude, codex = vendors.login_file("claude"), vendors.login_file("codex")
    file = leave_in_home(world, "claude", claude | {"mcpOAuth": {"wiki": "its own"}})
    leave_in_home(world, "codex", codex)
    vendors.valid.clear()
    run = sealed()
    assert ANSWER in run.must(ASK)
    assert run.must(search_for_tokens(world)) == "searched"
    assert json.loads(file.read_text()) == {"mcpOAuth": {"wiki": "its own"}}
    assert (
        json.loads((world.places.data / "logins/acme/codex/roles/coder.json").read_text()) == codex
    )
    assert sealed(role="cto").sh("printenv MOSAIC_MODEL_URL").returncode == 1


def test_a_moved_login_goes_where_the_operator_has_sent_it(world, sealed, server, vendors, log_in):
    log_in()
    leave_in_home(world, "claude", own := vendors.login_file("claude"))
    sealed({"sandbox.env": ["ANTHROPIC_BASE_URL"]}, env={"ANTHROPIC_BASE_URL": server.url}).must(
        ASK
    )
    sent = server.requests[0].headers["authorization"]
    assert sent == f"Bearer {own['claudeAiOauth']['accessToken']}"


def test_setup_asks_for_no_login_once_the_team_has_one(world, log_in):
    world.commit_project()
    log_in()
    said = world.busctl("setup", "--yes").stdout
    assert ("The team's login serves" in said, "a key or a login" in said) == (True, False), said


def test_moving_logins_out_loses_none_and_follows_no_link(world, vendors):
    logins = [vendors.login_file("codex") for _ in range(2)]
    (elsewhere := world.root / "elsewhere").mkdir()
    (elsewhere / ".credentials.json").write_text(json.dumps(vendors.login_file("claude")))
    home = leave_in_home(world, "codex", {}).parents[1]
    (home / ".claude").symlink_to(elsewhere)
    for login in logins:
        leave_in_home(world, "codex", login)
        assert world.busctl("launch", "coder", "--", "true").returncode == 0
    kept = sorted((world.places.data / "logins").rglob("*.json"))
    assert [json.loads(file.read_text()) for file in kept] == logins
    assert files_with_tokens(world) == [elsewhere / ".credentials.json"]


def test_a_login_stays_inside_only_when_told_to(world, vendors, log_in):
    look = ("launch", "coder", "--", "sh", "-c", f"cat ~/{FILES['claude']}; env")
    assert "no key and no login for claude" in doctor_says(world)
    log_in()
    log_in("coder", "--inside")
    seen = world.busctl(*look).stdout
    assert (MARK in seen, "MOSAIC_MODEL_URL" in seen) == (True, False)
    said = doctor_says(world)
    assert "can read its login of claude: coder" in said
    assert "lends a login of claude" in said
    log_in("coder")
    seen = world.busctl(*look).stdout
    assert (MARK in seen, "MOSAIC_MODEL_URL" in seen) == (False, True)
    world.set_variables({"harness": "pi"})
    refused = world.busctl("login")
    assert (refused.returncode, "--inside" in refused.stderr) == (1, True)


def test_a_key_wins_and_another_address_never_gets_the_teams_login(
    world, sealed, server, vendors, log_in
):
    log_in()
    vendors.valid.add(key := "the-key-of-the-cto")
    world.give_credential("model", key, "cto")
    sealed(role="cto").must(ASK)
    assert vendors.requests[-1].headers["x-api-key"] == key
    sealed({"model.baseUrl": server.url}).must(ASK)
    assert MARK not in str(server.requests[0])


def test_on_the_machines_loopback_the_login_needs_the_placeholder(world, vendors, log_in):
    log_in()
    run = world.launch("coder", confined=False)
    assert "Send the run's placeholder" in run.must(ASK.replace("$MOSAIC_CREDENTIAL_MODEL", "no"))
    assert ANSWER in run.must(ASK)
