"""The routes that keep keys outside, and what they count."""

import gzip
import json
import signal
import threading

import pytest

from tests.support.replies import CAPPED, STREAMS, TOKENS, used
from tests.support.servers import Server, events
from tests.support.world import until

KEY = "sk-the-real-key-0123456789"
ASK = 'curl -sS -N "$MOSAIC_MODEL_URL/v1/messages" -H "x-api-key: $MOSAIC_CREDENTIAL_MODEL" -d "{}"'
STATUS = f"{ASK} -o /dev/null -w '%{{http_code}} '"


@pytest.fixture
def model(world, server):
    server.answer = lambda _: (200, {}, events(*STREAMS["messages"]))
    for role in ("coder", "cto"):
        world.give_credential("model", KEY, role)
    world.set_variables({"model.baseUrl": f"{server.url}/api/"})
    yield server
    assert not any(
        KEY.encode() in f.read_bytes() for f in world.places.data.rglob("*") if f.is_file()
    )


def held_stream(server):
    """The model's reply stops after two events, until the event is set."""
    go_on = threading.Event()

    def pieces():
        first, second, last = events(*STREAMS["messages"])
        yield first + second
        go_on.wait(60)
        yield last

    server.answer = lambda _: (200, {}, pieces())
    return go_on


@pytest.mark.boundary
@pytest.mark.parametrize("kept_in", ["file", "env"])
def test_the_route_adds_a_key_that_is_nowhere_in_the_run(world, sealed, model, kept_in):
    if kept_in == "env":
        with world.editing() as business:
            business["roles"]["coder"]["credentials"] = {"model": {"env": "MY_KEY"}}
    run = sealed({"sandbox.env": ["MY_KEY"]}, env={"MY_KEY": KEY} if kept_in == "env" else None)
    assert "message_delta" in run.must(f"{ASK} -H 'anthropic-beta: new'")
    run.must(ASK.replace("x-api-key:", "Authorization: Bearer"))
    first, second = model.requests
    assert (first.path, first.body, first.headers["anthropic-beta"]) == (
        "/api/v1/messages",
        b"{}",
        "new",
    )
    assert (first.headers["x-api-key"], second.headers["authorization"]) == (KEY, f"Bearer {KEY}")
    everywhere = f"cat /proc/*/environ /proc/*/cmdline; grep -rs sk- /run ~ {world.root}"
    assert "MOSAIC_MODEL_URL" in (seen := run.sh(everywhere).stdout)
    assert KEY not in seen
    assert run.sh(f"curl -f --noproxy '' {model.url}").returncode


@pytest.mark.parametrize("zipped", [False, True])
def test_a_key_that_comes_back_in_an_error_is_taken_out(world, sealed, model, zipped):
    text = f"The key {KEY} is wrong.".encode()
    pieces = [gzip.compress(text)] if zipped else [text[:15], text[15:]]
    model.answer = lambda _: (
        401,
        {"X-Seen": KEY} | ({"Content-Encoding": "gzip"} if zipped else {}),
        pieces,
    )
    shown = sealed().must(f"{ASK} -i")
    assert (KEY in shown, "The key ***" in shown, "401" in shown) == (False, True, True)
    assert world.desk.usage().total.tokens == 0


def test_a_route_goes_to_its_one_upstream_and_follows_no_redirect(sealed, model):
    run = sealed()
    with Server() as other:
        model.answer = lambda _: (307, {"Location": other.url}, [])
        for end in (
            *(f"/x -H 'Host: {other.address}'", f"//{other.address}/", f"/@{other.address}/"),
            *(f"/{other.url}", "/../admin", "/%2e%2e/admin", "/..%2fadmin", "'/a/..;/b'", "x"),
            *(f" --request-target {other.url}/model", "/x -X TRACE"),
        ):
            run.must(f"curl -sS --path-as-is ${{MOSAIC_MODEL_URL}}{end}")
        assert other.requests == []
    assert len(model.requests) == 4
    assert all(
        r.path.startswith("/api/") and r.headers["host"] == model.address for r in model.requests
    )


