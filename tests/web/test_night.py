"""An evening and a morning in a phone-sized browser, and what the first page counts."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from html import unescape
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.support.teams import LANDING, Team, hook
from tests.support.world import until
from tests.web import night
from tests.web.browsers import Phone

pytestmark = pytest.mark.web


def tab(phone, name):
    phone.page.locator("nav").get_by_role("link", name=name).click()


def unfold(phone, words):
    phone.page.locator("summary", has_text=words).click()


def confirm(phone, button):
    phone.tap(button)
    phone.page.locator("dialog button[value=yes]").click()


def test_a_whole_evening_and_morning_need_no_terminal(world, phone):
    """Once the project is set up, each thing that the human does is a tap."""
    world.commit_project()
    remote = world.add_remote()
    with night.metered(world):
        team = Team(world, LANDING | {"limits.dollarsPerDay": 20})
        world.set_variables({"decisions.requireSignature": ["git.merge.protected"]})
        world.set_variables({"command": ["sleep", "600"]}, "cto")
        assert world.busctl("rehearse").returncode == 0
        team.lead, team.judge, coder = world.launch("pm"), world.launch("reviewer"), team.coder
        page = phone.page

        tab(phone, "Tonight")
        for number, text in enumerate((night.DISCOUNTS, "Gift wrap."), 1):
            page.get_by_label("What do you want built").fill(text)
            phone.tap("Add")
            phone.sees(f"REQ-{number} · no task")
        phone.follow("Gift wrap.")
        unfold(phone, "Drop it")
        confirm(phone, "Drop")
        phone.sees("Bring it back")
        tab(phone, "Tonight")
        phone.follow("Discount codes")
        expect(page.locator("#text td").first).to_have_text("40.00")
        unfold(phone, "Amend it")
        box = page.get_by_label("The whole new text")
        box.fill(box.input_value() + "\nCodes *never* expire.")
        phone.tap("Amend")
        expect(page.locator("#text em")).to_have_text("never")
        (kept,) = world.desk.read_requirements().requirements
        assert kept.text == night.DISCOUNTS + "\nCodes *never* expire."

        tab(phone, "Tonight")
        phone.tap("Grant")
        phone.tap("Withdraw")
        phone.sees("Withdrawn.")
        page.get_by_label("Landings").fill("5")
        page.get_by_label("For").select_option("1 day")
        for tick in page.get_by_role("checkbox").all():
            tick.check()
        phone.tap("Grant")
        phone.sees("0 of 5 used")
        (grant,) = world.desk.list_standing().approvals
        assert grant.also == ["changed-tests", "untested"]
        assert datetime.fromisoformat(grant.until) > datetime.now(UTC) + timedelta(hours=23)
        phone.tap("Start cto")
        for words in ("The last rehearsal of shop passed", "4 of 4 roles", "$0.00 of $20.00"):
            phone.sees(words)

        codes = team.started("Add codes")
        night.think(coder)
        night.guess(coder, "Codes in lower case, for REQ-1", "Accept them")
        team.landed("codes", night.writing({"cart.py": night.DISCOUNTED}), ref=codes)
    team.question(notes := team.approved("notes", "echo Use cents. > AGENTS.md"))
    stuck = team.started("Charge cards")
    coder.move_task(stuck, "blocked", "I need a **key**.")

    tab(phone, "Brief")
    for words in ("Add codes", "Approved by reviewer · Tests: passed", "$0.17 for 204k tokens"):
        expect(page.locator(".progress")).to_contain_text(words)
    phone.follow("Accept them")
    phone.sees("If that is wrong")
    tab(phone, "Brief")
    phone.follow("1 stuck")
    phone.follow("Charge cards")
    phone.sees("I need a key.")
    page.get_by_label("What has changed").fill("It is in the vault.")
    phone.tap("Unblock")
    expect(page.locator("header .pill")).to_have_text("to do")
    unfold(phone, "Comment, or cancel the task")
    page.get_by_label("Your comment").fill("The bank has said no.")
    phone.tap("Comment")
    expect(page.locator("article").last).to_contain_text("The bank has said no.")
    page.get_by_label("Why it is not wanted").fill("We take cash.")
    confirm(phone, "Cancel the task")
    expect(page.locator("header .pill")).to_have_text("cancelled")
    assert world.events("task.cancelled")[-1].body["reason"] == "We take cash."

    refusing = hook(remote, "pre-receive", "grep -q refs/heads/main && exit 1; exit 0")
    tab(phone, "Waiting")
    phone.follow("land on main?")
    expect(page.locator("#why")).to_be_in_viewport()
    expect(page.locator("#why")).to_contain_text("It touches a guarded path: AGENTS.md.")
    assert not re.search("[0-9a-f]{40}", page.inner_text("main"))
    phone.tap("Approve")
    world.wait_for("landing.refused", subject=notes)
    phone.sees("approved, not landed yet")
    phone.follow("notes")
    phone.sees("The remote has refused it.")
    refusing.unlink()
    phone.tap("Retry")
    phone.sees("It landed on main")
    assert world.events("human.input")[-1].body["verb"] == "task retry"

    tab(phone, "Brief")
    phone.follow("Add codes")
    expect(page.locator(".diff .added i.keyword").first).to_have_text("lambda")
    unfold(phone, "Undo it")
    page.get_by_label("What was wrong").fill("A wrong code crashes.")
    page.get_by_label("Reopen the task").check()
    confirm(phone, "Undo")
    world.wait_for("task.reopened", subject=codes)
    phone.sees("It was undone on main")
    assert team.files("main") == ["AGENTS.md", "README.md"]
    tab(phone, "Waiting")
    phone.sees("Nothing is waiting for you.")
    assert world.busctl("verify").returncode == 0


def rows_behind(phone, link, rows):
    """How many the link's page and those after it list."""
    phone.visit(link)
    count = phone.page.locator(rows).count()
    while phone.page.locator(".paging").get_by_text("More").count():
        with phone.page.expect_navigation():
            phone.follow("More")
        count += phone.page.locator(rows).count()
    return count


