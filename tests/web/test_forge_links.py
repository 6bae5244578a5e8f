"""The desk links a requirement to its issue, and a change to its pull request."""

import pytest
from playwright.sync_api import expect

from tests.forges.conftest import forge, team  # noqa: F401

pytestmark = pytest.mark.web


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_each_page_of_a_change_leads_to_the_forge(forge, world, team, phone):  # noqa: F811
    def leads_to(words, address):
        expect(phone.page.get_by_role("link", name=words)).to_have_attribute("href", address)

    forge.protect(["ci"])
    forge.label(forge.open_issue("stranger", "A cart", "With a **total**."))
    issue = world.wait_for("issue.taken").body["url"]
    ref = world.desk.create_task("Cart", "ISSUE-1", assignee="coder").ref
    team.coder.move_task(ref, "in-progress")
    asked, pull = team.question(team.approved("cart", ref=ref)), team.pull(ref)
    phone.visit(f"/decisions/{asked.id}")
    leads_to("Pull request", pull.url)
    phone.tap("Approve")
    phone.follow("Cart")
    phone.sees("Its pull request is open.")
    leads_to("Pull request", pull.url)

    forge.set_check(pull.head, "success")
    team.closed(ref)
    for path in ("/", "/requirement?ref=ISSUE-1"):
        phone.visit(path)
        leads_to("Pull request", pull.url)
        leads_to("The issue", issue)
    phone.sees("Copied from an issue")
