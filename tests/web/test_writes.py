"""What is typed is sent once and to whom it was meant, or is still there."""

import signal

import pytest
from playwright.sync_api import expect

from mosaic_schema.decisions import Option
from tests.support.world import until

pytestmark = pytest.mark.web

UNKNOWN = "it is not known whether that was done"


def write(phone, text, to="coder"):
    phone.visit("/mail")
    phone.page.locator("select[name=to]").select_option(to)
    (box := phone.page.locator("textarea[name=body]")).fill(text)
    return box


def mail_of(world, role="coder"):
    return [message.body for message in world.desk.waiting_mail(role)]


def is_idle(phone):
    expect(phone.page.locator("[aria-busy]")).to_have_count(0)


def test_a_draft_outlives_the_desk_a_login_and_a_visit_elsewhere(world, serve, phone):
    box = write(phone, "Two lines,\nand a 猫.")
    serve.stop(signal.SIGKILL)
    phone.sees("The desk does not answer, so this page may be out of date.")
    phone.tap("Send")
    phone.sees("The desk does not answer. Try again in a moment.")
    serve()
    expect(phone.page.locator("#away")).to_be_hidden()

    phone.visit("/team/acme/pm")
    expect(box).to_have_value("")
    phone.visit("/")
    phone.sees("Not sent: Mail")
    phone.page.locator(".unsent a").click()
    expect(box).to_have_value("Two lines,\nand a 猫.")
    phone.context.clear_cookies()
    world.desk.send("pm", "Something changes.")
    phone.tap("Log in with a passkey")
    expect(box).to_have_value("Two lines,\nand a 猫.")

    other_tab = phone.context.new_page()
    other_tab.goto(phone.origin + "/mail")
    expect(other_tab.locator("textarea[name=body]")).to_have_value("Two lines,\nand a 猫.")
    phone.page.bring_to_front()
    phone.tap("Send")
    phone.sees("Sent.")
    expect(other_tab.locator("textarea[name=body]")).to_have_value("")
    phone.page.reload()
    expect(box).to_have_value("")
    box.fill("Again.")
    phone.tap("Send")
    phone.sees("Sent.")
    assert mail_of(world) == ["Two lines,\nand a 猫.", "Again."]


def test_a_recipient_that_has_left_is_not_replaced_by_another(world, phone):
    box = write(phone, "For the cto.", to="cto")
    with world.editing() as business:
        business["roles"]["architect"] = business["roles"].pop("cto")
    phone.page.reload()
    expect(box).to_have_value("For the cto.")
    assert phone.page.locator("select[name=to]").evaluate("s => [s.value, s.validity.valid]") == [
        "",
        False,
    ]


def test_what_is_typed_during_a_slow_send_stays(world, phone):
    box, held = write(phone, "First."), []
    phone.page.route("**/signed", lambda route: held.append(route), times=1)
    with phone.page.expect_request("**/signed"):
        phone.tap("Send")
    phone.tap("Send")
    box.fill("First. Second.")
    held[0].continue_()
    expect(box).to_have_value("Second.")
    assert mail_of(world) == ["First."]


def test_a_lost_reply_is_made_good_by_itself(world, phone):
    box = write(phone, "Once.")
    phone.lose("/signed", arrives=True)
    phone.tap("Send")
    phone.sees("Sent.")
    expect(box).to_have_value("")

    box.fill("Across restarts.")
    phone.lose("/signed", arrives=True, then=lambda: world.stop_daemon(signal.SIGKILL))
    phone.tap("Send")
    phone.sees(UNKNOWN)
    expect(box).to_have_value("Across restarts.")
    phone.page.goto("about:blank")
    world.start_daemon()
    phone.visit("/mail")
    phone.sees("Sent. Only the reply was lost.")
    expect(box).to_have_value("")
    assert mail_of(world) == ["Once.", "Across restarts."]


def test_a_write_that_is_tried_again_happens_once(world, serve, phone):
    def lose_the_reply_to(button):
        phone.page.route("**/outcome", lambda route: route.abort())
        phone.lose("/signed", arrives=True)
        phone.tap(button)
        phone.sees(UNKNOWN)
        is_idle(phone)

    # No poll is answered, so only the second tap can find out.
    phone.page.route("**/events", lambda route: None)
    phone.visit("/tonight")
    lose_the_reply_to("Grant")
    serve.stop(signal.SIGKILL)
    world.restart()
    serve()
    phone.page.unroute("**/outcome")
    phone.page.reload()
    phone.tap("Grant")
    phone.sees("That was your earlier try, so it was not done again")
    assert len(world.desk.list_standing().approvals) == 1

    box = write(phone, "Build it.")
    lose_the_reply_to("Send")
    phone.page.unroute("**/outcome")
    box.fill("Build it now.")
    phone.tap("Send")
    phone.sees("Your earlier try did arrive")
    expect(box).to_have_value("Build it now.")
    assert mail_of(world) == ["Build it."]

    # This one is held up on its way, and arrives after the second try.
    late = phone.lose("/signed", arrives=False)
    phone.tap("Send")
    phone.sees(UNKNOWN)
    is_idle(phone)
    phone.tap("Send")
    phone.sees("Sent.")
    assert not phone.post("/signed", late[0]).ok
    assert mail_of(world) == ["Build it.", "Build it now."]


