import re
import signal
import sys

import pytest

from mosaic_schema import errors
from mosaic_schema.decisions import Option
from tests.support.screens import Screen

OPTIONS = [Option("sqlite", "One file"), Option("postgres", "A server")]
HOSTILE = "\x1b[2J\x1b]2;owned\x07[b]x[/b][/nope][@click=app.quit]y[/]:smile:\u202e"
SPELLED = r"\x1b[2J\x1b]2;owned\x07[b]x[/b][/nope][@click=app.quit]y[/]:smile:\u202e"
PARROT = "print('Say something.')\nwhile True: print('heard', input())"


def watch(world, *flags, **options):
    return Screen(world, "busctl", "watch", *flags, **options)


def gated(run, target, **fields):
    with pytest.raises(errors.DecisionRequired) as pending:
        run.act("deploy", target, **fields)
    return pending.value.details["decision"]


def selected(text):
    (line,) = [line for line in text.splitlines() if line.startswith("> ")]
    return line


def test_two_keys_answer_a_decision_and_opening_writes_seen(world, coder):
    question = coder.ask("Which store?", OPTIONS, "sqlite").id
    deploy = gated(coder, "shop to production")
    with watch(world) as screen:
        assert "GATED" in selected(screen.shows("Which store?", "GATED", "2 for you"))
        assert not coder.outcome(deploy).seen
        screen.press("Enter", "1")
        screen.shows("Answered approve")
        answered = coder.outcome(deploy)
        assert (answered.state, answered.seen) == ("approved", True)

        screen.press("Enter")
        screen.shows("1  One file (recommended)", "2  A server")
        world.wait_for("decision.seen", subject=question)
        screen.press("n", "We expect 2 writers.", "Enter")
        screen.shows("We expect 2 writers.", "a digit answers with this note")
        screen.press("2")
        screen.shows("Nothing is waiting")
    answered = coder.outcome(question)
    assert (answered.choice, answered.note) == ("postgres", "We expect 2 writers.")
    assert "status" not in [event.body["verb"] for event in world.events("human.input")]


def test_a_changing_list_never_redirects_an_answer(world, coder):
    first, second, third = (coder.ask(f"Store {n}?", OPTIONS, "sqlite").id for n in "ABC")
    with watch(world) as screen:
        screen.shows("Store C?", "3 for you")
        deploy = gated(coder, "shop to production")
        assert "Store A?" in selected(screen.shows("GATED"))

        coder.withdraw(first)
        screen.shows("no longer here")
        screen.press("Enter", "1", "Down", "Enter")
        screen.shows("| Store B?")
        coder.withdraw(second)
        screen.shows("no longer open")
        screen.press("1")
        screen.shows("is already withdrawn")
    assert {each.id for each in world.desk.open_decisions().decisions} == {third, deploy}


def test_a_role_is_launched_written_to_paused_attached_and_stopped(world):
    world.set_variables({"command": [sys.executable, "-c", PARROT], "workspace": "shared"})
    with watch(world, "--unconfined") as screen:
        screen.shows("reviewer")
        screen.press("Tab", "Down", "Down", "l")
        assert "coder" in selected(screen.shows("Launched coder", "ADVISORY"))
        screen.press("l")
        screen.shows("has held coder")

        screen.press("w", "Build q1.", "C-j", "Then rest.", "Enter")
        screen.shows("Sent to coder", "1 unread")
        assert [each.body for each in world.desk.waiting_mail("coder")] == ["Build q1.\nThen rest."]

        screen.press("p")
        screen.shows("PAUSED", "p resume")
        assert world.desk.role_status("coder").paused
        screen.press("p")
        screen.shows("p pause")

        screen.press("a")
        screen.shows("Say something.")
        screen.press("hello", "Enter")
        screen.shows("heard hello")
        screen.press("C-b", "d")
        screen.shows("Back from coder")

        screen.press("s", "n", "?")
        screen.shows("Quit. The runs go on.")
        assert world.holder("coder")
        screen.press("q", "s", "y")
        screen.shows("l launch")
        assert world.holder("coder") is None