def test_the_forges_route_only_reads(world, sealed, server):
    world.give_credential("gitea", KEY, "coder")
    run = sealed({"forge.baseUrl": server.url})
    assert run.must("curl -sS $MOSAIC_FORGE_URL/repos -H 'X-HTTP-Method-Override: PUT'") == "served"
    for write in ("/repos -d x", "/repos -X DELETE", "/repos?_method=DELETE"):
        assert "It only reads" in run.must(f"curl -sS $MOSAIC_FORGE_URL{write}")
    ((_, path, headers, _),) = server.requests
    assert (path, headers["authorization"]) == ("/api/v1/repos", f"Bearer {KEY}")
    assert "x-http-method-override" not in headers
    assert KEY not in run.must("env")


def test_a_run_that_keeps_the_network_is_metered_and_nobody_else_can_use_its_route(world, model):
    run = world.launch("coder", confined=False)
    assert "message_delta" in run.must(ASK)
    assert "placeholder" in world.execute("curl", "-sS", run.must("echo $MOSAIC_MODEL_URL")).stdout
    assert (len(model.requests), used(world, TOKENS).total.tokens) == (1, TOKENS)
    assert "(not enforced)" in world.busctl("status").stdout


def test_usage_is_shown_by_role_task_and_day_with_money_and_is_exported(world, sealed, model):
    prices = {"input": 1000, "cacheWrite": 2000, "cached": 100, "output": 10_000}
    run = sealed({"model.prices": {"other": {"input": 1, "output": 1}, "m*": prices}})
    run.must(ASK)
    used(world, TOKENS)
    ref = run.move_task(
        world.desk.create_task("Cart", "REQ-1", assignee="coder").ref, "in-progress"
    ).ref
    run.must(f"{ASK}; {ASK.replace('messages', 'messages/count_tokens')}")
    found = used(world, 2 * TOKENS)
    assert {task: spent.tokens for task, spent in found.by_task.items()} == {
        "no task": TOKENS,
        ref: TOKENS,
    }
    assert (found.by_role["coder"].cached_tokens, found.total.cost_usd) == (1800, 0.6)
    shown = world.busctl("usage").stdout
    assert found.by_requirement["REQ-1"].cost_usd == 0.3
    assert all(words in shown for words in ("$0.60", "$50.00", "REQ-1", ref, "█", *found.by_day))
    exported = map(json.loads, world.busctl("export").stdout.splitlines())
    assert [e["body"]["tokens"] for e in exported if e["kind"] == "model.used"] == [TOKENS] * 2
    assert "mosaic.costUsd" in world.busctl("export", "--format", "otlp").stdout


def test_a_looping_script_is_stopped_within_one_request_of_its_cap(world, sealed, model):
    run = sealed({"limits.tokensPerDay": 6 * CAPPED - 1})
    assert run.must(f"for n in $(seq 8); do {STATUS}; done").split() == ["200"] * 6 + ["429"] * 2
    (asked,) = world.desk.open_decisions().decisions
    assert (asked.action, asked.raised_by_role) == ("spend", "coder")
    assert ["80%" in m.body for m in world.desk.waiting_mail() if not m.decision] == [True]
    assert "1,181 tokens" in world.await_state("coder", "limited").state_note

    run.exit()
    world.restart()
    run = sealed()
    assert f"Decision {asked.id[:8]}" in run.must(ASK)
    world.desk.resolve(asked.id, "approve")
    statuses = run.must(f"for n in $(seq 20); do {STATUS} & done; wait").split()
    assert (statuses.count("200"), len(model.requests)) == (6, 12)


def test_a_business_has_a_cap_of_its_own(world, sealed, model):
    coder, cto = sealed({"limits.businessTokensPerDay": 2 * CAPPED}), sealed(role="cto")
    assert [run.must(STATUS) for run in (coder, cto)] == ["200", "200"]
    used(world, 2 * TOKENS)
    assert [run.must(STATUS) for run in (coder, cto)] == ["429", "429"]
    assert ["all of acme" in each.target for each in world.desk.open_decisions().decisions] == [
        True
    ]


