"""What the desk and the daemon refuse, and what `verify` makes evident."""

import json
import os
import subprocess

import httpx
import pytest

from mosaic_broker.config import loading
from mosaic_broker.decisions import routing
from mosaic_broker.server import events
from mosaic_broker.server.callers import WEB, Human
from mosaic_broker.storage.stores import open_stores
from mosaic_schema import errors
from mosaic_schema.actions import LANDING
from tests.support.ordinary import NOBODY
from tests.support.packages import need
from tests.support.world import until
from tests.web.browsers import ASSERT, Phone

pytestmark = pytest.mark.web

PAGES = "/ /waiting /mail /mail/all /team /team/acme/pm /board /spending /timeline /passkeys"
PAGES += " /tasks /show"


def gated(run, target="staging"):
    with pytest.raises(errors.DecisionRequired) as held:
        run.act("deploy", target)
    return held.value.details["decision"]


def refusal(reply):
    assert not reply.ok
    return reply.json()["message"]


def test_nothing_is_shown_without_a_login_and_a_cookie_alone_changes_nothing(world, coder, phone):
    decision, before = gated(coder), world.desk.checkpoint()
    with httpx.Client(
        base_url=phone.origin, headers={"origin": phone.origin}, trust_env=False
    ) as stranger:
        for path in (*PAGES.split(), f"/decisions/{decision}"):
            assert (reply := stranger.get(path)).status_code == 303
            assert not reply.text
        assert [stranger.get("/events").status_code, stranger.post("/draft").status_code] == [
            401,
            401,
        ]
        assert 'data-then="/"' in stranger.get("/login", params={"next": "//elsewhere.test"}).text
    for path in (*PAGES.split()[:-2], f"/decisions/{decision}"):
        assert phone.visit(path).ok
    draft = phone.post(
        "/draft", {"method": "Resolve", "fields": {"id": decision, "choice": "approve"}}
    )
    assert world.desk.checkpoint() == before
    assert "not enrolled" in refusal(
        phone.post("/signed", {"statement": draft.json()["statement"], "assertion": {}})
    )
    assert "cannot be sent" in refusal(phone.post("/draft", {"method": "Reload", "fields": {}}))
    assert coder.outcome(decision).state == "open"


def test_another_host_or_origin_and_an_oversized_body_are_refused(coder, phone):
    signed = phone.sign("Resolve", id=gated(coder), choice="approve")
    assert phone.post("/signed", signed, origin="http://localhost:1").status == 403
    assert phone.post("/signed", signed, origin="").status == 403
    assert phone.post("/signed", signed | {"statement": "x" * 300_000}).status == 413
    assert (
        httpx.get(
            phone.origin + "/login", headers={"host": "rebound.test"}, trust_env=False
        ).status_code
        == 421
    )
    assert phone.post("/signed", signed).ok


def test_a_signature_counts_once_in_time_and_only_for_what_it_signed(world, coder, phone):
    first, second = gated(coder), gated(coder, "production")
    signed = phone.sign("Resolve", id=first, choice="deny")
    for old, new in ((first, second), ('"deny"', '"approve"')):
        altered = signed | {"statement": signed["statement"].replace(old, new)}
        assert "signature is refused" in refusal(phone.post("/signed", altered))
    statement = json.loads(signed["statement"])
    for change, words in (
        ({"expires": "2020-01-01T00:00:00.000Z"}, "has expired"),
        ({"store": "0" * 64}, "another bus"),
        ({"parameters": {"id": second, "choice": "approve"}}, "another decision"),
    ):
        assert words in refusal(
            phone.post("/signed", phone.sign_statement(json.dumps(statement | change)))
        )
    assert len(world.desk.open_decisions().decisions) == 2

    mail = phone.sign("Send", to="pm", body="Once.")
    assert phone.post("/signed", mail).ok
    world.restart()
    assert "used already" in refusal(phone.post("/signed", mail))
    assert len(world.desk.waiting_mail("pm")) == 1

    phone.stop_verifying_its_user()
    assert "verif" in refusal(
        phone.post("/signed", phone.sign("Resolve", id=first, choice="approve"))
    )


def test_an_enrolment_link_works_once_and_a_removed_key_is_logged_out(world, browser, serve):
    link = serve()
    with Phone(browser) as owner, Phone(browser) as other:
        owner.enrol(link)
        for address, words in ((link, "has enrolled a passkey"), (link[:-1], "is incomplete")):
            other.page.goto(address)
            other.sees(words)
        assert other.held_keys() == []
        other.enrol(world.busctl("passkeys", "add", "--json").json["link"])
        fingerprint = world.busctl("passkeys", "list", "--json").json["passkeys"][1]["fingerprint"]
        assert world.busctl("passkeys", "remove", fingerprint[:6]).returncode == 0
        other.sees("Log in with a passkey")
        assert owner.visit("/").url == owner.origin + "/"
        secrets = [link.partition("#")[2], owner.context.cookies()[0]["value"]]
    files = [*world.bus_file.parent.iterdir(), *world.places.operator_socket.parent.glob("web.*")]
    stored = b"".join(file.read_bytes() for file in files)
    assert not [secret for secret in secrets if secret.encode() in stored]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_another_users_server_on_localhost_gains_nothing_from_the_cookie(phone):
    (cookie,) = (each for each in phone.context.cookies() if "login" in each["name"])

    def status(path, user):
        asking = [need("curl"), "-so", os.devnull, "-w", "%{http_code}", phone.origin + path]
        asking += ["--cookie", f"{cookie['name']}={cookie['value']}"]
        return subprocess.run(asking, user=user, env={}, capture_output=True, text=True).stdout

    assert [status(path, 0) for path in ("/", "/events")] == ["200", "200"]
    assert [status(path, NOBODY) for path in ("/", "/events")] == ["303", "401"]


