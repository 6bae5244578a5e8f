"""The real Claude Code and Codex log in, and then work on a login that stays outside the run."""

import re
import subprocess
from http.client import HTTPConnection

import pytest

from tests.harnesses.dialects import INPUT_TOKENS, OUTPUT_TOKENS
from tests.harnesses.model import KEY
from tests.support.vendors import (
    ACCOUNT,
    MARK,
    MODEL_PATHS,
    Vendors,
    files_with_tokens,
    search_for_tokens,
)
from tests.support.world import until

pytestmark = [
    pytest.mark.harnesses,
    pytest.mark.timeout(300),
    pytest.mark.parametrize("harness", ["claude", "codex"]),
]
#: Or the link to Claude Code's login does not show the `state` that a browser hands back.
_FULL_LINK = "CLAUDE_CODE_FULL_SIGN_IN_LINK"


@pytest.fixture
def vendors(world, seat, model):
    def scripted(request):
        connection = HTTPConnection(*model.server_address)
        path = model.dialect.base + request.path.removeprefix("/backend-api/codex")
        connection.request("POST", path, request.body, {"x-api-key": KEY})
        with connection.getresponse() as reply:
            return reply.status, {"Content-Type": reply.headers["Content-Type"]}, [reply.read()]

    with world.editing() as business:
        coder = business["roles"]["coder"]
        del coder["credentials"], coder["vars"]["model.baseUrl"]
        business["vars"]["harness"] = seat.harness
        business["vars"]["sandbox.env"] = [_FULL_LINK]
    world.env[_FULL_LINK] = "1"
    with Vendors(world, scripted) as serving:
        yield serving


def log_in(world, harness):
    """As a person with a browser on another machine does."""
    if harness == "codex":
        done = world.busctl("login", "--", "--device-auth")
        assert done.returncode == 0, done.stdout + done.stderr
        return
    login = world.spawn("busctl", "login", stdin=subprocess.PIPE)
    link = next(line for line in login.stdout if b"https://" in line)
    state = re.search(rb"state=([\w-]+)", link)
    assert state, link
    login.stdin.write(b"code#%s\n" % state[1])
    login.stdin.flush()
    assert login.wait() == 0, login.stdout.read() + login.stderr.read()


@pytest.mark.parametrize("mode", ["headless"])
def test_a_login_is_lent_refreshed_and_metered_and_the_run_holds_no_token(  # Case 74.
    world, seat, model, vendors, harness
):
    log_in(world, harness)
    vendors.requests.clear()
    seat.up()
    assert "Hello." in seat.told("Hello.")
    vendors.valid.clear()  # The next request gets a 401.
    seen = model.runs(search_for_tokens(world))
    assert ("searched" in seen, "found /" in seen) == (True, False)
    (refresh,) = vendors.refreshes
    assert refresh["client_id"] == vendors.grants[0]["client_id"], "It is not the harness's own."
    vendor = "chatgpt.com" if harness == "codex" else "api.anthropic.com"
    assert "403" in model.runs(f"curl -sS https://{vendor}/account")
    seat.rests()
    asked = {each.headers["host"] + each.path.partition("?")[0] for each in vendors.requests}
    assert len([where for where in asked if where not in MODEL_PATHS]) == 1, asked
    headers = vendors.requests[-1].headers
    if harness == "codex":
        assert headers["chatgpt-account-id"] == ACCOUNT
    else:
        assert "oauth" in headers["anthropic-beta"]
    until(lambda: world.desk.usage().total.tokens >= 2 * (INPUT_TOKENS + OUTPUT_TOKENS))
    total = world.desk.usage().total
    assert (total.estimated_tokens, total.reported_tokens) == (0, 0)

    vendors.valid.clear()
    vendors.unspent.clear()
    world.desk.send("coder", "And the till.")
    assert world.wait_for("turn.failed").body["kind"] == "login"
    (notice,) = [each for each in world.desk.waiting_mail() if each.from_role == "bus"]
    assert "busctl login coder" in notice.body
    log_in(world, harness)
    assert "Go on." in seat.told("Go on.")
    assert world.events("host.refused") == []
    assert MARK not in seat.logs()
    assert files_with_tokens(world) == []


@pytest.mark.parametrize("mode", ["interactive"])
def test_a_harness_at_a_terminal_asks_for_no_login_of_its_own(world, seat, model, vendors, harness):
    log_in(world, harness)
    seat.up()
    model.hears()
    assert "mosaic-placeholder" in model.runs("printenv MOSAIC_CREDENTIAL_MODEL")
    assert world.events("host.refused") == []
