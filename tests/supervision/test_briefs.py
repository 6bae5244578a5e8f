"""A requirement is always somebody's move, and the brief tells what became of each."""

from mosaic_broker.mail import messages
from mosaic_broker.requirements import changes
from mosaic_broker.server import events
from mosaic_broker.spending import usage
from mosaic_broker.supervision import briefs, stalls
from mosaic_broker.tasks import dropping
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks.cards import Card
from mosaic_client import briefing
from mosaic_schema.agent import Agent
from mosaic_schema.decisions import Option
from mosaic_schema.egress import Use
from mosaic_schema.mail import Ack
from mosaic_schema.requirements import AddRequirement, AmendRequirement, DropRequirement

OPTIONS = [Option("a", "Cents"), Option("b", "Floats")]


def moves(bare):
    found = stalls.moves_on_requirements(bare.tx, bare.human.config.business("acme"))
    return {ref: move.roles for ref, move in found}


def guess(run, subject, impact="low"):
    texts = dict.fromkeys(("reason", "consequence"), "Unknown.")
    lists = {"alternatives": [], "evidence": []}
    facts = {"subject": subject, "decision": "Half up\x1b[2J", "impact": impact}
    run.call(Agent.report_uncertainty, facts | texts | lists)


def test_a_requirement_with_no_task_is_the_arbiters_move_until_it_asks_the_human(bare):
    for text in ("Cart", "Tax"):
        changes.add(bare.tx, bare.human, AddRequirement(text))
    bare.send("pm", "human", "REQ-12 is done.")
    assert moves(bare) == {"REQ-1": ["pm"], "REQ-2": ["pm"]}
    asked = bare.send("pm", "human", "Which cart?", in_reply_to=bare.inbox("pm").messages[0].id)
    dropping.drop(bare.tx, bare.human, DropRequirement("REQ-2"))
    assert moves(bare) == {"REQ-1": ["human"]}
    messages.ack_as_human(bare.tx, bare.human, Ack([asked.id]))
    assert moves(bare) == {"REQ-1": ["pm"]}


def test_an_amendment_of_finished_work_is_a_move_until_it_is_answered(bare):
    changes.add(bare.tx, bare.human, AddRequirement("Cart"))
    card = Card("local:shop/1", "Cart", requirement_ref="req-1", state="done")
    task_queries.store(bare.tx, "acme", "shop", card)
    events.record(bare.tx, bare.holder("pm"), "task.closed", card.ref)
    assert moves(bare) == {}
    changes.amend(bare.tx, bare.human, AmendRequirement("REQ-1", "A cart"))
    assert moves(bare) == {"REQ-1": ["pm"]}
    bare.send("pm", "human", "That changes nothing.")
    assert moves(bare) == {}


def test_cost_stands_under_the_name_and_use_with_no_price_is_named(bare):
    changes.add(bare.tx, bare.human, AddRequirement("Cart"))
    coder = bare.holder("coder")
    for name, model, cost in (("REQ-1", "big", 0.5), ("req-1", "local", None), (None, "big", 0.25)):
        events.record(bare.tx, coder, "turn.began", coder.run.id, requirement=name)
        bare.wait(1)
        usage.count(
            bare.tx,
            coder,
            coder.run,
            Use(f"{name}", bare.time, "measured", 1000, model=model),
            cost,
        )
        bare.wait(1)
    brief = briefs.make(bare.tx, bare.reports, [coder.business], {}, bare.tx.later(-60))
    assert briefing.lines(brief, 200)[4:7] == [
        "Cost: $0.75 for 2,000 tokens, and 1,000 with no price",
        "  No price for: local (1,000)",
        'REQ-1: no task, $0.50 for 1,000 tokens, and 1,000 with no price. "Cart"',
    ]


def test_the_brief_says_under_each_name_what_waits_and_what_was_chosen(world, pm, coder):
    desk = world.desk
    desk.send("pm", "REQ-1: The cart.\nREQ-2: Tax.\nREQ-3: Receipts.")
    for title, name in (("Cart", "REQ-1"), ("Tax", "REQ-2"), ("Fee", "REQ-2")):
        pm.create_task(title, name, assignee="coder", after=["1"] if title == "Tax" else None)
    pm.decide("In what order?", OPTIONS, "a")
    coder.move_task("1", "in-progress")
    guess(coder, "Rounding", "high")
    guess(coder, "The rate in req-2")
    coder.decide("Which type?", OPTIONS, "a")
    pm.resolve(coder.ask("Which rate?", OPTIONS, "a", "delivery", task_ref="2").id, "b")
    desk.resolve(coder.ask("Yours?", OPTIONS, "a").id, "a")
    coder.move_task("3", "in-progress")  # What it has in hand now does not change the past.
    desk.move_task("3", "cancelled")

    brief = desk.brief()
    shown = "\n".join(briefing.lines(brief, 200)[3:])
    for part in brief.requirements:
        for item in (*part.decided, *part.guessed):
            shown = shown.replace(item.id[:8], "ID")
    assert shown.splitlines() == [
        "Landed: nothing",
        "Cost: 0 tokens",
        'REQ-3: no task. "Receipts."',
        "  Open    Waits for pm to make a task for the requirement REQ-3",
        'REQ-1: 0 of 1 done. "The cart."',
        '  Open    1 "Cart" waits for coder to work on it',
        '  Decided ID coder: "Cents", on "Which type?"',
        r'  Guessed ID coder, with high impact: "Half up\x1b[2J", on "Rounding"',
        'REQ-2: 0 of 1 done. "Tax."',
        '  Closed  3 "Fee" was cancelled',
        '  Open    2 "Tax" waits for task 1',
        '  Decided ID pm, asked by coder: "Floats", on "Which rate?"',
        r'  Guessed ID coder: "Half up\x1b[2J", on "The rate in req-2"',
        "No requirement:",
        '  Decided ID pm: "Cents", on "In what order?"',
    ]
    asked = pm.send("human", "REQ-3 does not say which receipts.")
    assert [item.id for item in desk.brief().needs_you] == [asked.id]