def test_a_flood_of_logins_is_refused_and_does_not_lock_the_human_out(phone):
    phone.context.clear_cookies()
    guess = {"challenge": "AAAA", "assertion": {"id": "guess"}}
    assert [phone.post("/login", guess).status for _ in range(40)][::39] == [403, 429]
    begun = phone.post("/login", {}).json()
    login = {
        "challenge": begun["challenge"],
        "assertion": phone.page.evaluate(ASSERT, begun["options"]),
    }
    assert phone.post("/login", login).ok
    assert "used or has expired" in refusal(phone.post("/login", login))


def test_once_required_neither_the_setting_nor_the_keys_change_without_a_signature(
    world, browser, coder, phone
):
    early = world.busctl("passkeys", "add", "--json").json["link"]
    world.set_variables({"decisions.requireSignature": ["deploy"]})
    (keys := world.home / "keys.txt").write_text(
        "\ufeff" + world.busctl("passkeys", "export").stdout, newline="\r\n"
    )
    world.set_variables({"decisions.requireSignature": []})
    world.restart()
    assert "still needs a passkey" in world.busctl("reload").stdout
    own = world.desk.list_passkeys().passkeys[0].fingerprint
    for words in (
        ("resolve", gated(coder), "approve"),
        ("standing", "grant", "coder", "deploy", "--target", "*", "--uses", 1, "--for", "1h"),
        ("passkeys", "add"),
        ("passkeys", "remove", own),
    ):
        assert world.busctl(*words, "--json").json["error"] == "SignatureRequired", words
    assert world.desk.resolve(gated(coder), "deny").state == "denied"

    phone.visit("/passkeys")
    phone.sees("The last one stays")
    last = phone.sign("RemovePasskey", fingerprint=own, last="true")
    assert "the last passkey" in refusal(phone.post("/signed", last))
    phone.tap("Enrol another")
    phone.sees("/enrol#")
    with Phone(browser) as second:
        second.page.goto(early)
        second.sees("No passkey has signed this link")
        second.enrol(phone.page.locator("#invitation code").inner_text())
        assert second.post("/signed", second.sign("RemovePasskey", fingerprint=own)).ok
        second.visit("/passkeys")
        second.tap("Confirm that")
        second.sees("It needs no passkey now")
    assert world.desk.resolve(gated(coder, "again"), "approve").state == "approved"
    assert (verified := world.busctl("verify", "--keys", keys)).returncode == 0, verified.stdout


@pytest.mark.parametrize("forgery", ["unsigned", "claimed", "unlocked", "new key"])
def test_an_approval_forged_by_a_process_of_the_same_user_is_evident(
    world, browser, coder, phone, forgery
):
    world.set_variables({"decisions.requireSignature": ["deploy"]})
    (keys := world.home / "keys.txt").write_text(world.busctl("passkeys", "export").stdout)
    decision = gated(coder)
    world.stop_daemon()
    if forgery == "new key":  # The way back from a lost key.
        world.start_daemon("--reset-passkeys")
        assert "Every passkey was removed" in world.busctl("inbox").stdout
        with Phone(browser) as thief:
            thief.enrol(world.busctl("passkeys", "add", "--json").json["link"])
            assert thief.post("/signed", thief.sign("Resolve", id=decision, choice="approve")).ok
    else:
        append_approval(world, decision, forgery)
    hidden = forgery in ("unlocked", "new key")
    assert world.busctl("verify").returncode == (0 if hidden else 1)
    checked = world.busctl("verify", "--keys", keys)
    assert (checked.returncode, f"decision {decision[:8]}" in checked.stdout) == (1, True)


def test_a_signed_undo_vouches_for_one_approval_of_its_own_candidate(world, landing, phone):
    ref = landing.land(landing.approved("cart"))
    candidate = landing.landing(ref).candidate
    assert phone.post("/signed", phone.sign("UndoTask", ref=ref, candidate=candidate)).ok
    until(lambda: landing.landing(ref).state == "undone")
    assert world.busctl("verify").returncode == 0
    world.stop_daemon()
    with open_stores(world.places.data, world.places.data, adopt=False) as stores:
        stores.ledger.begin_turn()
        by = Human(loading.load(world.places), {"via": WEB}).within("acme")
        forged = [
            routing.approve_at_once(stores.ledger, by, "landing", "Undo?", LANDING, target).id
            for target in (f"{ref} {commit} refs/heads/main" for commit in (candidate, "0" * 40))
        ]
    found = world.busctl("verify").stdout
    assert (found.count("is not signed"), [id[:8] in found for id in forged]) == (2, [True, True])


def append_approval(world, decision, forgery):
    with open_stores(world.places.data, world.places.data, adopt=False) as stores:
        tx = stores.ledger
        tx.begin_turn()
        if forgery == "unlocked":
            events.write(tx, "signature.relaxed", "acme", "human", None, "deploy", {})
        via = "webui" if forgery == "claimed" else "cli"
        tx.append(
            "decision_events",
            decision=decision,
            op="resolved",
            by="human",
            choice="approve",
            approves=1,
            via=via,
        )
