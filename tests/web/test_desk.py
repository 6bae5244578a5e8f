"""The desk as a person uses it, in a phone-sized browser."""

import json
import re
import signal
from html import unescape
from pathlib import Path

import pytest
from playwright.sync_api import expect

from mosaic_schema import errors
from mosaic_schema.decisions import Option
from tests.support.ordinary import CHECKOUT
from tests.support.packages import need
from tests.support.ports import free_port
from tests.support.servers import Server
from tests.support.teams import LANDING, Team
from tests.support.world import until
from tests.web.browsers import Phone

pytestmark = pytest.mark.web

HOSTILE = '<img src=x onerror="window.owned=1"><script>window.owned=1</script>{{7*7}}\u202e'
SHOWN = HOSTILE.replace("\u202e", "\\u202e")


@pytest.fixture
def team(world):
    world.commit_project()
    world.add_remote()
    return Team(world, LANDING)


def test_from_a_notification_to_a_signed_landing_on_main_takes_two_taps(world, team, phone):
    world.set_variables({"decisions.requireSignature": ["git.merge.protected"]})
    (keys := world.home / "keys.txt").write_text(world.busctl("passkeys", "export").stdout)
    phone.context.clear_cookies()
    with Server() as service:
        (url := world.home / "url").write_text(f"json://{service.address}/")
        url.chmod(0o600)
        with world.editing() as business:
            business["notifications"] = {"phone": {"file": str(url)}}
        asked = team.question(ref := team.approved("cart", "echo 'total = 0' > cart"))
        link = json.loads(until(lambda: service.requests)[0].body)["message"].split()[-1]
    assert "needs a passkey" in world.busctl("resolve", asked.id, "approve").stderr

    phone.page.goto(link)
    phone.tap("Log in with a passkey")
    for words in ("total = 0", "Approved by you", "passed in", "no grant of landings covers it"):
        phone.sees(words)
    phone.tap("Approve")
    phone.sees("You approved it.")
    world.wait_for("task.closed", subject=ref)
    assert team.tip("main") == asked.change.commit
    expect(phone.page.locator("header .pill")).to_have_text("landed")
    assert world.events("decision.resolved")[0].body["via"] == "webui"
    for flags in ((), ("--keys", keys)):
        verified = world.busctl("verify", *flags)
        assert (verified.returncode, "Signatures that hold: 1" in verified.stdout) == (0, True)


def test_the_human_answers_writes_replies_reviews_and_grants(world, team, phone):
    coder = team.coder
    asked = coder.ask("Which store?", [Option("a", "One file"), Option("b", "A server")], "a").id
    phone.follow("Which store?")  # It has come without a reload.
    phone.page.get_by_label("Your own words").fill("Neither.")
    coder.send("human", "Which currency?")  # What is being typed outlasts an update.
    phone.tap("Answer in my words")
    phone.sees("in your own words.")
    assert coder.outcome(asked).note == "Neither."

    phone.visit("/mail")
    phone.page.get_by_label("Message").fill("Build REQ-1.")
    phone.tap("Send")
    phone.sees("Sent.")
    assert world.desk.waiting_mail("pm")[0].body == "Build REQ-1."
    phone.follow("Which currency?")
    phone.page.get_by_label("Reply to coder").fill("Euro.")
    phone.tap("Reply")
    phone.sees("you to coder")
    assert (coder.inbox().messages[-1].body, world.desk.waiting_mail()) == ("Euro.", [])
    coder.send("human", "Thanks.")
    phone.visit("/mail")
    phone.follow("Thanks.")
    phone.tap("Acknowledge")
    phone.sees("Nothing else waits")

    ref, _ = team.started("Cart"), team.push("cart")
    coder.request_review(ref, "cart", reviewer="human")
    phone.visit("/tonight")
    phone.tap("Grant")
    phone.sees("0 of 10 used")
    phone.follow("1 waiting for you")
    phone.follow("review task")
    phone.tap("Approve")
    phone.sees("It landed on main")
    phone.visit("/tonight")
    phone.tap("Withdraw")
    phone.sees("Withdrawn.")
    assert world.busctl("verify", "--json").json["bus"]["signatures"] == 7


