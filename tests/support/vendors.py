"""The vendors' login servers and model APIs, on loopback.

Programs reach them under the real names, as they would behind a company's proxy: by `https_proxy`
and a certificate that they are told to trust.
"""

import base64
import json
import os
import secrets
import subprocess
import threading
import time
from contextlib import ExitStack
from urllib.parse import parse_qsl

from tests.support.packages import need
from tests.support.servers import NEW_KEY, Forwarder, Server

HOSTS = ("api.anthropic.com", "platform.claude.com", "auth.openai.com", "chatgpt.com")
#: In every token, so that a search for it finds any of them.
MARK = "r3al-t0ken"
ACCOUNT = "account-of-the-team"
FILES = {"claude": ".claude/.credentials.json", "codex": ".codex/auth.json"}
MODEL_PATHS = ("api.anthropic.com/v1/messages", "chatgpt.com/backend-api/codex/responses")
_TOKEN_PATHS = ("platform.claude.com/v1/oauth/token", "auth.openai.com/oauth/token")
_SCOPES = ["user:inference", "user:profile"]


def _jwt(lifetime):
    claims = {"exp": int(time.time() + lifetime), "email": "operator@example.invalid"}
    claims["https://api.openai.com/auth"] = {
        "chatgpt_account_id": ACCOUNT,
        "chatgpt_plan_type": "pro",
    }
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
    start = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    return f"{start}.{MARK}{secrets.token_hex(7)}"


def _signed_certificate(folder):
    """By the authority in ca.pem. Codex takes no certificate that vouches for itself."""
    names = ",".join(f"DNS:{host}" for host in HOSTS)
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"subjectAltName={names}"]
    authority = ["-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=keyCertSign"]
    for name, more in (("ca", authority), ("server", signed)):
        making = ["req", "-x509", *NEW_KEY, "-config", os.devnull, *more]
        making += ["-subj", f"/CN={name}", "-out", f"{name}.pem", "-keyout", f"{name}.key"]
        subprocess.run([need("openssl"), *making], cwd=folder, check=True, capture_output=True)
    return folder / "server.pem"


def _json(status, body):
    return status, {"Content-Type": "application/json"}, [json.dumps(body).encode()]


class Vendors(ExitStack):
    """A refresh token works once. `model` answers a model's request that has a valid token."""

    def __init__(self, world, model):
        super().__init__()
        self.model, self.lifetime = model, 3600
        self.valid, self.unspent = set(), set()
        #: The body of each request to a token endpoint.
        self.grants = []
        #: While it is set, the token endpoints give this status.
        self.outage = None
        self._lock = threading.Lock()
        (folder := world.root / "certificates").mkdir()
        trusted = _signed_certificate(folder)
        server = self.enter_context(Server(self._answer, trusted))
        self.requests = server.requests
        forwarder = self.enter_context(Forwarder(server, server))
        world.env["https_proxy"] = f"http://127.0.0.1:{forwarder.server_port}"
        world.env |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(folder / "ca.pem"))

    @property
    def refreshes(self):
        return [grant for grant in self.grants if grant["grant_type"] == "refresh_token"]

    def issue(self):
        access, refresh = _jwt(self.lifetime), f"{MARK}-{secrets.token_hex(8)}"
        self.valid.add(access)
        self.unspent.add(refresh)
        return {
            "access_token": access,
            "refresh_token": refresh,
            "id_token": _jwt(self.lifetime),
            "expires_in": self.lifetime,
            "scope": " ".join(_SCOPES),
        }

    def login_file(self, harness):
        """The content of a harness's file after a login."""
        new = self.issue()
        if harness == "codex":
            tokens = {name: new[name] for name in ("access_token", "refresh_token", "id_token")}
            return {"auth_mode": "chatgpt", "tokens": tokens | {"account_id": ACCOUNT}}
        login = {"accessToken": new["access_token"], "refreshToken": new["refresh_token"]}
        login |= {"expiresAt": (time.time() + self.lifetime) * 1000, "scopes": _SCOPES}
        return {"claudeAiOauth": login}

    def _answer(self, request):
        where = request.headers["host"] + request.path.partition("?")[0]
        if where in _TOKEN_PATHS:
            with self._lock:
                return self._grant(request)
        if where.endswith("/deviceauth/usercode"):
            return _json(200, {"device_auth_id": "device", "user_code": "1234", "interval": "0"})
        if where.endswith("/deviceauth/token"):
            names = ("authorization_code", "code_challenge", "code_verifier")
            return _json(200, dict.fromkeys(names, "code"))
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.valid:
            return _json(401, {"error": {"type": "authentication_error", "message": "Expired."}})
        if where in MODEL_PATHS:
            return self.model(request)
        if where.endswith("/oauth/profile"):
            account = {"uuid": ACCOUNT, "email": "operator@example.invalid"}
            organization = {"uuid": "team", "organization_type": "claude_max"}
            return _json(200, {"account": account, "organization": organization})
        return _json(404, {})

    def _grant(self, request):
        text = request.body.decode()
        self.grants.append(grant := json.loads(text) if text[0] == "{" else dict(parse_qsl(text)))
        if self.outage:
            return _json(self.outage, {"error": text})
        if grant["grant_type"] == "refresh_token":
            if grant["refresh_token"] not in self.unspent:
                return _json(400, {"error": "invalid_grant", "error_description": text})
            self.unspent.remove(grant["refresh_token"])
        elif grant["grant_type"] != "authorization_code":
            return _json(400, {"error": "unsupported_grant_type"})
        return _json(200, self.issue())


def search_for_tokens(world):
    """A command that prints `found` and where, for all that a run can read, and then `searched`."""
    pattern = f"'{MARK[:-1]}[{MARK[-1]}]'"  # So that it does not find itself.
    places = f"/proc/[0-9]*/environ /proc/[0-9]*/cmdline /run /tmp/.mosaic* /dev/shm {world.root}"
    return f"grep -rlsa -D skip {pattern} {places} ~ | sed 's/^/fo''und /'; echo search''ed"


def files_with_tokens(world):
    """Outside the folder that is theirs."""
    logins = world.places.data / "logins"
    files = (f for f in world.root.rglob("*") if f.is_file() and not f.is_relative_to(logins))
    return [file for file in files if MARK.encode() in file.read_bytes()]