def test_every_count_on_the_first_page_equals_the_list_behind_it(world, phone):
    with night.metered(world):
        team = night.work(world)
    for n in range(22):
        team.coder.send("human", f"Question {n}?", class_="REQUEST")
        team.coder.send("human", f"News {n}.")
    team.returned(team.approved("broken", "git rm -q cart.py"))
    world.desk.pause("reviewer", True)
    phone.visit("/")
    page = phone.page

    def links(selector):
        found = page.locator(selector).all()
        return [(each.inner_text(), each.get_attribute("href")) for each in found]

    *tiles, spent = links(".figures a")
    badge, rest, seen = links("nav a:has(b)"), links("#needs .rest a"), links("#seen a")
    grant, titles = links("footer a[href*=grants]"), links(".progress .title")
    standings = page.locator(".progress:has(.title) > small").all_inner_texts()
    counted = [
        (int(re.search(r"\d+", words)[0]), rows_behind(phone, link, "main li:has(a)"))
        for words, link in (*tiles, *badge, *rest, *seen)
    ]
    assert counted == [(count, count) for count in (27, 2, 2, 27, 27, 1)]
    phone.visit(spent[1])
    expect(page.locator(".total b")).to_have_text(spent[0].split()[0])
    phone.visit(grant[0][1])
    phone.sees(f"{10 - int(grant[0][0].split()[0])} of 10 used")
    assert len(titles) == 3
    for (_, link), standing in zip(titles, standings, strict=True):
        done, tasks = map(int, re.match(r"(\d+) of (\d+) done", standing).groups())
        assert rows_behind(phone, link, "#tasks li") == tasks
        assert page.locator("#tasks .pill", has_text="done").count() == done
        expect(page.locator("#progress > small")).to_have_text(standing)
    world.desk.pause("reviewer", False)

    (other := world.root / "other").mkdir()
    world.busctl("init", "--business", "beta", "--project", other)
    world.desk.reload()
    world.desk.add_requirement("Another cart.", business="beta")
    world.desk.create_task("Another", "REQ-1", business="beta")
    assert broken_links(phone) == []


def broken_links(phone):
    """It follows them from the first page on, two of each kind from each page."""
    wanted, broken = ["/"], []
    for path in wanted:
        reply = phone.context.request.get(phone.origin + path)
        broken += [] if reply.ok else [path]
        kinds = Counter()
        for link in map(unescape, re.findall(r'<a [^>]*href="(/[^"#]*)', reply.text())):
            kinds[kind := re.match(r"/\w*", link)[0]] += 1
            if link not in wanted and kinds[kind] <= 2:
                wanted.append(link)
    assert len(wanted) > 30
    return broken


def test_use_with_no_price_is_labelled_wherever_money_is_shown(world, phone):
    with night.metered(world):
        night.think(coder := world.launch("coder"))
        until(lambda: world.desk.usage().total.tokens)
        world.set_variables({"model.prices": {}})
        night.think(coder)
    for words in ("+ unpriced", "No price for: scripted (204k)"):
        phone.sees(words)
    phone.follow("$0.17")
    phone.sees("408k tokens, for $0.17 and 204k with no price")


def test_times_and_days_are_the_readers_and_ages_keep_running(world, browser, serve):
    """At any moment, one of these two zones has another date than UTC."""
    with night.metered(world):
        night.think(coder := world.launch("coder"))
    coder.send("human", "Good night.")
    until(lambda: world.desk.usage().total.tokens)
    used = datetime.fromisoformat(world.wait_for("model.used").at)
    grant = world.desk.grant_standing("bus", "git.merge.protected", "*", 3, 20 * 86400)
    name = "Pacific/Kiritimati" if used.hour >= 11 else "Pacific/Pago_Pago"
    with Phone(browser, timezone_id=name) as phone:
        phone.page.clock.install()
        phone.enrol(serve())
        end = datetime.fromisoformat(grant.until).astimezone(ZoneInfo(name))
        phone.sees(re.compile(rf"until {end:%a %-d %b}( {end.year})?, {end:%H:%M}"))
        phone.page.clock.fast_forward("03:00:00")
        expect(phone.page.locator("#claims time")).to_have_text("3h ago")
        phone.page.clock.fast_forward(8 * 86400 * 1000)
        expect(phone.page.locator("#claims time")).to_have_text(re.compile(r"\w{3} \d+ \w{3}"))

        phone.visit("/spending")
        day = used.astimezone(ZoneInfo(name)).date()
        assert day != used.date()
        expect(phone.page.locator("rect title", has_text="204k")).to_contain_text(str(day))
        phone.context.add_cookies([{"name": "mosaic-zone", "value": "../x", "url": phone.origin}])
        assert "names no zone" in phone.context.request.get(f"{phone.origin}/more").text()
        phone.visit("/more")  # As after a journey.
        phone.sees(f"Times are those of {name}.")