def test_a_requirement_is_signed_and_then_shows_with_its_task_and_in_the_brief(world, phone):
    phone.visit("/requirements")
    phone.page.get_by_label("What do you want built").fill(f"A cart.\n\n{HOSTILE}")
    phone.tap("Add")
    phone.follow("REQ-1 · no task")
    phone.sees(SHOWN)
    assert world.desk.read_requirements().requirements[0].text == f"A cart.\n\n{HOSTILE}"
    assert world.busctl("verify", "--json").json["bus"]["signatures"] == 1
    phone.visit("/")
    phone.sees("to make a task for the requirement REQ-1")
    world.desk.create_task("Cart", "REQ-1")
    phone.follow("to assign it")
    phone.page.get_by_text("REQ-1, in your own words").click()
    phone.sees(SHOWN)
    world.desk.create_task("Tax", "REQ-9")
    phone.visit("/")
    phone.follow("REQ-9")
    phone.sees("it has no text")
    phone.visit("/timeline?q=onerror")
    phone.follow("requirement · you")
    phone.sees("Your words")


def test_a_role_is_started_read_paused_and_stopped_by_keyboard(world, phone):
    need("tmux")
    world.set_variables(
        {"command": ["sh", "-c", "echo At work; exec sleep 600"], "workspace": "shared"}
    )
    phone.visit("/team")
    for key in ("Tab", "Enter", "Tab", "Enter"):  # Past the tabs, to the first role.
        phone.page.keyboard.press(key)
    for button, then in (
        ("Start", "At work"),
        ("Pause", "paused"),
        ("Resume", "Resumed."),
        ("Stop", "stopped"),
    ):
        phone.page.get_by_role("button", name=button, exact=True).press("Enter")
        if button == "Start":
            world.wait_for("session.launched")
            until(lambda: "At work" in world.busctl("logs", "pm").stdout)
        phone.sees(then)
    assert world.wait_for("session.ended").body["reason"] == "stopped"


def test_a_transcript_grows_though_nothing_is_recorded(world, phone):
    need("tmux")
    script = "echo At work; until [ -e go ]; do sleep 0.1; done; echo Went on; exec sleep 600"
    world.set_variables({"command": ["sh", "-c", script], "workspace": "shared"})
    world.busctl("up", "pm", "--unconfined")
    until(lambda: "At work" in world.busctl("logs", "pm").stdout)
    # A stream's first message refreshes the page, and could bring the new line by itself.
    phone.page.route("**/events", lambda route: None)
    phone.visit("/team/acme/pm")
    phone.sees("At work")
    (world.project / "go").touch()
    phone.sees("Went on")
    world.busctl("down")


def test_it_says_when_the_daemon_is_away_and_catches_up(world, phone):
    world.stop_daemon(signal.SIGKILL)
    phone.sees("The daemon is away, so this page")
    assert phone.visit("/waiting").status == 503
    world.start_daemon()
    phone.sees("Nothing is waiting")


def test_agents_text_stays_text_on_every_page_and_nothing_comes_from_elsewhere(world, team, phone):
    coder, asked_for = team.coder, []
    phone.page.on("request", lambda request: asked_for.append(request.url))
    world.desk.add_requirement(HOSTILE)
    ref = team.started(HOSTILE)
    team.push("cart", f"echo '{HOSTILE}' > '<b>name'")
    coder.request_review(ref, "cart", note=HOSTILE, reviewer="human")
    world.wait_for("landing.tested")
    mail = coder.send("human", f"{HOSTILE}\n![a](https://elsewhere.test/a.png)\n|a|\n|-:|").id
    with pytest.raises(errors.DecisionRequired) as held:
        coder.act("deploy", HOSTILE, reason=HOSTILE)
    decision = f"/decisions/{held.value.details['decision']}"
    paths = [
        "/",
        "/waiting",
        decision,
        "/mail",
        "/mail/all",
        f"/mail/{mail}",
        "/board",
        f"/tasks?ref={ref}",
        "/decisions",
        "/requirement?ref=REQ-1",
    ]
    for path in (*paths, "/timeline", "/timeline?q=onerror", f"/show?id={mail}"):
        reply = phone.visit(path)
        phone.sees("<script>window.owned=1</script>" if "q=" not in path else "onerror")
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert "\u202e" not in phone.page.inner_text("body"), path
        assert phone.page.evaluate("[window.owned, document.documentElement.scrollWidth]") == [
            None,
            390,
        ]
    assert all(url.startswith(phone.origin) for url in asked_for)


