"""Each harness as its own catalogue and provider have it. Field cases 67, 70 and 71."""

import json
import queue
import re
import threading
import time

import pytest

from mosaic_broker.launcher.harnesses import cloud_providers
from tests.harnesses.dialects import INPUT_TOKENS, OUTPUT_TOKENS, Completions, Messages
from tests.harnesses.model import KEY, STREAM, as_sent
from tests.support import bedrock
from tests.support.servers import Server
from tests.support.world import until

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(300)]


@pytest.fixture
def mode():
    return "headless"


@pytest.mark.parametrize("harness", ["pi"])
@pytest.mark.parametrize(
    ("name", "base", "path"),
    [
        ("openrouter/anthropic/claude-sonnet-5.5", "/api/v1", "/api/v1/messages"),
        ("openrouter/anthropic/claude-sonnet-5.5", "/api/v1/", "/api/v1/messages"),
        ("openrouter/openai/gpt-5.5", "/api/v1", "/api/v1/chat/completions"),
        ("anthropic/claude-sonnet-5-5", "/api", "/api/v1/messages"),
    ],
)
def test_pi_sends_each_model_to_its_own_path(world, seat, model, name, base, path):
    model.dialect = Messages() if "claude" in name else Completions()
    model.dialect.base = "/api"
    url = f"http://127.0.0.1:{model.server_port}{base}"
    world.set_variables({"model": name, "model.baseUrl": url}, "coder")
    seat.up()
    assert "Hello." in seat.told("Hello.")
    assert model.received[0][0].partition("?")[0] == path


@pytest.mark.parametrize("harness", ["pi"])
def test_an_idle_pi_does_not_warm_its_cache(world, seat, model):  # Case 98.
    model.dialect = Messages()
    override = {"modelOverrides": {"claude-sonnet-5-5": {"promptCache": {"short": 12}}}}
    (seat.home / ".pi/agent").mkdir(parents=True)
    (seat.home / ".pi/agent/models.json").write_text(
        json.dumps({"providers": {"anthropic": override}})
    )
    url = f"http://127.0.0.1:{model.server_port}{model.dialect.base}"
    world.set_variables({"model": "anthropic/claude-sonnet-5-5", "model.baseUrl": url}, "coder")
    seat.up()
    seat.told("Hello.")
    status, headers, body = model.stream(text="Hello.")  # A large prompt is worth keeping warm.
    large = body.replace(f'"input_tokens": {INPUT_TOKENS}', '"input_tokens": 600000')
    model.answers(status, headers, large)
    seat.becomes("idle")
    with pytest.raises(queue.Empty):
        model.hears(seconds=6)


@pytest.mark.parametrize("harness", ["codex"])
@pytest.mark.parametrize(
    ("mode", "name", "thinking", "effort"),
    [
        ("headless", None, "off", "low"),
        ("headless", "gpt-6-luna", "max", "max"),
        ("interactive", "gpt-5.5", "max", "xhigh"),  # It would also offer a newer model.
    ],
)
def test_codex_gets_an_effort_that_its_model_lists(world, seat, model, name, thinking, effort):
    world.set_variables({"thinking": thinking} | ({"model": name} if name else {}), "coder")
    world.desk.send("coder", "Hello.")
    seat.up()
    model.hears()
    assert model.request["reasoning"]["effort"] == effort


@pytest.mark.parametrize("harness", ["claude"])
def test_on_extra_usage_only_a_refusal_for_the_limit_waits_for_its_reset(world, seat, model):
    world.env["CLAUDE_CODE_OAUTH_TOKEN"] = KEY
    with world.editing() as business:
        business["roles"]["coder"]["credentials"] = {"model": {"env": "CLAUDE_CODE_OAUTH_TOKEN"}}
    resets_at = int(time.time()) + 4 * 86400
    _, headers = model.dialect.usage_limit(resets_at)
    seat.up()
    seat.told("Ship the cart.")
    model.says(headers=headers | {"anthropic-ratelimit-unified-overage-status": "allowed"})
    seat.becomes("idle")

    seat.told("Now the till.")
    model.fails(529, "Overloaded")
    failure = world.wait_for("turn.failed").body
    assert (failure["kind"], failure["atReset"]) == ("server", False)
    model.recovers()
    assert "cut your last turn short" in model.hears()

    model.reaches_its_limit(resets_at)
    until(lambda: world.events("turn.failed")[-1].body["atReset"])


def test_thinking_is_work(world, seat, model):
    world.set_variables({"supervision.stallAfter": "2s"}, "coder")
    done, (*opening, thought) = threading.Event(), model.dialect.thinking()

    def thoughts():
        yield from map(as_sent, opening)
        while not done.wait(0.1):
            yield as_sent(thought)

    seat.up()
    seat.told("Think hard.")
    model.answers(200, STREAM, thoughts())
    try:
        seat.becomes("working")
        states, ends = set(), time.monotonic() + 4
        until(lambda: states.add(world.desk.role_status("coder").state) or time.monotonic() > ends)
    finally:
        done.set()
    assert states == {"working"}


CLOUDS = {
    "bedrock": {"AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": KEY},
    "foundry": {"ANTHROPIC_FOUNDRY_API_KEY": KEY},
    "vertex": {
        "CLOUD_ML_REGION": "global",
        "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
        "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",  # A token could only come from Google.
    },
}


@pytest.mark.parametrize("harness", ["claude"])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_cloud_provider_works_once_the_advice_is_followed(world, seat, cloud):
    def answer(request):
        events = Messages().stream(text="Hello from the cloud.")
        if request.path.endswith("/invoke-with-response-stream"):
            kind = {"Content-Type": "application/vnd.amazon.eventstream"}
            return 200, kind, [bedrock.frame(data) for _, data in events]
        if request.method == "POST" and json.loads(request.body).get("stream"):
            return 200, STREAM, [as_sent(event).encode() for event in events]
        return 404, {}, [b"{}"]

    with Server(answer) as server:
        world.env |= CLOUDS[cloud] | {f"CLAUDE_CODE_USE_{cloud.upper()}": "1"}
        world.env[f"ANTHROPIC_{cloud.upper()}_BASE_URL"] = server.url
        with world.editing() as business:
            coder = business["roles"]["coder"]
            del coder["credentials"], coder["vars"]["model.baseUrl"]
            advice = cloud_providers.advice(business, world.env)
            values, *credentials = map(json.loads, re.findall(r"(\{.*?\})\. ", advice))
            business["vars"] |= values
            for role in business["roles"].values():
                role["credentials"] = credentials[0] if credentials else {}
        assert (KEY in advice, cloud_providers.advice(business, world.env)) == (False, None)
        seat.up()
        world.desk.send("coder", "Hello.")
        world.wait_for("turn.ended")
    assert "Hello from the cloud." in seat.logs()
    assert (KEY in str(server.requests[-1].headers)) == (cloud != "vertex")
    until(lambda: world.desk.usage().total.tokens >= INPUT_TOKENS + OUTPUT_TOKENS)
    total = world.desk.usage().total
    assert (total.estimated_tokens, total.reported_tokens) == (0, 0)
    assert world.events("host.refused") == []