def test_everything_fits_80_by_24_and_needs_no_colour(world):
    coder = world.launch("coder", confined=False)
    world.desk.create_task("Build the cart", "REQ-7", assignee="coder")
    target = " ".join(f"host-{n}" for n in range(30))
    gated(coder, target)
    asked = coder.send("human", "Which currency?", class_="REQUEST").id
    coder.send("human", "Nearly done.")
    with watch(world, env={"NO_COLOR": "1"}) as screen:
        roles = ("pm", "cto", "coder", "reviewer")
        text = screen.shows(*roles, "ADVISORY", "Build the cart", "coder wrote to you", "q quit")
        assert selected(text).startswith("> ! GATED")
        styles = re.findall(r"\x1b\[([\d;]*)m", screen.tmux("capture-pane", "-pe"))
        assert {code for style in styles for code in style.split(";")} <= {*"012347", "39", "49"}

        screen.press("Enter")
        quoted = re.findall(r"┃ \| (.*) ┃", screen.shows("Target", "2 deny"))
        assert target in "".join(quoted)

        screen.press("q", "Down", "Enter", "r", "Euro.", "Enter")
        assert "Nearly done." in selected(screen.shows("Replied to coder"))
        screen.press("a")
        screen.shows("0 to read")
    reply = coder.inbox().messages[-1]
    assert (reply.body, reply.in_reply_to) == ("Euro.", asked)


def test_it_waits_for_the_daemon_and_misses_nothing_across_a_restart(stopped):
    with watch(stopped, height=60) as screen:
        screen.shows("The daemon is away")
        stopped.start_daemon()
        stopped.desk.send("pm", "before")
        screen.shows('pm: "before"', "1 unread")

        stopped.stop_daemon(signal.SIGKILL)
        screen.shows("The daemon is away")
        screen.press("Tab", "w", "after", "Enter")
        screen.shows("No daemon answers")
        stopped.start_daemon()
        screen.press("Enter")
        text = screen.shows('pm: "after"', "2 unread", "Mosaic Bus", "Sent to pm")
        assert text.count('pm: "before"') == 1


def test_escapes_and_markup_are_inert_everywhere(world, coder):
    world.desk.create_task(HOSTILE, "REQ-7")
    gated(coder, HOSTILE)
    coder.ask(HOSTILE, [Option("a", HOSTILE), Option("b", "Other")], "a")
    coder.send("human", f"{HOSTILE}\n" + "forged " * 60)
    with watch(world, width=110, height=30) as screen:
        assert screen.shows("1 to read").count(SPELLED) >= 4
        screen.press("Enter")
        screen.shows("Target", f"| {SPELLED}")
        screen.press("2")
        screen.shows(f"Answered deny: deploy on {SPELLED}")
        screen.press("Enter")
        screen.shows(f"| {SPELLED}", f"{SPELLED} (recommended)")
        screen.press("q", "Down", "Enter")
        text = screen.shows("Mail from coder", f"| {SPELLED}")
        assert len(re.findall(r"┃ \| forged", text)) >= 4
        assert "┃ forged" not in text
        screen.press("q", "Tab", "Tab", "Enter")
        screen.shows("REQ-7", f"| {SPELLED}")
        assert "owned" not in screen.tmux("display-message", "-p", "#{pane_title}")


def test_quitting_does_not_wait_for_a_silent_daemon(world):
    with Screen(world, "sh", "-c", "busctl watch; echo status $?; cat") as screen:
        screen.shows("reviewer")
        world.daemon.send_signal(signal.SIGSTOP)
        try:
            screen.press("Tab", "Enter", "q", "q")
            screen.shows("status 0")
        finally:
            world.daemon.send_signal(signal.SIGCONT)


def test_it_refuses_without_a_terminal(stopped):
    result = stopped.busctl("watch")
    assert result.returncode == 2
    assert "needs a terminal" in result.stderr


