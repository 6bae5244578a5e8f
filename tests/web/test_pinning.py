"""A person signs what they saw, and a closed decision says how it ended."""

import pytest
from playwright.sync_api import expect

from mosaic_schema.decisions import Option
from tests.support.teams import LANDING, Team

pytestmark = pytest.mark.web

LONG = "seq -f '{} %090g' 2000 > cart"


@pytest.fixture
def team(world):
    world.commit_project()
    world.add_remote()
    return Team(world, LANDING)


def test_a_review_is_pinned_to_its_round_on_every_page_of_its_diff(world, team, phone):
    def offer(word, number):
        team.push(word, LONG.format(word))
        team.coder.request_review(ref, word, "human", f"It says {word}.")
        world.wait_for("landing.tested", count=number)

    ref, page = team.started("Cart"), phone.page
    approve = page.get_by_role("button", name="Approve")
    offer("first", 1)
    phone.follow("review task")
    phone.sees("It says first.")
    phone.follow("The change goes on")
    page.get_by_text("Add a note").click()
    page.get_by_label("A note for the author").fill("Line 900 is wrong.")
    onward = page.get_by_role("link", name="The change goes on").get_attribute("href")
    signed = phone.sign("GiveVerdict", ref=ref, verdict="approve", candidate=team.tip("first"))

    offer("second", 2)
    phone.sees("This was replaced")
    expect(approve).to_be_disabled()
    assert "second" not in page.inner_text("main")
    assert phone.post("/signed", signed).status == 409
    phone.visit(onward)
    phone.sees("Line 900 is wrong.")
    expect(approve).to_have_count(0)

    phone.follow("Open the new one")
    phone.sees("It says second.")
    team.coder.request_review(ref, "second", "human")  # The same commit, in a third round.
    phone.sees("This was replaced")
    page.reload()
    phone.sees("You were reading round 2")
    fields = {"ref": ref, "verdict": "approve", "candidate": team.tip("second"), "round": 2}
    assert (
        "Round 2 was replaced" in phone.post("/signed", phone.sign("GiveVerdict", **fields)).text()
    )
    assert not any(each.verdict for each in world.desk.get_task(ref).rounds)

    phone.follow("Open the new one")
    onward = page.get_by_role("link", name="The change goes on").get_attribute("href")
    phone.visit(onward.replace("commit=", "commit=0"))
    phone.sees("so it is shown from its start")
    phone.tap("Approve")
    phone.sees("Approved by you")


def test_a_landings_decision_leads_to_its_successor_and_says_how_it_ended(world, team, phone):
    page = phone.page
    old = team.question(ref := team.approved("first", "echo 1 > one; echo 2 > two"))
    phone.visit(f"/decisions/{old.id}")
    phone.tap("Fold or unfold all")
    expect(page.locator(".diff:visible")).to_have_count(0)
    page.locator(".file summary").first.click()
    expect(page.locator(".diff:visible")).to_have_count(1)

    new = team.question(team.approved("second", ref=ref), count=2)
    expect(page.locator("#successor a")).to_have_attribute("href", f"/decisions/{new.id}")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    expect(page.locator(".file summary code")).to_have_text(["one", "two"])
    phone.follow("Open the new one")
    expect(page.locator(".file summary code")).to_have_text(["second"])
    team.grant()
    expect(page.locator("header .pill")).to_have_text("landed under a grant")
    assert "replaced" not in page.inner_text("main")


def test_a_question_leads_to_its_successor_and_a_long_note_is_folded(world, coder, phone):
    options = [Option("k1", "One file"), Option("k2", "A server")]
    old = coder.ask("Which store?", options, "k1").id
    phone.visit(f"/decisions/{old}")
    new = coder.ask("Which store, given **backups**?", options, "k2", supersedes=old).id
    phone.follow("Open the new one")
    note = "\n".join(f"Reason {n}." for n in range(200))
    phone.page.get_by_label("Your own words").fill(note)
    phone.tap("One file")
    phone.sees("You chose: One file")
    assert (coder.outcome(new).choice, coder.outcome(new).note) == ("k1", note)
    assert "k1" not in phone.page.inner_text("main")
    assert phone.page.evaluate("document.documentElement.scrollHeight") == 844
    phone.page.get_by_text("The whole text").click()
    assert phone.page.evaluate("document.documentElement.scrollHeight") > 4000


def test_a_change_that_cannot_be_shown_cannot_be_approved(world, team, phone):
    asked = team.question(team.approved("first"))
    ref = team.offered("second")
    world.wait_for("landing.tested", subject=ref)
    for objects in world.places.data.glob("mirrors/**/objects"):
        objects.rename(objects.with_name("lost"))
        objects.mkdir()
    for path, refusal in (
        (f"/decisions/{asked.id}", "Deny"),
        (f"/tasks?ref={ref}", "Ask for changes"),
    ):
        phone.visit(path)
        phone.sees("It cannot be shown.")
        expect(phone.page.locator(".dock button")).to_have_text([refusal])
