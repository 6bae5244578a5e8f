"""One list of what needs the human, and one of what is stuck. Field case 104."""

import pytest

from mosaic_broker.mail import delivery, messages
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.stores import open_stores
from mosaic_broker.supervision import briefs, lists, stalls
from mosaic_schema.decisions import Option
from mosaic_schema.mail import Ack
from mosaic_schema.operator import Operator
from mosaic_schema.wire import BUS, HUMAN
from tests.support.bare_bus import BareBus, pending
from tests.support.teams import hook

OPTIONS = [Option("a", "Cents"), Option("b", "Floats")]


@pytest.fixture
def indexed(stopped):
    """A bare bus whose pending index advances only when the test says so."""
    with open_stores(stopped.places.data, stopped.places.data) as stores:
        bus = BareBus(stopped, stores.ledger, stores.reports)
        bus.index = lambda: stores.pending.advance(stores.ledger.head)
        bus.teams = bus.human.config.scope(None)
        yield bus


def backlog(bus, count, *classes):
    coder = bus.holder("coder")
    with bus.tx.db:
        return [
            delivery.post(bus.tx, coder, HUMAN, classes[n % len(classes)], "Old", delivery.Links())
            for n in range(count)
        ]


@pytest.mark.parametrize("old", ["INFO", "REPLY", "REQUEST", "BLOCKED"])
def test_no_backlog_hides_new_urgent_mail(indexed, old):
    backlog(indexed, 300, old)
    indexed.index()
    urgent = indexed.send("pm", "human", "No database.", class_="BLOCKED")
    for _ in ("before it is indexed", "and after"):
        brief = briefs.make(indexed.tx, indexed.reports, indexed.teams, {}, "")
        assert brief.needs_you[0].id == urgent.id
        assert brief.needs_you_total + brief.claims_total == 301
        indexed.index()


@pytest.mark.parametrize("size", [1, 7, 20, 1000])
def test_the_pages_add_up_to_the_count_wherever_the_index_has_got_to(indexed, size):
    bus, tx = indexed, indexed.tx
    ids = backlog(bus, 30, "INFO", "REQUEST", "BLOCKED")
    asked = pending(bus.act, "coder", "deploy", "staging")
    notice = delivery.notify(tx, Actor(bus.teams[0], BUS), HUMAN, "BLOCKED", "It crashed.")
    bus.index()
    ids += backlog(bus, 9, "INFO", "REQUEST", "BLOCKED")
    read = ids[:3] + ids[-3:]
    messages.ack_as_human(tx, bus.human, Ack(read))
    plain, requests, blocked = ([id for id in ids[n::3] if id not in read][::-1] for n in range(3))
    for _ in ("behind", "level"):
        for make, wanted in (
            (lists.needs_you, [asked, notice, *blocked, *requests]),
            (lists.plain_mail, plain),
        ):
            starts = range(0, len(wanted), size)
            pages = [lists.page(make(tx, bus.teams), skip, size) for skip in starts]
            assert [item.id for page in pages for item in page.items] == wanted
            assert {page.total for page in pages} == {len(wanted)}
            assert [page.more for page in pages] == [True] * (len(pages) - 1) + [False]
        bus.index()


def test_the_brief_takes_the_same_steps_whatever_the_backlog(indexed):
    def steps():
        indexed.index()
        counted = []
        indexed.tx.db.set_progress_handler(lambda: counted.append(1) or False, 10)
        briefs.make(indexed.tx, indexed.reports, indexed.teams, {}, "")
        indexed.tx.db.set_progress_handler(None)
        return len(counted)

    backlog(indexed, 90, "INFO", "REQUEST", "BLOCKED")
    few = steps()
    backlog(indexed, 3000, "INFO", "REQUEST", "BLOCKED")
    assert 0 < steps() < 1.2 * few


def test_the_humans_mail_is_a_roles_move_behind_any_backlog(indexed):
    for _ in range(150):
        indexed.send("coder", "pm", "Note")
    id = delivery.post(
        indexed.tx, Actor(indexed.teams[0], HUMAN), "pm", "INFO", "Go", delivery.Links()
    )
    indexed.index()
    assert [move.id for move in stalls.moves_of(indexed.tx, indexed.teams[0])] == [id]