def test_a_refused_board_is_explained(world):
    with watch(world, "--project", "nope") as screen:
        screen.shows("There is no project 'nope'", "reviewer")
        for count in (1, 2):
            world.desk.send("pm", "Hello.")
            screen.shows(f"{count} unread")
    assert world.events("action.refused") == []


def test_a_question_is_answered_in_the_humans_own_words(world, coder):
    asked = coder.ask("Which store?", OPTIONS, "sqlite").id
    with watch(world) as screen:
        screen.shows("1 for you")
        screen.press("Enter")
        screen.shows("w own words")
        screen.press("w", "Neither: 1 file.", "Enter")
        screen.shows("in your own words")
    answered = coder.outcome(asked)
    assert (answered.state, answered.choice, answered.note) == (
        "answered",
        None,
        "Neither: 1 file.",
    )


def test_at_80_by_24_a_large_team_leaves_each_panel_usable_and_a_push_shows_its_branch(
    world, coder
):
    with world.editing() as business:
        business["roles"] |= {f"coder{n}": {"definition": "coder"} for n in range(9)}
    for n in range(9):
        world.desk.create_task(f"Title {n}", "REQ-1")
    with pytest.raises(errors.DecisionRequired):
        coder.act(
            "git.push.protected", f"https://forge.invalid/{'long/' * 20} refs/heads/v2 {'a' * 40}"
        )
    with watch(world) as screen:
        text = screen.shows("GATED", "Title 0", "reviewer", "created task 9")
    assert "push to v2" in selected(text)
    assert (text.count("todo") >= 4, text.count("created task") >= 3) == (True, True), text


def test_a_daemon_that_hangs_gets_a_banner_until_it_answers_again(world):  # Field case 108.
    with watch(world) as screen:
        screen.shows("0 for you")
        world.daemon.send_signal(signal.SIGSTOP)
        try:
            screen.shows("The daemon does not answer")
        finally:
            world.daemon.send_signal(signal.SIGCONT)
        screen.shows("0 for you")


def test_urgent_mail_leads_a_backlog_which_is_paged_and_clears_at_once(world, coder):
    for n in range(60):
        coder.send("human", f"Note {n}.")
    coder.send("human", "No database.", class_="BLOCKED")
    with watch(world) as screen:
        assert "No database." in selected(screen.shows("1 for you", "0 stuck", "60 to read"))
        screen.press("End")
        screen.shows("10 more to read")
        screen.press("Enter")
        screen.shows("of 62")  # With the gap where that row was.
        screen.press("A")
        screen.shows("That is all 60")
        screen.press("y")
        screen.shows("1 for you", "0 to read")


def test_what_is_stuck_is_listed_with_its_reason_and_opens(world, coder):
    ref = world.desk.create_task("Tax", "REQ-1", assignee="coder").ref
    coder.move_task(ref, "blocked", reason="No table.")
    with watch(world) as screen:
        screen.shows('is blocked: "No table."')
        screen.press("End", "Enter")
        screen.shows(f"Task {ref}")


def test_keys_in_a_thread_act_on_all_that_it_shows(world, coder):  # Field case 109.
    first = coder.send("human", "Which cart?", class_="REQUEST").id
    newest = coder.send("human", "Or rather, which till?", in_reply_to=first).id
    with watch(world) as screen:
        screen.shows("1 for you")
        screen.press("Enter")
        screen.shows("The rest of the thread")
        screen.press("r", "The new one.", "Enter")
        screen.shows("0 for you", "0 to read")
    assert coder.inbox().messages[-1].in_reply_to == newest


def test_a_role_between_restarts_is_shown_and_stopped(world, up):
    with watch(world) as screen:
        screen.shows("0 for you")
        screen.press("Tab", "Down", "Down")
        up("exit 3")
        world.wait_for("session.ended", count=4)
        screen.shows("l launch  s stop")
        screen.press("s")
        screen.shows("Stop coder?")
        screen.press("y")
        screen.shows("Told coder to stop.")
        assert world.events("restart.cancelled")
