"""Every way into and out of enrolment has a way on."""

import os
import pty
import signal

import pytest

from mosaic_broker.web.logins import Logins
from mosaic_broker.web.site import Site
from tests.support.ports import free_port
from tests.web.browsers import Phone
from tests.web.proxies import Proxy

pytestmark = pytest.mark.web

#: A browser without the standard's JSON helpers, and a password manager whose `toJSON` throws.
WITHOUT_JSON = """
delete PublicKeyCredential.parseCreationOptionsFromJSON;
delete PublicKeyCredential.parseRequestOptionsFromJSON;
PublicKeyCredential.prototype.toJSON = () => { throw new TypeError("Illegal invocation"); };
"""


def new_link(world):
    return world.busctl("passkeys", "add", "--json").json["link"]


def fingerprints(world):
    return [key.fingerprint for key in world.desk.list_passkeys().passkeys]


def invitation_of(phone):
    phone.visit("/passkeys")
    phone.tap("Enrol another")
    phone.sees("/enrol#")
    return phone.page.locator("#invitation code").inner_text()


def can_sign(phone):
    phone.visit("/mail")
    phone.page.get_by_label("Message").fill("Signed.")
    phone.tap("Send")
    phone.sees("Sent.")


def test_a_second_link_or_the_same_one_never_replaces_the_key_on_a_device(world, browser, serve):
    link = serve()
    with Phone(browser) as phone:
        phone.context.add_init_script(WITHOUT_JSON)
        phone.enrol(link)
        (key,) = phone.held_keys()
        phone.context.clear_cookies()
        phone.page.goto(link)
        phone.sees("This link has enrolled a passkey already")
        assert phone.page.get_by_role("button").all_inner_texts() == ["Log in with a passkey"]

        phone.page.goto(second := new_link(world))  # Only the fragment changes.
        phone.tap("Enrol")
        phone.sees("This device has a passkey for this desk already")
        phone.tap("Log in with a passkey")
        phone.sees("Needs you")
        can_sign(phone)
        assert [held["privateKey"] for held in phone.held_keys()] == [key["privateKey"]]
    with Phone(browser) as other:
        other.enrol(second)
    assert world.busctl("verify").returncode == 0


@pytest.mark.parametrize("arrives", [True, False])
def test_an_enrolment_that_gets_no_reply_ends_with_one_working_key(world, browser, serve, arrives):
    link = serve()
    with Phone(browser) as phone:
        phone.origin = link.partition("/enrol")[0]
        phone.lose("/enrol", arrives=arrives, when=lambda sent: "credential" in sent)
        phone.page.goto(link)
        phone.tap("Enrol")
        phone.sees("The desk does not answer. Try again")
        phone.context.clear_cookies()
        if not arrives:
            phone.page.reload()
        phone.tap("Enrol")
        if arrives:
            phone.tap("Log in with a passkey")
        phone.sees("Needs you")
        can_sign(phone)
        assert (len(phone.held_keys()), len(fingerprints(world))) == (1, 1)


def test_a_replaced_key_ends_its_link_and_a_fresh_export_still_verifies(world, browser, phone):
    can_sign(phone)
    (first,), stale = fingerprints(world), invitation_of(phone)
    with Phone(browser) as second, Phone(browser) as third:
        second.enrol(invitation_of(phone))
        assert second.post("/signed", second.sign("RemovePasskey", fingerprint=first)).ok
        third.page.goto(stale)
        third.sees("The passkey that made this link has been removed")
        assert third.held_keys() == []

    # The first device now holds a dead key, beside which it enrols another.
    phone.sees("Log in with a passkey")
    phone.tap("Log in with a passkey")
    phone.sees("That passkey is not enrolled here")
    phone.enrol(new_link(world))
    phone.visit("/passkeys")
    phone.tap("Log out")
    phone.sees("Log in with a passkey")
    phone.visit("/")
    phone.tap("Log in with a passkey")
    phone.sees("Needs you")

    export = world.busctl("passkeys", "export").stdout
    (keys := world.home / "keys.txt").write_text(export)
    assert (verified := world.busctl("verify", "--keys", keys)).returncode == 0, verified.stdout
    keys.write_text("\n".join(line for line in export.splitlines() if first not in line))
    assert f"add the line `passkey {first}`" in world.busctl("verify", "--keys", keys).stdout
    # A removed key vouches for nothing that it signed after the time in the file.
    (removed,) = (line for line in export.splitlines() if first in line)
    keys.write_text(removed.replace(removed.split()[-1], "2020-01-01T00:00:00.000Z"))
    assert world.busctl("verify", "--keys", keys).stdout.count("is not in your file") == 2
    keys.write_text(removed)
    assert world.busctl("verify", "--keys", keys).stdout.count("is not in your file") == 1


