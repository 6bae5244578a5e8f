"""The views behind WebAuthn and OpenID: enrolling a passkey, logging in, and signing a write."""

import os
import re
from contextlib import suppress
from typing import Any

import msgspec
import segno
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from mosaic_broker.config import loading
from mosaic_broker.passkeys import ceremonies
from mosaic_broker.passkeys.ceremonies import encoded
from mosaic_broker.passkeys.signatures import SIGNABLE
from mosaic_broker.web.logins import Provider
from mosaic_broker.web.templating import render
from mosaic_broker.web.visits import BODY_BYTES, Visit
from mosaic_schema.errors import (
    DaemonUnreachable,
    InvalidConfiguration,
    SignatureRefused,
    TrackerPending,
)
from mosaic_schema.mistakes import explain
from mosaic_schema.operator import Operator
from mosaic_schema.passkeys import Credential, FindSigned, Signed
from mosaic_schema.wire import Id

#: ES256, EdDSA and RS256, by their numbers in COSE.
_ALGORITHMS = (-7, -8, -257)
_OIDC_SECONDS = 300
#: What the assertion may add to a statement.
_ASSERTION_BYTES = 8 * 1024
TOO_LONG = f"That is too long: the desk takes {BODY_BYTES // 1024} KiB at a time. Send it in parts."


class _Enrolment(Struct):
    token: str
    name: str = "A passkey"
    credential: Credential | None = None


class _Login(Struct):
    challenge: bytes = b""
    assertion: Credential | None = None


class _Form(Struct):
    method: str
    fields: dict[str, Any]
    nonce: Id | None = None
    #: What the page calls each field.
    labels: dict[str, str] = {}


def enrol_page(_: Visit) -> Response:
    return HTMLResponse(render("enrol"))


def enrol(visit: Visit) -> Response:
    """Without a credential, checks the link, and gives the options for making one."""
    given, desk, keys = visit.json_body(_Enrolment), visit.desk, visit.keys
    try:
        visit.bus.check_invitation(ceremonies.digest(given.token).hex())
    except SignatureRefused as refusal:
        # Only a bad link counts, so that a flood keeps nobody with a good one out.
        desk.logins.count_attempt()
        return JSONResponse({"message": refusal.message, "canLogIn": bool(keys)}, 403)
    name = " ".join(given.name.split()) or "A passkey"
    if given.credential:
        key = visit.bus.enrol(given.token, name, desk.site.origin, given.credential)
        return visit.logged_in(JSONResponse({}), key.fingerprint)
    options = {
        "challenge": encoded(ceremonies.enrolment_challenge(given.token)),
        "rp": {"id": ceremonies.relying_party(desk.site.origin), "name": "Mosaic Bus"},
        "user": {
            # A device overwrites the key that it has for a user's id, so none is given twice.
            "id": encoded(os.urandom(32)),
            "name": f"{name} at {desk.site.origin.partition('://')[2]}",
            "displayName": "Mosaic Bus",
        },
        "pubKeyCredParams": [{"type": "public-key", "alg": number} for number in _ALGORITHMS],
        "authenticatorSelection": {"residentKey": "required", "userVerification": "required"},
        "excludeCredentials": _descriptors(visit),
    }
    return JSONResponse(options)


def login_page(visit: Visit) -> Response:
    site = visit.desk.site
    ways: dict[str, object] = {
        "has_keys": True,
        "is_locked": False,
        "move": None,
        "oidc": visit.desk.provider,
    }
    with suppress(DaemonUnreachable):
        ways["has_keys"] = bool(visit.keys)
        ways["is_locked"] = bool(visit.passkeys.required)
        if former := site.former_origins(visit.passkeys):
            ways["move"] = site.how_to_move(former)
    return HTMLResponse(render("login", next=_own_path(visit.param("next")), **ways))


def passkeys_page(visit: Visit) -> Response:
    found, desk = visit.passkeys, visit.desk
    listed = found.required
    with suppress(InvalidConfiguration):
        businesses = loading.load(visit.bus.places).businesses.items()
        listed = {name: each.settings.require_signature for name, each in businesses}
    where = {"origin": desk.site.origin, "moving_to": desk.moving_to}
    return visit.page("passkeys", found=found, listed=listed, **where)


def login(visit: Visit) -> Response:
    """Without an assertion, gives the options for making one."""
    given, logins = visit.json_body(_Login), visit.desk.logins
    if not given.assertion:
        challenge = logins.challenge()
        options = _assertion_options(visit, challenge)
        return JSONResponse({"options": options, "challenge": msgspec.to_builtins(challenge)})
    key = logins.signer(visit.keys, given.challenge, given.assertion)
    return visit.logged_in(JSONResponse({}), key.fingerprint)


def logout(visit: Visit) -> Response:
    visit.desk.logins.close(visit.request.cookies.get(visit.desk.cookie(), ""))
    return visit.with_cookie(JSONResponse({}), "", seconds=0)


