"""The logins of Claude Code and Codex: their files, and the requests that refresh them."""

import base64
import json
import time
from contextlib import suppress
from datetime import UTC, datetime

from mosaic_broker.launcher.proxy.logins import MALFORMED, Content, Subscription, Token

ANTHROPIC_API = "https://api.anthropic.com"
OPENAI_API = "https://api.openai.com/v1"


class ClaudeSubscription(Subscription):
    file = ".claude/.credentials.json"
    token_url = "https://platform.claude.com/v1/oauth/token"
    requests = ("POST /v1/messages", "POST /v1/messages/count_tokens", "GET /v1/models")
    other_access = (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_VERTEX"),
    )
    url_variable = "ANTHROPIC_BASE_URL"
    _CLIENT = "9d1c250a-e61b-44d9-88ed-5944d1962f5e"
    _ENTRY = "claudeAiOauth"

    def token(self, content: Content) -> Token:
        login = content[self._ENTRY]
        expires_at = login["expiresAt"] / 1000 if login.get("expiresAt") else None
        return Token(login["accessToken"], ANTHROPIC_API, login.get("refreshToken"), expires_at)

    def refresh_request(self, content: Content) -> Content:
        login = content[self._ENTRY]
        request = {
            "grant_type": "refresh_token",
            "refresh_token": login["refreshToken"],
            "client_id": login.get("clientId") or self._CLIENT,
        }
        with suppress(*MALFORMED):
            request["scope"] = " ".join(login["scopes"])
        return request

    def refreshed(self, content: Content, reply: Content) -> Content:
        login = content[self._ENTRY] | {"accessToken": reply["access_token"], "expiresAt": None}
        if reply.get("refresh_token"):
            login["refreshToken"] = reply["refresh_token"]
        with suppress(*MALFORMED):  # The new tokens count for more than their lifetime.
            login["expiresAt"] = int((time.time() + reply["expires_in"]) * 1000)
        return content | {self._ENTRY: login}

    def without_login(self, content: Content) -> Content:
        return {name: value for name, value in content.items() if name != self._ENTRY}

    def variables(self, content: Content, placeholder: str) -> dict[str, str]:
        """With the plan, which Claude Code would otherwise read beside the token."""
        login, env = content[self._ENTRY], {"CLAUDE_CODE_OAUTH_TOKEN": placeholder}
        for entry, name in (
            ("subscriptionType", "CLAUDE_CODE_SUBSCRIPTION_TYPE"),
            ("rateLimitTier", "CLAUDE_CODE_RATE_LIMIT_TIER"),
        ):
            if isinstance(value := login.get(entry), str) and value.isidentifier():
                env[name] = value
        return env


class CodexSubscription(Subscription):
    """`codex login` may also have stored an API key, which is lent in the same way."""

    file = ".codex/auth.json"
    token_url = "https://auth.openai.com/oauth/token"
    requests = ("POST /responses", "POST /responses/compact", "POST /alpha/search", "GET /models")
    other_access = ("CODEX_API_KEY",)
    _CLIENT = "app_EMoamEEZ73f0CkXaXp7hrann"
    _API = "https://chatgpt.com/backend-api/codex"

    def token(self, content: Content) -> Token:
        if content.get("auth_mode") == "apikey" or not content.get("tokens"):
            return Token(content["OPENAI_API_KEY"], OPENAI_API)
        tokens = content["tokens"]
        secret, account = tokens["access_token"], tokens.get("account_id")
        headers = {"chatgpt-account-id": account} if account else {}
        return Token(secret, self._API, tokens.get("refresh_token"), _expiry(secret), headers)

    def refresh_request(self, content: Content) -> Content:
        return {
            "grant_type": "refresh_token",
            "refresh_token": content["tokens"]["refresh_token"],
            "client_id": self._CLIENT,
        }

    def refreshed(self, content: Content, reply: Content) -> Content:
        tokens = content["tokens"] | {"access_token": reply["access_token"]}
        tokens |= {name: reply[name] for name in ("id_token", "refresh_token") if reply.get(name)}
        return content | {"tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()}


def _expiry(jwt: str) -> float | None:
    with suppress(*MALFORMED):
        return float(json.loads(base64.urlsafe_b64decode(jwt.split(".")[1] + "=="))["exp"])
    return None
