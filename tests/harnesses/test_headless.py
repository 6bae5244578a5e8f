"""What the supervisor's driver does with each real harness."""

import json
import queue
import shutil

import pytest

from tests.harnesses.dialects import INPUT_TOKENS, OUTPUT_TOKENS
from tests.harnesses.model import KEY

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(300)]


@pytest.fixture
def mode():
    return "headless"


@pytest.fixture
def idle(seat):
    seat.up()
    seat.becomes("idle")
    return seat


def test_an_idle_run_calls_no_model_and_fifty_wakes_in_a_row_all_come(world, idle, model):
    with pytest.raises(queue.Empty):
        model.hears(seconds=3)
    assert model.count == 0
    for number in range(50):
        assert f"Wake {number}." in idle.told(f"Wake {number}.")
        model.says()
        turn = world.wait_for("turn.ended", count=number + 1).body
        assert (turn["inputTokens"], turn["outputTokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
    idle.becomes("idle")
    with pytest.raises(queue.Empty):
        model.hears(seconds=3)


def test_the_conversation_outlasts_the_daemon_and_the_run(world, idle, model):
    task = world.launch("pm").create_task("Add a cart", "REQ-1", assignee="coder").ref
    model.hears()
    model.uses("move_task", ref=task, state="in-progress")
    world.restart()  # In the middle of a turn.
    idle.acknowledges()
    model.says("The word is marzipan.")
    turn = world.wait_for("turn.ended").body
    assert turn["inputTokens"] == 3 * INPUT_TOKENS
    assert idle.down().body["reason"] == "stopped"
    assert world.desk.waiting_mail("coder") == []

    idle.up()
    assert "in-progress" in model.hears()  # No mail says so: the run is told what it holds.
    assert "marzipan" in json.dumps(model.request)
    assert model.dialect.offers_bus_tools(model.request)
    assert "DecisionRequired" in model.runs("npm publish")
    model.says()
    later = world.wait_for("turn.ended", count=2).body
    assert later["inputTokens"] == 2 * INPUT_TOKENS
    if idle.harness == "claude":  # Case 96: it brings its past cost back with the conversation.
        assert later["costUsd"] == pytest.approx(turn["costUsd"] * 2 / 3, rel=0.01)
    first, second = (event.body for event in world.events("session.conversation"))
    assert second == {"id": first["id"], "resumed": True, "task": task}
    assert "marzipan" in idle.logs()


def test_a_conversation_that_is_gone_starts_afresh(world, idle, model):
    idle.told("Remember marzipan.")
    idle.rests()
    idle.down()
    shutil.rmtree(idle.home)
    idle.up()
    assert "Remember marzipan." in idle.told("Which word was it?")  # As background.
    assert world.wait_for("session.conversation", count=2).body["resumed"] is False


def test_a_huge_or_malformed_line_costs_nothing_else(world, idle, model):
    idle.told("Make some noise.")
    junk = (
        r"""printf '{"type": \n\377\376\n[1]\n{"type":"new-kind"}\n'; head -c 30000000 /dev/zero"""
    )
    assert "42" in model.runs(f"({junk}; echo) >/proc/2/fd/1; echo $((6*7))")
    model.says("\x1b[2Jlong " + "word " * 200_000)
    world.wait_for("turn.ended")
    idle.becomes("idle")
    shown = idle.logs()
    assert "ignored a line that cannot be read" in shown
    assert "long word" in shown
    assert "\x1b" not in shown
    assert len(shown) < 100_000


def test_the_transcript_follows_the_run_and_hides_its_credential(world, seat, model):
    world.give_credential("registry", "s3cret-token", "coder")
    seat.up()
    seat.becomes("idle")
    attached = world.spawn("busctl", "attach", "coder")
    seat.told("Show me your key.")
    assert "s3cret-token" in model.runs("cat $MOSAIC_CREDENTIAL_REGISTRY_FILE")
    assert seat.down().body["reason"] == "stopped"  # In the middle of a turn.
    shown = attached.communicate()[0].decode()
    assert "Show me your key." in shown
    assert "(secret)" in shown
    assert "s3cret-token" not in shown
    assert world.events("turn.failed") == []


def test_a_failed_start_names_both_versions(world, seat):
    world.set_variables({"harness.args": ["--no-such-flag=1", "-Z"]}, "coder")
    world.set_variables({"supervision.restart": False})
    world.busctl("up", "coder")
    world.wait_for("session.ended")
    (notice,) = world.desk.waiting_mail()
    assert notice.body.count("did not start") == 1
    assert "starts afresh" in notice.body.partition("Its last lines:")[2]
    tested = notice.body.split("tested with ")[1].split()[0].rstrip(".")
    assert notice.body.count(tested) == 2, "The pinned copy is not the version that we name."


def test_a_key_in_a_variable_reaches_the_model(world, seat, model):
    name = {"claude": "ANTHROPIC_API_KEY"}.get(seat.harness, "OPENAI_API_KEY")
    world.env[name] = KEY
    with world.editing() as business:
        business["roles"]["coder"]["credentials"] = {"model": {"env": name}}
    seat.up()
    assert "Hello." in seat.told("Hello.")


def test_login_inside_runs_the_harnesss_own_in_the_roles_home(world, seat):
    login = ("login", "coder", "--inside", "--")
    if seat.harness == "codex":
        assert world.busctl(*login, "--with-api-key", input=KEY).returncode == 0
        assert KEY in (seat.home / ".codex/auth.json").read_text()
    else:  # Their logins need a browser and the internet.
        helped = world.busctl(*login, "--help")
        assert "auth login" in helped.stdout + helped.stderr
    assert list(world.home.iterdir()) == []


def test_a_loop_earns_a_warning(world, seat, model):
    seat.up()
    seat.told("Ship the cart.")
    heard = [model.runs("echo The same.") for _ in range(5)]
    assert "the same call 4 times" in "".join(heard[3:])