@pytest.mark.parametrize(
    ("cap", "padding"),
    [({"limits.businessTokensPerDay": 10**6}, 0), ({"limits.dollarsPerDay": 6}, 2_400_000)],
)
def test_parallel_requests_of_several_roles_pass_a_cap_by_one(
    world, sealed, model, cap, padding
):  # Field case 97.
    runs = sealed(cap), sealed(role="cto")
    usage = {"input_tokens": 1}
    reply = {"model": "claude-sonnet-4-5", "usage": usage}
    model.answer = lambda _: (200, {}, [json.dumps(reply).encode()])
    if padding:  # After a small reply, only their size says that the next are large.
        assert [run.must(STATUS) for run in runs] == ["200", "200"]
    usage["input_tokens"] = 600_000
    large = STATUS.replace('"{}"', "@/tmp/body")
    script = f"printf %{padding + 2}s . >/tmp/body; for n in 1 2 3 4; do {large} & done; wait"
    started = [run.start("sh", "-c", script) for run in runs]
    statuses = " ".join(each.finish().stdout for each in started).split()
    assert sorted(statuses) == ["200"] * 2 + ["429"] * 6
    assert round(used(world, 1_200_000).total.cost_usd, 2) == 7.2


def test_a_request_waits_for_a_reservation_which_ends_with_its_run(world, sealed, model):
    coder, cto = sealed({"limits.businessTokensPerDay": 1000}), sealed(role="cto")
    answer, go_on = model.answer, held_stream(model)
    assert coder.start("sh", "-c", ASK).stdout.readline()
    model.answer = answer
    assert cto.sh(f"{STATUS} --max-time 0.5").stdout.split() == ["000"]
    waiting = cto.start("sh", "-c", f"{STATUS} --max-time 20")
    coder.launcher.kill()
    assert waiting.finish().stdout.split() == ["200"]
    assert len(model.requests) == 2  # The one that was given up never went.
    go_on.set()


def test_an_error_in_a_stream_costs_nothing_and_frees_its_reservation(world, sealed, model):
    coder, cto = sealed({"limits.businessTokensPerDay": 1000}), sealed(role="cto")
    answer, error = model.answer, {"type": "error", "error": {"type": "overloaded_error"}}
    model.answer = lambda _: (200, {}, events(error))
    assert "overloaded_error" in coder.must(ASK)
    model.answer = answer
    assert cto.must(f"{STATUS} --max-time 20") == "200"
    assert (list(used(world, TOKENS).by_role), world.desk.waiting_mail()) == (["cto"], [])
    assert not list((world.places.data / "usage").glob(f"{coder.id}/*"))


def test_a_reply_without_usage_is_estimated_and_reported(world, sealed, model):
    model.answer = lambda _: (200, {}, [b"x" * 4000])
    sealed().must(f"{ASK}; {ASK}")
    assert used(world, 2002).total.estimated_tokens == 2002
    assert ["gave no usage" in message.body for message in world.desk.waiting_mail()] == [True]


def test_a_stream_that_breaks_off_counts_and_looks_broken(world, sealed, model):
    def pieces():
        yield from events(*STREAMS["messages"][:2])
        raise OSError

    model.answer = lambda _: (200, {}, pieces())
    assert sealed().sh(ASK).returncode
    assert used(world, 1).total.estimated_tokens == 1010


def test_while_the_daemon_is_away_streams_go_on_the_cap_holds_and_no_count_is_lost(
    world, sealed, model
):
    run, go_on = sealed({"limits.tokensPerDay": 2 * CAPPED}), held_stream(model)
    streaming = run.start("sh", "-c", ASK)
    assert b"message_start" in streaming.stdout.readline()
    world.stop_daemon(signal.SIGKILL)
    go_on.set()
    assert "message_delta" in streaming.finish().stdout
    assert run.must(f"{STATUS}; {STATUS}").split() == ["200", "429"]
    run.exit()
    world.start_daemon()
    assert used(world, 2 * TOKENS).total.tokens == 2 * TOKENS
    until(lambda: not list((world.places.data / "usage").iterdir()))


def test_a_request_counts_even_if_the_supervisor_is_killed(world, sealed, model):
    run, go_on = sealed(), held_stream(model)
    assert run.start("sh", "-c", ASK.replace("{}", "x" * 400)).stdout.readline()
    run.launcher.kill()
    go_on.set()
    assert used(world, 1).total.estimated_tokens == 100
