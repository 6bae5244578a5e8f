"""Which turn a headless run gets next, what it is told, and what becomes of its mail."""

import itertools

import pytest

from mosaic_broker.conversations import agenda, briefing, queries, receipts
from mosaic_broker.mail import delivery, messages
from mosaic_broker.requirements import changes as requirements
from mosaic_broker.runs import lifecycle, turns, wakes
from mosaic_broker.server.callers import Actor
from mosaic_broker.tasks import holdings
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks.cards import Card
from mosaic_schema.activity import Conversation, Failure
from mosaic_schema.hooks import Nudge
from mosaic_schema.mail import Instruct
from mosaic_schema.requirements import AddRequirement, AmendRequirement
from mosaic_schema.runs import Launch

CART, TILL = "local:shop/1", "local:shop/2"
_ids = itertools.count()


def task(bare, ref, state="in-progress", **fields):
    card = Card(ref, f"Build {ref}", "", "REQ-1", "coder", state, **fields)
    task_queries.store(bare.tx, "acme", "shop", card)


def notice(bare, body, class_="INFO", to="coder", **links):
    return delivery.notify(bare.tx, bare.holder("cto"), to, class_, body, **links)


def human(bare, body, to="coder"):
    return messages.instruct(bare.tx, bare.human, Instruct(to, body)).id


def begin(bare, role="coder", *, fresh=False, delegating=False):
    """As the supervisor does, which names the conversation once the turn has begun."""
    bare.wait(0.01)
    caller = bare.holder(role)
    owed = holdings.survey(bare.tx, caller).topics
    if not (turn := agenda.begin(bare.tx, caller, owed, fresh=fresh, delegating=delegating)):
        return None
    name = turn.conversation or f"c{next(_ids)}"
    turns.record_conversation(bare.tx, caller.run, Conversation(name, bool(turn.conversation)))
    return briefing.order(bare.tx, caller, 0, turn, "", "")


def during(bare, role="coder"):
    caller = bare.holder(role)
    found = agenda.during(bare.tx, caller, *queries.latest_turn(bare.tx, caller.run))
    return [message.body for message in found]


def finish(bare, words=None, role="coder"):
    receipts.finish(bare.tx, bare.holder(role), words)


def fail(bare, detail, progressed=False):
    caller = bare.holder("coder")
    turns.fail(bare.tx, caller, Failure(bare.time, detail), progressed=progressed)
    retry = turns.pending(bare.tx, caller.run)
    bare.wait(1000)
    return retry


def restart(bare, role="coder"):
    lifecycle.end(bare.tx, bare.human.config, bare._runs.pop(role), 0, "stopped")


def unread(bare, role="coder"):
    return messages.peek(bare.tx, Actor(bare.holder("cto").business, role), 0, None).messages


def bodies(bare, role="coder"):
    return [message.body for message in unread(bare, role)]


def test_a_turn_is_about_one_task_and_other_mail_waits_even_if_it_was_fetched(bare):
    for ref in (CART, TILL):
        task(bare, ref)
        notice(bare, f"Do {ref}.", "ASSIGNMENT", task_ref=ref)
    first = begin(bare)
    assert (CART in first.mail, TILL in first.mail) == (True, False)
    bare.inbox("coder")
    for body, ref in (("Cart.", CART), ("Till.", TILL), ("x" * 9000, CART)):
        notice(bare, body, task_ref=ref)
    human(bare, "Use cents.")
    assert during(bare) == ["Cart.", "Use cents."]
    finish(bare)
    assert bodies(bare) == [f"Do {TILL}.", "Till.", "x" * 9000]
    assert begin(bare, delegating=True).mail.endswith("x" * 9000)
    second = begin(bare)
    assert (second.conversation, "Till." in second.mail) == (None, True)
    assert begin(bare) is None


def test_started_and_urgent_work_comes_first(bare):
    task(bare, CART, "todo")
    task(bare, TILL, "todo", priority=3)
    task(bare, started := "local:shop/3")
    order = [begin(bare).heading.split()[7] for _ in range(3)]
    assert order == [started, TILL, CART]


def test_news_wakes_nobody_and_rides_along(bare):
    notice(bare, "It has landed.", news=True, task_ref=CART)
    notice(bare, "It waits.", "ASSIGNMENT", news=True, task_ref=TILL)
    notice(bare, "Mend a task that is gone.", "REVIEW-RESULT", task_ref=CART)
    assert begin(bare) is None
    human(bare, "Hello.")
    mail = begin(bare).mail.partition("News, which needs nothing")[2]
    assert [words in mail for words in ("has landed", "is gone", "It waits")] == [True, True, False]


@pytest.mark.parametrize("moment", ["idle", "turn-end"])
def test_news_wakes_no_terminal_and_no_thread_in_t3(bare, moment):
    caller = bare.holder("coder")
    notice(bare, "It has landed.", news=True)
    assert wakes.nudge(bare.tx, caller, Nudge(moment)) is None
    assert wakes.is_covered(bare.tx, caller, unread(bare)[0])
    human(bare, "Hello.")
    assert "It has landed." in wakes.nudge(bare.tx, caller, Nudge(moment)).text


