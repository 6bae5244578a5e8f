"""Codex: the JSON-RPC of its app-server, its subscription's login, and its command line.

Codex runs a hook only if it is trusted, and skips others silently. So a headless start lists the
hooks first, and opens a thread only with the bus's gate among them. In a terminal no hook can wake
it, so `watch` runs inside the run and queues the mail.
"""

import base64
import json
import os
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mosaic_broker.config.variables import Settings
from mosaic_broker.launcher.harness_start.codex import options
from mosaic_broker.launcher.harnesses import hooks, interface
from mosaic_broker.launcher.harnesses.interface import Event, Harness, Message, Protocol, flag
from mosaic_broker.launcher.proxy.logins import MALFORMED, Content, Subscription, Token
from mosaic_client import hook
from mosaic_schema import __version__
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import Reference

_APPROVALS = ("item/commandExecution/requestApproval", "item/fileChange/requestApproval")
_OPENINGS = ("thread/start", "thread/resume", "thread/fork")
_PRODUCING = (
    "item/agentMessage/delta",
    "item/plan/delta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
)
_NO_GATE = "It does not list the hook that gates its commands."
_POLL_SECONDS = 0.2


class AppServer(Protocol):
    """Each request's id is its method, since only one of a kind is ever open."""

    _thread: str | None = None
    #: A host's request for a thread, which waits until the hooks are listed.
    _held: Message | None = None
    _model: str | None = None
    _resets_at: float | None = None

    def __init__(self, harness: Harness, send: Callable[[Message], None]) -> None:
        super().__init__(harness, send)
        #: By thread: its latest turn, and its tokens so far. A sub-agent has a thread of its own.
        self._turns: dict[str | None, str] = {}
        self._totals: dict[str | None, object] = {}

    def start(self, conversation: str | None) -> None:
        self._thread = conversation
        self._request("initialize", clientInfo={"name": "mosaic-bus", "version": __version__})

    def turn(self, text: str) -> None:
        self._request("turn/start", threadId=self._thread, input=[{"type": "text", "text": text}])

    def interrupt(self) -> None:
        self._request("turn/interrupt", threadId=self._thread, turnId=self._turns.get(self._thread))

    def receive(self, message: Message) -> Iterator[Event]:
        match message:
            case {"id": id, "method": str(method)}:
                self._answer(id, method)
            case {"id": "initialize", "result": _}:
                self.send({"method": "initialized"})
                self._request("hooks/list", cwds=[str(self.harness.cwd)])
            case {"id": "hooks/list", "result": {"data": list(listed)}}:
                yield from self._open_thread(listed)
            case {"id": "thread/start" | "thread/resume", "result": {"thread": {"id": str(id)}}}:
                self._thread = id
                yield from (interface.Named(id), interface.Ready())
            case {"id": "turn/start", "error": error}:
                yield interface.Ended(json.dumps(error))
            case {"id": "initialize" | "hooks/list" | "thread/start" | "thread/resume"}:
                yield interface.Refused(json.dumps(message.get("error", message)))
            case {"method": str(method), "params": dict(facts)}:
                thread = facts.get("threadId") or self._thread
                events = self._notice(thread, method, facts)
                yield from events if thread == self._thread else map(interface.Delegated, events)

    def from_host(self, message: Message) -> list[Message]:
        """The thread is to be in the run's workspace, with the bus's hooks and in its sandbox."""
        method, facts = message.get("method"), message.get("params")
        if not isinstance(facts, dict) or method not in (*_OPENINGS, "turn/start"):
            return [message]
        facts.pop("cwd", None)  # It is the process's. Naming it would make Codex trust it.
        for part in (facts, (facts.get("collaborationMode") or {}).get("settings") or {}):
            if part.get("model") == interface.ANY_MODEL:
                part["model"] = self._model
        if method == "turn/start":
            facts["sandboxPolicy"] = {"type": "dangerFullAccess"}
            return [message]
        facts["sandbox"] = "danger-full-access"
        self._held = message
        asked = {"cwds": [str(self.harness.cwd)]}
        return [{"id": "hooks", "method": "hooks/list", "params": asked}]

    def overhear(self, message: Message) -> list[Message] | None:
        match message:
            case {"id": "hooks", "result": {"data": list(listed)}} if self._held:
                facts = self._held["params"]
                if trust := _trust(listed):
                    facts["config"] = (facts.get("config") or {}) | {"hooks.state": trust}
                    return [self._held]
                raise ValueError(_NO_GATE)
            case {"id": "hooks"}:
                raise ValueError(_NO_GATE)
            case {"result": {"thread": {"id": str(id)}, "model": str(model)}}:
                self._thread, self._model = id, model
        return None

    def _open_thread(self, listed: list[Message]) -> Iterator[Event]:
        if not (trust := _trust(listed)):
            yield interface.Refused(_NO_GATE)
            return
        wanted: Message = {"config": {"hooks.state": trust}}
        if self.harness.model:
            wanted["model"] = self.harness.model
        if self._thread:
            wanted |= {"threadId": self._thread, "cwd": str(self.harness.cwd)}
            self._request("thread/resume", excludeTurns=True, **wanted)
        else:  # With a `cwd`, Codex would trust that folder, and all of the repository's settings.
            self._request("thread/start", **wanted)

    def _notice(self, thread: str | None, method: str, facts: Message) -> Iterator[Event]:
        match method, facts:
            case "turn/started", {"turn": {"id": str(id)}}:
                self._turns[thread] = id
                yield interface.Began()
            case "item/started" | "item/completed", {"item": {"type": "reasoning"}}:
                yield interface.Thinking()
            case _ if method in _PRODUCING:
                yield interface.Thinking()
            case "item/completed", {"item": {"type": "webSearch"} as item}:
                yield interface.Called("web_search", item.get("query"))
            case "item/started", {"item": {"type": "commandExecution", "command": command}}:
                yield interface.Called("shell", command)
            case "item/started", {"item": {"type": "mcpToolCall", "tool": str(tool)} as item}:
                yield interface.Called(tool, item.get("arguments"))
            case "item/started", {"item": {"type": "fileChange", "changes": list(changes)}}:
                yield interface.Called("apply_patch", [change["path"] for change in changes])
            case "item/completed", {"item": {"type": "agentMessage", "text": str(text)}}:
                yield interface.Said(text)
            case "item/completed", {"item": {"type": "commandExecution" | "mcpToolCall"} as item}:
                yield interface.Returned(item.get("aggregatedOutput") or item.get("result"))
            case "hook/completed", {"run": {"status": "blocked", "entries": entries}}:
                yield interface.Returned(entries)
            case "thread/tokenUsage/updated", {"tokenUsage": {"total": total, "last": last}}:
                is_new = total != self._totals.get(thread)  # It repeats them.
                if is_new and facts.get("turnId") == self._turns.get(thread):
                    cached = last["cachedInputTokens"]
                    yield interface.Used(last["inputTokens"] - cached, cached, last["outputTokens"])
                self._totals[thread] = total
            case "account/rateLimits/updated", {"rateLimits": limits}:
                self._resets_at = _reset_time(limits, "usedPercent", "resetsAt")
            case "error", {"willRetry": True, "error": error}:
                yield interface.Retrying(
                    str(error.get("additionalDetails") or error.get("message"))
                )
            case "turn/completed", {"turn": {"error": dict(error)}}:
                detail = f"{error.get('message')} ({error.get('codexErrorInfo')})"
                limited = error.get("codexErrorInfo") == "usageLimitExceeded"
                yield interface.Ended(detail, None, self._resets_at if limited else None)
            case "turn/completed", _:
                yield interface.Ended()

    def _request(self, method: str, **parameters: object) -> None:
        self.send({"id": method, "method": method, "params": parameters})

    def _answer(self, id: object, method: str) -> None:
        if method in _APPROVALS:
            decision = "accept" if self.harness.confined else "decline"
            self.send({"id": id, "result": {"decision": decision}})
        else:
            reason = "Nobody is here to answer. Use the tool ask_question."
            self.send({"id": id, "error": {"code": -32601, "message": reason}})