def oidc_begin(visit: Visit) -> Response:
    state, address = _provider(visit).begin()
    kept = f"{state}.{encoded(_own_path(visit.param('next')).encode())}"
    return visit.with_cookie(RedirectResponse(address, 303), kept, "oidc", _OIDC_SECONDS)


def oidc_finish(visit: Visit) -> Response:
    desk = visit.desk
    state, _, path = visit.request.cookies.get(desk.cookie("oidc"), "").partition(".")
    provider = _provider(visit)
    try:
        onward = _own_path(ceremonies.decoded(path).decode())
        account = provider.finish(state, dict(visit.request.query_params))
    except ValueError:
        raise HTTPException(403, "That login did not begin here. Try again.") from None
    return visit.logged_in(RedirectResponse(onward, 303), None, account)


def draft(visit: Visit) -> Response:
    """Turns a form into the statement that is to be signed."""
    form, site = visit.json_body(_Form), visit.desk.site
    if form.method not in SIGNABLE:
        raise HTTPException(400, "That form cannot be sent. Reload the page.")
    if not visit.keys:
        former = site.former_origins(visit.passkeys)
        way = site.how_to_move(former) if former else "`busctl passkeys add` enrols one."
        raise HTTPException(409, f"This needs a passkey. {way}")
    if form.method == Operator.ack.name and not form.fields.keys() - {"business"}:
        raise HTTPException(400, "Nothing is chosen. Choose at least one.")
    more = {}
    if form.method == Operator.invite.name:
        token = ceremonies.new_token()
        form.fields["digest"] = ceremonies.digest(token).hex()
        more["link"] = link = (visit.desk.moving_to or site).enrolment_link(token)
        more["code"] = segno.make(link).svg_inline(omitsize=True, light="#fff", border=3)
    kind = SIGNABLE[form.method].request
    try:
        request = msgspec.convert(form.fields, kind, strict=False)
    except msgspec.ValidationError as error:
        field, problem, _ = explain(kind, error)
        name = re.split(r"[.\[]", field)[0]
        words = _mistake(form.labels.get(name), problem)
        return JSONResponse({"message": words, "field": name}, 400)
    statement = visit.bus.draft(form.method, msgspec.to_builtins(request), form.nonce).statement
    if len(msgspec.json.encode(statement)) > BODY_BYTES - _ASSERTION_BYTES:
        raise HTTPException(413, TOO_LONG)
    options = _assertion_options(visit, ceremonies.digest(statement))
    options["allowCredentials"] = _descriptors(visit)
    return JSONResponse({"statement": statement, "options": options, **more})


def submit(visit: Visit) -> Response:
    try:
        visit.bus.call(Operator.signed, visit.json_body(Signed))
    except TrackerPending as pending:  # It is stored, so the form is not to be sent again.
        return JSONResponse({"message": pending.message})
    return JSONResponse({})


def outcome(visit: Visit) -> Response:
    """For a page that has had no reply to its write."""
    found = visit.bus.call(Operator.find_signed, visit.json_body(FindSigned))
    return JSONResponse({"done": found.done})


def _mistake(label: str | None, problem: str) -> str:
    """What msgspec has found wrong with a field, for a person."""
    if not label:
        return "That form cannot be sent, because this page is out of date. Reload it."
    name = f"“{label[:80]}”"
    if "missing required" in problem or problem.endswith("length >= 1"):
        return f"{name} is empty. Fill it in."
    if bound := re.search(r"(length )?([<>]=?) (-?[\d.]+)$", problem):
        most = {"<=": "at most", ">=": "at least", "<": "under", ">": "over"}[bound[2]]
        number = f"{float(bound[3]):,.0f}"
        if bound[1]:
            return f"{name} may have {most} {number} characters."
        return f"{name} must be {most} {number}."
    if problem.startswith("Expected `int"):
        return f"{name} must be a whole number."
    return f"{name} cannot have that value. Correct it."


def _descriptors(visit: Visit) -> list[dict[str, str]]:
    return [{"type": "public-key", "id": key.credential_id} for key in visit.keys]


def _provider(visit: Visit) -> Provider:
    """Each use counts as an attempt to log in."""
    if not visit.desk.provider:
        raise HTTPException(404, "No login provider is set. Use a passkey.")
    visit.desk.logins.count_attempt()
    return visit.desk.provider


def _assertion_options(visit: Visit, challenge: bytes) -> dict[str, Any]:
    party = ceremonies.relying_party(visit.desk.site.origin)
    return {"challenge": encoded(challenge), "rpId": party, "userVerification": "required"}


def _own_path(given: str | None) -> str:
    """So that a link to the login can lead nowhere else afterwards."""
    return given if given and re.fullmatch(r"/([\w?][\w/.%?&=+:~,*-]*)?", given, re.ASCII) else "/"