def test_an_answer_returns_to_the_conversation_that_asked(bare):
    task(bare, CART)
    begin(bare)
    bare.send("coder", "cto", "Which unit?", class_="REQUEST")
    asked = bare.send("coder", "human", "Which shop?").id
    finish(bare)
    assert CART in begin(bare, "cto").heading
    finish(bare, role="cto")
    assert bodies(bare, "cto") == ["Which unit?"]  # It still needs an answer.
    assert begin(bare, "cto") is None

    bare.send("cto", "coder", "Cents.")
    messages.instruct(bare.tx, bare.human, Instruct("coder", "Ours.", in_reply_to=asked))
    turn = begin(bare)
    assert turn.conversation
    assert CART in turn.heading
    assert ("Cents." in turn.mail, "Ours." in turn.mail) == (True, True)


def test_the_mail_of_a_failed_turn_reaches_the_next_holder(bare):
    task(bare, CART)
    notice(bare, "Do it.", "ASSIGNMENT", task_ref=CART)
    begin(bare)
    fail(bare, "500 overloaded")
    restart(bare)
    turn = begin(bare)
    assert turn.conversation
    assert "Do it." in turn.mail
    finish(bare)
    restart(bare)
    anew = begin(bare, fresh=True)
    assert (anew.conversation, anew.mail, "Do it." in anew.background) == (None, "", True)


def test_the_conversation_about_no_task_is_replaced_in_time(bare):
    resumed = []
    for number in range(12):
        bare.send("pm", "coder", f"Note {number}.")
        resumed.append(bool(begin(bare).conversation))
        finish(bare)
    assert resumed == [False, *[True] * 9, False, True]


@pytest.mark.parametrize(
    ("detail", "replaced"),
    [
        ("400 prompt is too long: 500 tokens", [1, 2, 3, 4, 5, 6]),
        ("compaction failed 3 times: no summary", [1, 2, 3, 4, 5, 6]),
        ("400 tool_use ids must be unique", [3, 6]),
        ("529 overloaded", []),
    ],
)
def test_a_refused_conversation_is_replaced_and_its_failures_are_counted(bare, detail, replaced):
    bare.send("pm", "coder", "Ship it.")
    begin(bare)
    found = []
    for attempt in range(1, 7):
        assert fail(bare, detail, progressed=len(replaced) == 6).attempt == attempt
        if not (turn := begin(bare)).conversation:
            found.append(attempt)
            assert "Ship it." in turn.mail
    assert found == replaced
    assert ["cannot work" in body for body in bodies(bare, "human")] == [True]


@pytest.mark.parametrize(
    ("words", "answers", "expected"),
    [
        ("Which shop?", False, [("pm", "REQUEST")]),
        (None, False, [("bus", "BLOCKED")]),
        ("Done.", True, [("pm", "INFO")]),
    ],
)
def test_the_humans_mail_never_ends_in_silence(bare, words, answers, expected):
    id = human(bare, "Sell gift cards.", "pm")
    begin(bare, "pm")
    bare.ack("pm", [id])
    if answers:
        bare.send("pm", "human", "We do already.")
    for _ in range(2):  # As when a reply was lost.
        finish(bare, words, "pm")
    assert [(each.from_role, each.class_) for each in unread(bare, "human")] == expected


def test_a_turn_has_one_new_requirement_and_a_new_conversation_the_latest_words(bare):
    for text in ("REQ-1: Sell carts.", "REQ-2: Sell tills.", "REQ-1: In red."):
        requirements.instruct(bare.tx, bare.human, Instruct("pm", text))
    for name in ("REQ-1", "REQ-2", "REQ-1"):
        begin(bare, "pm")
        assert queries.latest_turn(bare.tx, bare.holder("pm").run)[1].requirement == name
        assert during(bare, "pm") == []
    task(bare, CART)
    assert "Sell carts.\n\nIn red." in begin(bare).background


def test_after_a_restart_the_arbiter_hears_of_blocked_tasks(bare):  # Case 99.
    task(bare, CART, "blocked")
    assert "Blocked tasks that wait for you" in holdings.of(bare.tx, bare.holder("pm"), None).text
    assert "blocked" in begin(bare, "pm").heading
    bare.send("pm", "human", "It needs a key.")
    restart(bare, "pm")
    assert begin(bare, "pm") is None


def test_an_amendment_before_the_start_comes_whole_and_only_in_its_tasks_turn(bare):
    spec = "".join(f"Rule {n}.\n" for n in range(2000))
    requirements.add(bare.tx, bare.human, AddRequirement("A cart."))
    task(bare, CART, "todo")
    requirements.amend(bare.tx, bare.human, AmendRequirement("REQ-1", spec))
    human(bare, "Good morning.")
    assert "Rule 0." not in begin(bare).mail
    finish(bare, "Hello.")
    notice(bare, "Yours.", "ASSIGNMENT", task_ref=CART)
    assert spec in begin(bare).mail


def test_a_failed_turn_in_t3_is_repeated_although_another_role_there_was_removed(bare):
    for role in ("reviewer", "coder"):
        launch = Launch(role, "digest", "/", "/", False, "t3")
        supervisor = lifecycle.Supervisor("", 0, 0)
        bare._runs[role] = lifecycle.launch(bare.tx, bare.human, launch, supervisor, {})
        turns.fail(bare.tx, bare.holder(role), Failure(bare.time, "overloaded"), progressed=False)
    bare.wait(1000)
    config = bare.human.config
    del config.business("acme").project("shop").seats["reviewer"]
    wakes.give_again(bare.tx, config)
    assert bodies(bare) == [wakes.AGAIN]