def _trust(listed: list[Message]) -> Message | None:
    """Codex skips a hook without a word unless it is trusted. Only ours become so."""
    ours = [each for found in listed for each in found["hooks"] if each["source"] == "sessionFlags"]
    gated = any(each["eventName"] == "preToolUse" for each in ours)
    return {each["key"]: {"trusted_hash": each["currentHash"]} for each in ours} if gated else None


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
            return Token(content["OPENAI_API_KEY"], interface.OPENAI_API)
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


class Codex(Harness):
    name = "codex"
    tested_version = "0.177.3"
    protocol = AppServer
    subscription = CodexSubscription()
    has_tool_switches = False
    login_hosts = ("chatgpt.com", "auth.openai.com", "api.openai.com")
    chatter = ("chatgpt.com", "*.chatgpt.com", "*.oaistatic.com")
    terminal_chatter = ("raw.githubusercontent.com",)

    @classmethod
    def usual_url(cls, settings: Settings, key: Reference) -> str | None:
        return interface.OPENAI_API

    def command(self) -> list[str]:
        server = {
            "enabled": True,
            "required": True,
            "default_tools_approval_mode": "approve",
            "startup_timeout_sec": 30,
            "omit_tools_from": ["deferred"],  # Or the model has to search for them.
        }
        settings: dict[str, Any] = {
            "developer_instructions": self.plan.prompt,
            "mcp_servers.mosaic": self.mcp_server | server,
            "web_search": "live" if "web" in self.settings.tools else "disabled",
            "features.hooks": True,
            "allow_login_shell": False,  # /etc/profile would take `mosaic` off the PATH.
            "features.shell_snapshot": False,  # It would write each credential to the disk.
            **self._provider(),
            **{f"hooks.{event}": entries for event, entries in self._hooks().items()},
            "features.plugins": False,  # It would fetch their catalogue from GitHub.
        }
        if self.confined:  # Its own sandbox cuts its shell off from the socket and the remote.
            # Where it may never ask, it refuses `rm -rf`. So it asks, and the answer is yes.
            settings |= {"sandbox_mode": "danger-full-access", "approval_policy": "on-request"}
            settings["check_for_update_on_startup"] = False
        if self.headless:
            command = [self.name, "app-server", *options(settings), *self.settings.harness_args]
            return self.with_harness_start(command)
        command = [
            self.name,
            "--no-daemon",  # A shared daemon would be no part of the run.
            "--dangerously-bypass-hook-trust",  # Or it skips the hooks without a word.
            *options(settings),
            *flag("--model", self.model),
            *self.settings.harness_args,
            interface.FIRST_PROMPT,
        ]
        return self.with_harness_start(command)

    def adjust(self, env: dict[str, str]) -> None:
        if self.headless:
            env["NO_COLOR"] = "1"  # Its warnings go into the transcript.

    def login(self) -> list[str]:
        return [self.name, "login"]

    @classmethod
    def has_other_provider(cls, home: Path) -> bool:
        own = _own_settings(home)
        chosen = own.get("model_provider", "openai")
        if chosen == "openai":
            return False
        with suppress(LookupError, TypeError):
            return not own["model_providers"][chosen]["requires_openai_auth"]
        return True

    def _provider(self) -> dict[str, Any]:
        """A provider with `env_key` needs no sign-in, and keeps the key off the disk."""
        own = _own_settings(self.home)
        chosen = own.get("model_provider", "openai") != "openai" or "openai_base_url" in own
        if chosen and self.route_url and not self.settings.model_base_url:
            raise LaunchRefused(
                f"The config.toml of {self.plan.role} chooses a provider, whose key must not go "
                "to OpenAI. Set `model.baseUrl` to that provider's address."
            )
        if not self.base_url and (chosen or not self.key):
            return {}
        provider: dict[str, Any] = {
            "name": "Mosaic Bus",
            "base_url": self.base_url or interface.OPENAI_API,
        }
        if "web" in self.settings.tools:  # Its newer models have no other way to search.
            provider["supports_standalone_web_search"] = True
        provider["request_max_retries"] = provider["stream_max_retries"] = interface.OWN_RETRIES
        if self.key or self.borrows_login:
            provider["env_key"] = interface.KEY_VARIABLE
        else:
            provider["requires_openai_auth"] = True
        return {"model_provider": "mosaic", "model_providers.mosaic": provider}

    def _hooks(self) -> hooks.Hooks:
        found = hooks.common(self)
        if not self.headless:
            found["UserPromptSubmit"][0]["hooks"].append(hooks.watcher(self) | {"async": True})
        return found


