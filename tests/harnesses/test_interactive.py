"""What only a harness in a terminal meets: a person's keys, and prompts."""

import json

import pytest

from tests.support.screens import Screen

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(300)]


@pytest.fixture
def mode():
    return "interactive"


@pytest.fixture
def terminal(world, seat, model):
    """Attached to a run in its first turn."""
    world.desk.send("coder", "Ship the cart.")
    seat.up()
    model.hears()
    with Screen(world, "busctl", "attach", "coder", width=120, height=40) as screen:
        screen.shows("coder")
        yield screen


@pytest.mark.parametrize("harness", ["claude", "pi"])
def test_mail_wakes_it_after_escape(seat, terminal):
    terminal.press("Escape")
    seat.becomes("idle")
    assert "Carry on." in seat.told("Carry on.")


@pytest.mark.parametrize("harness", ["codex"])
def test_codex_is_seen_to_wait_for_a_person_after_escape(world, seat, model, terminal):
    terminal.press("Escape")
    assert "Esc" in seat.becomes("waiting").state_note
    world.desk.send("coder", "Carry on.")
    terminal.submit("Go ahead")
    assert "Carry on." in model.hears()


def test_mail_wakes_it_after_its_conversation_is_cleared(world, seat, model, terminal):
    seat.acknowledges()
    model.says("The word is marzipan.")
    terminal.shows("marzipan")
    seat.becomes("idle")
    terminal.submit("/new" if seat.harness == "pi" else "/clear")
    terminal.hides("marzipan")
    assert "Carry on." in seat.told("Carry on.")
    # Codex keeps the earlier conversation alive, and names no new one before its first prompt.
    assert ("marzipan" in json.dumps(model.request)) == (seat.harness == "codex")


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_prompt_that_a_person_chose_is_kept_and_shows_as_waiting(world, seat, harness):
    seat.home.mkdir(parents=True)
    if harness == "claude":
        file = seat.home / ".claude.json"
        cwd = str(seat.workspace())
        own = {"theme": "light", "projects": {cwd: {"hasTrustDialogAccepted": False}}}
        file.write_text(json.dumps(own))
    else:  # With no key, it asks how to sign in.
        with world.editing() as business:
            del business["roles"]["coder"]["credentials"]
    seat.up()
    assert "prompt" in seat.becomes("waiting").state_note
    assert ("trust" if harness == "claude" else "Sign in") in seat.logs()
    if harness == "claude":
        assert json.loads(file.read_text())["theme"] == "light"