def test_each_kind_is_listed_once_and_alike_in_every_view(world, remote, landing):
    desk, coder = world.desk, landing.coder
    refusing = hook(remote, "pre-receive", "! grep -q refs/heads/main")
    landing.answer(refused := landing.approved("cart"))
    world.wait_for("landing.refused")
    asked = landing.question(landing.approved("till"))
    review = landing.started("Fee")
    landing.push("fee")
    coder.request_review(review, "fee", reviewer="human")
    world.wait_for("landing.tested", subject=review)
    blocked = coder.move_task(landing.started("Tax"), "blocked", reason="No table.").ref
    question = coder.ask("Which type?", OPTIONS, "a")
    coder.ask("For the arbiter", OPTIONS, "a", "delivery")
    urgent, request = (coder.send("human", c, class_=c).id for c in ("BLOCKED", "REQUEST"))
    plain = coder.send("human", "Tax waits.").id
    world.set_variables({})
    world.wait_for("landing.refused", count=2)  # Its next try is half a minute away.

    needs = desk.needs_you()
    assert [(item.id, item.reason) for item in needs.items] == [
        (asked.id, "landing"),
        (question.id, "question"),
        (refused, "landing"),
        (review, "review"),
        (blocked, "blocked"),
        (urgent, "blocked"),
        (request, "request"),
    ]
    assert [item.id for item in desk.plain_mail().items] == [plain]
    assert {item.id: item.reason for item in desk.stuck().items if item.kind == "task"} == {
        refused: "landing",
        blocked: "blocked",
    }
    for verb in ("brief", "inbox"):
        listed = world.busctl(verb, "--json").json["needsYou"]
        assert [item["id"] for item in listed] == [item.id for item in needs.items]
    for verb in ("brief", "inbox", "status"):
        assert "Needs you: 7" in world.busctl(verb).stdout

    desk.ack([message.id for message in desk.waiting_mail()])  # Work is not cleared by reading.
    assert [item.id for item in desk.needs_you().items] == [asked.id, question.id, refused, review]
    refusing.unlink()
    desk.retry_task(refused)
    world.wait_for("task.closed", subject=refused)
    assert refused not in [item.id for item in (*desk.needs_you().items, *desk.stuck().items)]


def test_a_cut_list_says_so_and_leads_to_the_rest(world, coder):
    for n in range(60):
        coder.send("human", f"Ask {n}.", class_="REQUEST")
    first, second = (world.busctl("inbox", "--page", n).stdout for n in (1, 2))
    assert ("60, of which 1 to 50" in first, "--page 2" in first, "--page" in second) == (
        True,
        True,
        False,
    )
    assert all((first + second).count(f"Ask {n}.") == 1 for n in range(60))
    assert len(world.busctl("inbox", "--json").json["messages"]) == 60
    shown = world.busctl("brief").stdout
    assert f"and {60 - shown.count('Ask ')} more" in shown
    assert world.busctl("brief", "--all").stdout.count("Ask ") == 60
    assert len(world.desk.listed(Operator.needs_you, most=55).items) == 55


def test_plain_mail_clears_in_one_call_but_for_what_asks_or_came_later(world, pm):
    desk = world.desk
    desk.add_requirement("Cart")
    asking = {
        pm.send("human", "REQ-1 is unclear.").id,
        pm.send("human", "May I?", class_="REQUEST").id,
    }
    for n in range(30):
        pm.send("human", f"Note {n}")
    shown = desk.plain_mail()
    later = pm.send("human", "Not seen yet.").id
    assert desk.ack_up_to(plain_up_to=shown.items[0].id).count == shown.total == 30
    assert desk.ack_up_to(plain_up_to=shown.items[0].id).count == 0
    assert {message.id for message in desk.waiting_mail()} == {*asking, later}
    assert world.busctl("ack", "--plain").stdout == "Acknowledged 1.\n"
    assert {item.id for item in desk.needs_you().items} == asking
    assert world.busctl("ack").returncode == 2