def _own_settings(home: Path) -> dict[str, Any]:
    with suppress(ValueError):  # Codex itself says what is wrong with the file.
        return tomllib.loads(interface.read_in_home(home, ".codex/config.toml") or "")
    return {}


def watch() -> int:
    """Follows a turn to its end in the rollout file, since no hook runs after an error."""
    event = json.load(sys.stdin)
    if "agent_id" in event:
        return hook.PASS
    end, resets_at = _end_of_turn(event)
    if end.get("type") == "turn_aborted":  # It then holds its queue back.
        hook.say_waiting("Esc stopped it, and mail waits until a person gives it a prompt")
    elif end and (text := hook.wait(_failure(end.get("error"), resets_at))):
        # This Codex too would fetch the catalogue of plugins, and so ask the human for a host.
        codex = [Codex.name, "-c", "features.plugins=false"]
        queue = [*codex, "queue", "--thread", event["session_id"], f"--message={text}"]
        return subprocess.run(queue, stdout=subprocess.DEVNULL).returncode
    return hook.PASS


def _end_of_turn(event: Message) -> tuple[Message, float | None]:
    """The entry that ends the event's turn, and the reset of a limit that is used up."""
    resets_at = None
    for entry in _rollout(event["transcript_path"]):
        match entry.get("payload", {}):
            case {"type": "token_count", "rate_limits": dict(limits)}:
                resets_at = _reset_time(limits, "used_percent", "resets_at")
            case {"type": "task_complete" | "turn_aborted", "turn_id": turn} as end:
                if turn == event["turn_id"]:
                    return end, resets_at
    return {}, None


def _failure(error: Message | None, resets_at: float | None) -> Message | None:
    if not error:
        return None
    limited = error.get("codex_error_info") == "usage_limit_exceeded"
    detail = f"{error.get('message')} ({error.get('codex_error_info')})"
    return hook.failure(detail, resets_at if limited else None)


def _rollout(path: str) -> Iterator[Message]:
    """The file's events from about a megabyte before its end, until Codex exits."""
    codex = os.getppid()
    line = b""
    while not os.path.exists(path) and os.getppid() == codex:
        time.sleep(_POLL_SECONDS)
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - 2**20, 0))
        while os.getppid() == codex:
            line += file.readline()
            if not line.endswith(b"\n"):
                time.sleep(_POLL_SECONDS)
                continue
            with suppress(ValueError):
                yield json.loads(line)
            line = b""


def _reset_time(limits: Message, used: str, resets_at: str) -> float | None:
    """When the last of the windows that are used up opens again."""
    windows = (limits.get(name) or {} for name in ("primary", "secondary"))
    return max((w.get(resets_at) or 0 for w in windows if w.get(used, 0) >= 100), default=None)