def test_a_note_whose_decision_has_closed_is_still_there(world, coder, phone):
    asked = coder.ask("Which store?", [Option("a", "One file"), Option("b", "A server")], "a").id
    phone.visit(f"/decisions/{asked}")
    phone.page.locator("textarea:visible").first.fill("It depends on the load.")
    world.desk.resolve(asked, "a")
    for _ in range(2):
        expect(phone.page.locator(".unsent")).to_contain_text("It depends on the load.")
        phone.page.reload()
    phone.tap("Discard")
    phone.tap("Discard it")
    expect(phone.page.locator(".unsent")).to_have_count(0)


def test_an_amendment_in_progress_is_kept_and_says_when_the_text_has_changed(world, phone):
    world.desk.add_requirement("A cart.")
    phone.visit("/requirement?business=acme&ref=REQ-1")
    phone.page.get_by_text("Amend it").click()
    (box := phone.page.get_by_label("The whole new text")).fill("A cart, with tax.")
    world.desk.amend_requirement("REQ-1", "A basket.")
    phone.sees("A basket.")
    expect(box).to_be_focused()
    phone.page.reload()
    phone.sees("The text has changed since you began this draft")
    expect(box).to_have_value("A cart, with tax.")
    phone.tap("Amend")
    phone.sees("Amended.")
    assert world.desk.read_requirements().requirements[0].text == "A cart, with tax."
    phone.visit("/")
    expect(phone.page.locator(".unsent")).to_have_count(0)


def test_a_draft_lasts_as_long_as_its_page_where_the_browser_stores_nothing(world, phone):
    phone.page.add_init_script("Storage.prototype.setItem = () => { throw new Error('Full'); }")
    box = write(phone, "Once.")
    world.launch("pm").send("human", "Something changes.")
    phone.sees("Something changes.")
    expect(box).to_have_value("Once.")
    phone.lose("/signed", arrives=True)
    phone.tap("Send")
    expect(box).to_have_value("")
    assert mail_of(world) == ["Once."]


def test_mistakes_are_sentences_and_come_before_the_passkey(world, phone):
    box = write(phone, "   ")
    phone.tap("Send")
    phone.sees("“Message” is empty. Fill it in.")
    for size in (255 * 1024, 300 * 1024):
        is_idle(phone)
        box.fill("x" * size)
        phone.tap("Send")
        phone.sees("That is too long: the desk takes 256 KiB at a time.")
    grant = {"role": "bus", "action": "git.merge.protected", "target": "*", "seconds": "60"}
    for method, fields, words in (
        ("GrantStanding", grant | {"uses": "0"}, "“It” must be at least 1."),
        ("GrantStanding", grant | {"uses": "20000"}, "“It” must be at most 10,000."),
        ("GrantStanding", grant | {"uses": "1.5"}, "“It” must be a whole number."),
        (
            "AddRequirement",
            {"text": "A", "ref": "x" * 999},
            "“It” may have at most 200 characters.",
        ),
        ("Ack", {}, "Nothing is chosen. Choose at least one."),
    ):
        form = {"method": method, "fields": fields, "labels": {"uses": "It", "ref": "It"}}
        assert phone.post("/draft", form).json()["message"] == words
    assert phone.held_keys()[0]["signCount"] == 1


def test_every_kind_of_write_uses_its_nonce_and_verifies(world, landing, phone):
    ref = landing.land(landing.approved("cart"))
    world.set_variables({"decisions.requireSignature": ["git.merge.protected"]})
    (keys := world.home / "keys.txt").write_text(world.busctl("passkeys", "export").stdout)
    candidate = world.desk.get_task(ref).landing.candidate
    for named in ({}, {"candidate": "0" * 40}):
        refused = phone.post("/signed", phone.sign("UndoTask", ref=ref, **named))
        assert "not the candidate named" in refused.json()["message"]

    pages = '"Quoted", 猫\n' * 4500
    ids = [landing.coder.send("human", f"Note {n}.").id for n in range(3)]
    grant = {"role": "bus", "action": "git.merge.protected", "target": "*", "seconds": "3600"}
    calls = [
        ("UndoTask", {"ref": ref, "candidate": candidate, "note": "Wrong."}),
        ("AddRequirement", {"ref": "REQ-5", "text": pages[:30_000]}),
        *[("AmendRequirement", {"ref": "REQ-5", "text": pages[:50_000]})] * 2,
        *[("DropRequirement", {"ref": "REQ-5"})] * 2,
        *[("Ack", {"ids": ids})] * 2,
        ("GrantStanding", grant | {"uses": "3", "also": ["changed-tests", "untested"]}),
    ]
    for method, fields in calls:
        signed = phone.sign(method, **fields)
        assert (reply := phone.post("/signed", signed)).ok, reply.text()
        assert "used already" in phone.post("/signed", signed).json()["message"], method
    until(lambda: world.desk.get_task(ref).landing.state == "undone")
    verified = world.busctl("verify", "--keys", keys, "--json")
    assert (verified.json["bus"]["problems"], verified.json["bus"]["signatures"]) == (
        [],
        len(calls),
    )
