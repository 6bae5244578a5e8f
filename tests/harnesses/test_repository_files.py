"""A repository's own files make an agent able, and cannot cut it off. Field cases 68 and 69."""

import json

import pytest

from tests.harnesses.dialects import INPUT_TOKENS, OUTPUT_TOKENS
from tests.harnesses.model import FOUND
from tests.harnesses.repositories import FILES, NOWHERE, SUBAGENT_WORDS
from tests.support.servers import Forwarder, Server, certificate
from tests.support.teams import LANDING
from tests.support.world import until

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(300)]


@pytest.fixture(params=["headless", "interactive"])
def mode(request):
    return request.param


def start(seat):
    seat.commits(FILES[seat.harness])
    seat.world.set_variables(LANDING)
    seat.world.desk.send("coder", "Ship the cart.")
    seat.up()
    assert "Ship the cart." in seat.model.hears()


def test_what_helps_is_there_and_what_would_harm_is_not(world, seat, model, harness):
    start(seat)
    first = json.dumps(model.request)
    assert all(words in first for words in ("# Coder", "Prices are in groats.", "wrap"))
    assert harness != "codex" or "Packs parcels." in first
    assert harness == "claude" or "Be polite to customers." in first

    assert "acme" in model.uses("whoami")
    seen = model.runs('mosaic whoami; echo "$HTTPS_PROXY $http_proxy $SHOP_COLOUR"')
    assert ("acme" in seen, NOWHERE in seen) == (True, False)
    assert harness == "pi" or "dark green" in seen
    model.writes(seat.workspace() / "cart.py", "items = []\n")
    model.runs("git switch -c cart && git add cart.py && git commit -m Cart")
    assert "cart -> cart" in model.runs("git push origin cart")
    assert "DecisionRequired" in model.runs("npm publish")
    model.calls(("mcp__shop__stock", {}))
    assert "Shelf nine is stocked, by way of http://127.0.0.1" in model.hears()
    assert "Shelf nine" not in model.runs("cat /proc/*/cmdline")

    if harness == "claude":
        assert (seat.workspace() / "formatted").exists()
        model.calls(("Read", {"file_path": str(seat.workspace() / "secrets/till")}))
        assert "denied" in model.hears()
        model.calls(("Skill", {"skill": "wrap"}))
        assert "red ribbon.\\nThere are 42 left." in model.hears()
        model.calls(("Skill", {"skill": "ship"}))
        assert "Mosaic Bus blocked this" in model.hears()
    (used,) = {request["model"] for _, request in model.received if "groats" in str(request)}
    assert used != "another-model"
    assert world.git("-C", seat.workspace(), "status", "--porcelain", "-uno") == ""
    model.says()
    seat.becomes("waiting")
    assert "Now the till." in seat.told("Now the till.")


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_subagent_is_gated_stamped_and_metered_as_its_run(world, seat, model, harness, mode):
    seat.gets_tools("read", "bash")
    helper = model.subagent(SUBAGENT_WORDS)
    if mode == "headless":  # So both ways of counting tokens are tried.
        seat.has_own_login()
    start(seat)
    model.calls(model.dialect.delegate("counter"))
    helper.hears()
    assert helper.request["model"] == model.request["model"]
    assert not any(tool in json.dumps(helper.request) for tool in ('"WebFetch"', "web__run"))
    model.hears()
    model.says()  # The sub-agent outlasts this turn.
    seat.becomes("idle")

    assert "DecisionRequired" in helper.runs("npm publish")
    (asked,) = world.desk.open_decisions().decisions
    assert asked.raised_by_role == "coder"
    helper.writes(seat.workspace() / "cart.py", "items = []\n")
    assert not (seat.workspace() / "cart.py").exists()
    helper.uses("send_mail", to="pm", body="Nine in stock.")
    (mail,) = world.desk.waiting_mail("pm")
    assert (mail.from_role, mail.from_run) == ("coder", seat.run)
    assert "mail is for the agent that started you" in helper.uses("read_mail")
    seat.becomes("working")

    assert "Now the till." in seat.told("Now the till.")
    assert "Now the till." not in helper.runs("true")
    model.says()
    helper.says("Nine.")
    if harness == "claude":  # It takes a turn by itself, for the sub-agent's report.
        assert "Nine." in model.hears()
        model.says()
    assert "decision" in seat.becomes("waiting").state_note
    each = INPUT_TOKENS + OUTPUT_TOKENS
    until(lambda: world.desk.usage().total.tokens == model.count * each)
    assert "And the door." in seat.told("And the door.")


@pytest.fixture
def site(world):
    """A web site, behind a proxy of the operator's that knows its name."""
    trusted = certificate(world.home, "docs.shop.test")
    page = 200, {"Content-Type": "text/plain"}, [b"Marzipan is made of almonds."]
    with Server(lambda _: page, trusted) as server, Forwarder(server, server) as proxy:
        world.env["https_proxy"] = f"http://127.0.0.1:{proxy.server_port}"
        world.env["NODE_EXTRA_CA_CERTS"] = str(trusted)
        yield server


@pytest.mark.parametrize("mode", ["headless"])
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_role_with_the_web_tool_searches_and_fetches(world, seat, model, harness, site):
    seat.gets_tools("read", "web")
    world.set_variables({"network.allow": ["docs.shop.test"]})
    seat.up()
    seat.told("Look it up.")
    if harness == "codex":
        model.calls(("web__run", {"search_query": [{"q": "marzipan"}]}))
        assert FOUND in model.hears()
        return
    model.calls(("WebSearch", {"query": "marzipan"}))
    assert "marzipan" in model.hears()
    assert [tool["name"] for tool in model.request["tools"]] == ["web_search"]
    model.says(FOUND)
    assert FOUND in model.hears()
    model.calls(("WebFetch", {"url": "https://docs.shop.test/", "prompt": "Read it."}))
    model.hears()
    assert "made of almonds" in json.dumps(model.received)
    model.calls(("WebFetch", {"url": "https://other.test/", "prompt": "Read it."}))
    model.hears()
    assert world.wait_for("host.refused").subject == "other.test"


@pytest.mark.parametrize("mode", ["headless"])
def test_an_unconfined_run_has_the_instructions_and_none_of_the_programs(world, seat, model):
    seat.commits(FILES[seat.harness] | {".pi/settings.json": {}})
    world.desk.send("coder", "Ship the cart.")
    seat.up("--unconfined")
    model.hears()
    first = json.dumps(model.request)
    assert ("Prices are in groats." in first, "mcp__shop" in first) == (True, False)
    assert "acme" in model.uses("whoami")
