"""Debian's Chromium as a phone, with a virtual authenticator for its passkeys."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from mosaic_broker.passkeys.ceremonies import digest, encoded
from tests.support.packages import need

AUTHENTICATOR = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True}
AUTHENTICATOR |= {"hasUserVerification": True, "isUserVerified": True}
ASSERT = """async (options) => (await navigator.credentials.get(
    {publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options)})).toJSON()"""

expect.set_options(timeout=30_000)


@contextmanager
def launched():
    """No name leads anywhere but to loopback."""
    names = "--host-resolver-rules=MAP desk.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=need("chromium"), args=[names, "--no-proxy-server"]
        )


class Phone:
    def __init__(self, browser, width=390, **options):
        size = {"width": width, "height": 844}
        self.context = browser.new_context(viewport=size, ignore_https_errors=True, **options)
        self.page, self.complaints = self.context.new_page(), []
        self.page.on("pageerror", self.complaints.append)
        self.page.on(
            "console", lambda said: "Security" in said.text and self.complaints.append(said)
        )
        self._tools = self.context.new_cdp_session(self.page)
        self._tools.send("WebAuthn.enable")
        self._key = self._tools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.close()
        assert self.complaints == []

    def enrol(self, link):
        self.origin = link.partition("/enrol")[0]
        self.page.goto(link)
        self.tap("Enrol")
        self.sees("Needs you")

    def visit(self, path):
        return self.page.goto(self.origin + path)

    def tap(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def follow(self, words):
        self.page.locator("main").get_by_role("link", name=words).first.click()

    def sees(self, words):
        expect(self.page.locator("body")).to_contain_text(words, use_inner_text=True)

    def post(self, path, body, **headers):
        return self.context.request.post(
            self.origin + path, data=body, headers={"origin": self.origin} | headers
        )

    def sign(self, method, **fields):
        """What the page would send for that form."""
        draft = self.post("/draft", {"method": method, "fields": fields}).json()
        return {
            "statement": draft["statement"],
            "assertion": self.page.evaluate(ASSERT, draft["options"]),
        }

    def sign_statement(self, statement):
        options = {"challenge": encoded(digest(statement)), "userVerification": "required"}
        return {"statement": statement, "assertion": self.page.evaluate(ASSERT, options)}

    def held_keys(self):
        return self._tools.send("WebAuthn.getCredentials", self._key)["credentials"]

    def lose(self, path, *, arrives, when=lambda _: True, then=lambda: None):
        """The next such POST gets no reply. It may have reached the desk first."""
        lost = []

        def handle(route):
            if lost or route.request.method != "POST" or not when(route.request.post_data_json):
                return route.fallback()
            lost.append(route.request.post_data_json)
            if arrives:
                assert route.fetch().ok
            then()
            return route.abort()

        self.page.route(f"**{path}", handle)
        return lost

    def stop_verifying_its_user(self):
        self._tools.send("WebAuthn.setResponseOverrideBits", self._key | {"isBadUV": True})
