"""The views behind WebAuthn and OpenID: enrolling a passkey, logging in, and signing a write."""

import re
from typing import Any

import msgspec
import segno
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from mosaic_broker.passkeys import ceremonies
from mosaic_broker.passkeys.ceremonies import encoded
from mosaic_broker.passkeys.signatures import SIGNABLE
from mosaic_broker.web import visits
from mosaic_broker.web.logins import Provider
from mosaic_broker.web.visits import Visit
from mosaic_schema.operator import Operator
from mosaic_schema.passkeys import Credential, Passkey, Signed

#: ES256, EdDSA and RS256, by their numbers in COSE.
_ALGORITHMS = (-7, -8, -257)
_OIDC_SECONDS = 300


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


def enrol_page(_: Visit) -> Response:
    return HTMLResponse(visits.render("enrol"))


def enrol(visit: Visit) -> Response:
    """Without a credential, gives the options for making one."""
    given, desk = visit.given(_Enrolment), visit.desk
    if not given.credential:
        name = "Mosaic Bus"
        options = {
            "challenge": encoded(ceremonies.enrolment_challenge(given.token)),
            "rp": {"id": ceremonies.relying_party(desk.site.origin), "name": name},
            "user": {
                "id": encoded(ceremonies.digest(f"user {given.token}")),
                "name": given.name,
                "displayName": name,
            },
            "pubKeyCredParams": [{"type": "public-key", "alg": number} for number in _ALGORITHMS],
            "authenticatorSelection": {"residentKey": "required", "userVerification": "required"},
        }
        return JSONResponse(options)
    desk.logins.count_attempt()
    key = visit.bus.enrol(given.token, given.name, desk.site.origin, given.credential)
    return visit.keep(JSONResponse({}), desk.logins.open(key.fingerprint))


def login_page(visit: Visit) -> Response:
    page = visits.render("login", next=_own_path(visit.word("next")), oidc=visit.desk.provider)
    return HTMLResponse(page)


def login(visit: Visit) -> Response:
    """Without an assertion, gives the options for making one."""
    given, logins = visit.given(_Login), visit.desk.logins
    if not given.assertion:
        challenge = logins.challenge()
        options = _request(visit, challenge)
        return JSONResponse({"options": options, "challenge": msgspec.to_builtins(challenge)})
    keys = _keys(visit)
    return visit.keep(JSONResponse({}), logins.by_passkey(keys, given.challenge, given.assertion))


def logout(visit: Visit) -> Response:
    visit.desk.logins.close(visit.token)
    return visit.keep(JSONResponse({}), "", seconds=0)


def oidc_begin(visit: Visit) -> Response:
    state, address = _provider(visit).begin()
    kept = f"{state}.{encoded(_own_path(visit.word('next')).encode())}"
    return visit.keep(RedirectResponse(address, 303), kept, "oidc", _OIDC_SECONDS)


def oidc_finish(visit: Visit) -> Response:
    desk = visit.desk
    state, _, path = visit.request.cookies.get(desk.cookie("oidc"), "").partition(".")
    provider = _provider(visit)
    try:
        onward = _own_path(ceremonies.decoded(path).decode())
        provider.finish(state, dict(visit.request.query_params))
    except ValueError:
        raise HTTPException(403, "That login did not begin here. Try again.") from None
    return visit.keep(RedirectResponse(onward, 303), desk.logins.open(None))


def draft(visit: Visit) -> Response:
    """Turns a form into the statement that is to be signed."""
    form = visit.given(_Form)
    more = {}
    if form.method == Operator.invite.name:
        token = ceremonies.new_token()
        form.fields["digest"] = ceremonies.digest(token).hex()
        more["link"] = link = visit.desk.site.enrolment_link(token)
        more["code"] = segno.make(link).svg_inline(omitsize=True, light="#fff", border=3)
    try:
        request = msgspec.convert(form.fields, SIGNABLE[form.method].request, strict=False)
    except (LookupError, msgspec.ValidationError) as error:
        raise HTTPException(400, f"That form cannot be sent: {error}. Correct it.") from None
    statement = visit.bus.draft(form.method, msgspec.to_builtins(request)).statement
    keys = _keys(visit)
    if not keys:
        raise HTTPException(409, "This needs a passkey. `busctl passkeys add` enrols one.")
    options = _request(visit, ceremonies.digest(statement))
    options["allowCredentials"] = [{"type": "public-key", "id": key.credential_id} for key in keys]
    return JSONResponse({"statement": statement, "options": options, **more})


def submit(visit: Visit) -> Response:
    visit.bus.call(Operator.signed, visit.given(Signed))
    return JSONResponse({})


def _keys(visit: Visit) -> list[Passkey]:
    origin = visit.desk.site.origin
    return [key for key in visit.bus.list_passkeys().passkeys if key.origin == origin]


def _provider(visit: Visit) -> Provider:
    """Each use counts as an attempt to log in."""
    if not visit.desk.provider:
        raise HTTPException(404, "No login provider is set. Use a passkey.")
    visit.desk.logins.count_attempt()
    return visit.desk.provider


def _request(visit: Visit, challenge: bytes) -> dict[str, Any]:
    party = ceremonies.relying_party(visit.desk.site.origin)
    return {"challenge": encoded(challenge), "rpId": party, "userVerification": "required"}


def _own_path(given: str | None) -> str:
    """So that a link to the login can lead nowhere else afterwards."""
    return given if given and re.fullmatch(r"/(\w[\w/.%?&=+:-]*)?", given, re.ASCII) else "/"