def test_the_last_key_goes_only_after_a_question(world, phone):
    (only,) = fingerprints(world)
    refused = world.busctl("passkeys", "remove", only)
    assert (refused.returncode, "add --yes" in refused.stderr) == (1, True)
    ours, theirs = pty.openpty()
    asked = world.spawn("busctl", "passkeys", "remove", only, stdin=theirs, text=True)
    os.write(ours, b"n\n")
    assert "Remove it? [y/N]" in asked.communicate()[1]
    os.close(ours), os.close(theirs)

    phone.visit("/passkeys")
    phone.tap("Remove")
    phone.sees("This is your last passkey")
    phone.tap("Cancel")
    assert fingerprints(world) == [only]
    phone.tap("Remove")
    phone.tap("Yes, remove")
    phone.sees("No passkey is enrolled at this address. Run busctl passkeys add")
    phone.enrol(new_link(world))
    assert world.busctl("passkeys", "remove", fingerprints(world)[0], "--yes").returncode == 0
    assert fingerprints(world) == []


@pytest.mark.parametrize("change", ["port", "name"])
def test_with_signatures_required_the_old_address_invites_to_the_new(world, serve, phone, change):
    world.set_variables({"decisions.requireSignature": ["deploy"]})
    (keys := world.home / "keys.txt").write_text(world.busctl("passkeys", "export").stdout)
    old, (first,) = phone.origin, fingerprints(world)
    phone.page.goto("about:blank")
    serve.stop()
    with Proxy(world.home, serve.port) as proxy:
        if change == "port":
            serve.port = free_port()
            new = f"http://localhost:{serve.port}"
        else:
            new = proxy.origin
            with world.editing("config.json") as system:
                system["web.origin"] = new
        way = f"Open {old}/passkeys and tap Enrol another"
        assert way in serve()
        assert way in world.busctl("passkeys", "add").stderr
        phone.page.goto(new)
        phone.sees(way)

        phone.context.clear_cookies()
        phone.visit("/passkeys")
        phone.tap("Log in with a passkey")
        phone.sees(f"The desk has moved to {new}")
        phone.enrol(invitation_of(phone))
        assert phone.origin == new
        phone.visit("/passkeys")
        phone.sees("The last one stays")
        phone.tap("Remove")
        phone.sees("Removed.")
        assert first not in fingerprints(world)
        assert phone.page.goto(old).status == 421
        phone.sees(f"The desk has moved to {new}")
    assert world.busctl("verify", "--keys", keys).returncode == 0


def test_a_providers_login_lasts_only_while_its_subject_is_listed(stopped):
    def logins(*subjects):
        with stopped.editing("config.json") as system:
            system |= {"web.oidc.issuer": "https://id.test", "web.oidc.subjects": subjects}
        return Logins(Site.of(stopped.places, None))

    token = logins("owner").open(None, ("https://id.test", "owner"), None)
    assert logins("other", "owner").find(token)
    assert not logins("other").find(token)
    assert not logins("owner").find(token)


def test_a_second_desk_is_refused_and_links_stay_with_the_first(world, serve):
    with world.editing("config.json") as system:
        system["web.port"] = free_port()
    assert "No desk is running" in world.busctl("passkeys", "add").stderr
    origin = serve().partition("/enrol")[0]
    second = world.busctl("web", "--port", free_port())
    assert (second.returncode, f"running already, at {origin}" in second.stderr) == (1, True)
    assert new_link(world).startswith(f"{origin}/enrol#")
    serve.stop(signal.SIGKILL)
    assert serve().startswith(origin)


def test_a_login_outlives_a_restart_of_the_desk_and_a_logout_does_too(serve, phone):
    cookies = phone.context.cookies()
    serve.stop(signal.SIGKILL)
    serve()
    assert phone.visit("/passkeys").url.endswith("/passkeys")
    phone.tap("Log out")
    phone.sees("Log in with a passkey")
    serve.stop()
    serve()
    phone.context.add_cookies(cookies)
    assert "/login" in phone.visit("/passkeys").url