def test_a_long_diff_is_paged_and_loses_no_line(world, team, phone):
    asked = team.question(team.approved("big", "seq -f 'line %090g' 5000 > big"))
    path, lines = f"/decisions/{asked.id}", []
    while path:
        page = phone.context.request.get(phone.origin + path).text()
        assert len(page) < 200_000
        assert '<code class="grow">big</code>' in page
        lines += re.findall(r'"added" data-n="(\d+)">line 0*\1<', page)
        path = unescape("".join(re.findall(r'href="([^"]*)">The change goes on', page)))
    assert lines == [str(n + 1) for n in range(5000)]


def test_a_long_thread_opens_at_the_tapped_mail_and_clears_with_one_signature(world, coder, phone):
    world.set_variables({"limits.writesPerSecond": 0})
    first = coder.send("human", "Note 0.").id
    ids = [coder.send("human", f"Note {n}.", in_reply_to=first).id for n in range(1, 120)]
    for path, onward, words in (
        ("/mail", "More", "Note 90."),
        (f"/mail/{first}", "Later", "Note 25."),
        ("/mail/all", "Older", "Note 69."),
        ("/timeline", "Older", "Note 69."),
        ("/timeline?q=note", "More", "Hits 51 to 100"),
    ):
        phone.visit(path)
        expect(phone.page.locator("main")).not_to_contain_text(words)
        phone.follow(onward)
        phone.sees(words)
    phone.follow("Note 55.")
    expect(phone.page.locator("#tapped")).to_contain_text("Note 55.")
    expect(phone.page.locator("#tapped")).to_be_in_viewport()
    phone.sees("Note 119.")  # The one that a reply answers.
    phone.tap("Acknowledge all 120")
    phone.sees("Nothing else waits")
    phone.page.get_by_label("Reply to coder").fill("Thanks.")
    phone.tap("Reply")
    phone.sees("you to coder")
    assert coder.inbox().messages[-1].in_reply_to == ids[-1]

    asks = coder.send("human", "Help.", class_="BLOCKED").id
    for n in range(25):
        coder.send("human", f"News {n}.")
    phone.visit("/mail")
    phone.tap("Acknowledge all 25")
    phone.page.locator("dialog button[value=yes]").click()
    phone.sees("You have no unread mail.")
    assert [item.id for item in world.desk.needs_you().items] == [asks]


def test_the_timeline_reads_on_past_routine_events(world, coder, phone):
    world.set_variables({"limits.writesPerSecond": 0})
    world.desk.add_requirement("A cart.")
    for _ in range(300):
        coder.reserve(["cart.py"])
        coder.unreserve()
    phone.visit("/timeline")
    phone.follow("You added the requirement REQ-1")
    phone.sees("Your words")


def test_a_role_that_cannot_start_says_why(world, phone):
    world.set_variables({"command": ["no-such-agent"], "workspace": "shared"})
    phone.visit("/tonight")
    phone.tap("Start pm")
    expect(phone.page.locator("#notice.bad")).to_contain_text("no-such-agent")
    expect(phone.page.locator("#ready .pill").first).to_have_text("failed")
    phone.follow("pm")
    expect(phone.page.locator("#role dl")).to_contain_text("no-such-agent")


def test_a_configured_subject_logs_in_by_oidc_and_can_only_read(world, browser, serve, port):
    issuer = free_port()
    script, origin = Path(__file__).with_name("provider.mjs"), f"http://localhost:{port}"
    node = (CHECKOUT / ".tools/node/bin/node", script, issuer, f"{origin}/login/oidc/back")
    provider = world.spawn(*node, cwd=CHECKOUT / ".tools/oidc")
    assert any(b"listening" in line for line in provider.stdout), provider.stderr.read()
    with world.editing("config.json") as system:
        system |= {"web.oidc.issuer": f"http://localhost:{issuer}", "web.oidc.clientId": "desk"}
        system["web.oidc.subjects"] = ["owner"]
    serve()
    for subject, words in (
        ("stranger", "is not in web.oidc.subjects"),
        ("owner", "Nothing is waiting"),
    ):
        with Phone(browser) as phone:
            phone.origin, visited = origin, []
            phone.page.on("request", lambda request, visited=visited: visited.append(request.url))
            phone.visit("/waiting")
            phone.follow("Log in with your provider")
            phone.page.fill("[name=login]", subject)
            phone.page.fill("[name=password]", "any")
            phone.tap("Sign-in")
            phone.tap("Continue")
            phone.sees(words)
            assert any("code_challenge_method=S256" in url for url in visited)
            if subject == "owner":
                phone.visit("/tonight")
                phone.tap("Grant")
                phone.sees("This needs a passkey")
            assert phone.page.goto(next(url for url in visited if "/back?" in url)).status == 403
