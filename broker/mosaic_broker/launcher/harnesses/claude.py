"""Claude Code: its stream-json protocol, its subscription's login, and its command line.

In a terminal, hooks bring it mail: one waits in the background after each turn, and wakes it.
`watch`, which runs inside the run, does that for a turn that ends without a hook.
"""

import fcntl
import json
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from mosaic_broker.config.variables import Settings
from mosaic_broker.host import files
from mosaic_broker.launcher.harness_start.claude import SERVERS_FILE
from mosaic_broker.launcher.harnesses import cloud_providers, hooks, interface
from mosaic_broker.launcher.harnesses.interface import Event, Harness, Message, Protocol, flag
from mosaic_broker.launcher.proxy.logins import MALFORMED, Content, Subscription, Token
from mosaic_client import hook
from mosaic_schema.runs import Reference

_TOOLS = {
    "read": ["Read"],
    "write": ["Write"],
    "edit": ["Edit", "NotebookEdit"],
    "bash": ["Bash"],
    "grep": ["Grep"],
    "find": ["Glob"],
    "ls": ["Glob"],
    "web": ["WebFetch", "WebSearch"],
}
#: Every role has these. They only lead to its other tools, or to what the repository offers.
_COMMON_TOOLS = ("Skill", "Agent", "ListMcpResourcesTool", "ReadMcpResourceTool")
_HEADLESS = (
    *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    *("--permission-prompt-tool", "stdio"),
    *("--system-prompt-snapshot", "off"),  # Or a resumed conversation keeps its first contract.
)
_PARTIAL = "--include-partial-messages"
_HOSTS_FLAGS = (_PARTIAL, "--allow-dangerously-skip-permissions", "--fork-session")
_HOSTS_OPTIONS = (
    "--model",
    "--effort",
    "--permission-mode",
    "--session-id",
    "--resume",
    "--resume-session-at",
)
_NOBODY_TO_ASK = "Nobody is here to allow this in an unconfined run. Tell the human what you need."
_LIMIT_ERRORS = ("rate_limit", "billing_error")
_POLL_SECONDS = 0.5


class StreamJson(Protocol):
    _ready = False
    #: The conversation's totals when they were last counted. None while they are not known.
    _counted: interface.Used | None = None
    _error: str | None = None
    _resets_at: float | None = None

    def start(self, conversation: str | None) -> None:
        self._control("initialize")
        if conversation:  # Its totals come back with it.
            self._control("get_usage")
        elif not self.harness.hosted:  # A host may have resumed one.
            self._counted = interface.Used(0, 0, 0, 0)

    def turn(self, text: str) -> None:
        self.send({"type": "user", "message": {"role": "user", "content": text}})

    def interrupt(self) -> None:
        self._control("interrupt")

    def receive(self, message: Message) -> Iterator[Event]:
        match message:
            case {"type": "control_response", "response": {"request_id": "initialize"}}:
                self._ready = True
                yield interface.Ready()
            case {"type": "control_response", "response": {"request_id": "get_usage"} as answer}:
                with suppress(KeyError, TypeError):
                    session = answer["response"]["session"]
                    totals = _totals(session["model_usage"], session["total_cost_usd"])
                    self._counted = self._counted or totals
            case {"type": "control_request", "request_id": id, "request": request}:
                self._answer(id, request)
            case {"type": "system", "subtype": "init", "session_id": str(id)}:
                yield from (interface.Named(id), interface.Began())
            case {"parent_tool_use_id": str()}:
                yield from map(interface.Delegated, _work(message))
            case {"type": "system", "subtype": "api_retry"}:
                yield interface.Retrying(f"{message.get('error')} ({message.get('error_status')})")
            case {"type": "system", "subtype": "status", "compact_result": "failed"}:
                yield interface.NotCompacted(str(message.get("compact_error")))
            case {"type": "rate_limit_event", "rate_limit_info": limit}:
                self._resets_at = _blocked_until(limit)
            case {"type": "assistant", "error": str(error)}:
                self._error = error
            case {"type": "result"} if not (self._ready or self.harness.hosted):
                yield interface.Refused(str(message.get("errors") or message.get("result")))
            case {"type": "result"}:
                yield from self._result(message)
            case _:
                yield from _work(message)

    def from_host(self, message: Message) -> list[Message]:
        """What a host appends to the system prompt would take the place of the role's contract."""
        match message:
            case {"request": {"subtype": "initialize"} as request}:
                theirs = request.get("appendSystemPrompt") or ""
                request["appendSystemPrompt"] = f"{self.harness.plan.prompt}\n\n{theirs}"
        return [message]

    def _result(self, result: Message) -> Iterator[Event]:
        with suppress(KeyError, TypeError):  # The turn is over, whatever its figures look like.
            yield self._used(result)
        if result.get("is_error"):
            error = f"{self._error or 'error'}: {result.get('result') or result.get('errors')}"
            # What it last said of a limit has no bearing on an error of another kind.
            resets_at = self._resets_at if self._error in _LIMIT_ERRORS else None
            yield interface.Ended(error, "usage-limit" if resets_at else None, resets_at)
        else:
            self._resets_at = None
            yield interface.Ended()
        self._error = None

    def _used(self, result: Message) -> interface.Used:
        """The turn's own `usage` leaves out sub-agents, searches and compactions. Totals do not."""
        usage = result["usage"]
        before = self._counted
        fresh = usage["input_tokens"] + usage.get("cache_creation_input_tokens", 0)
        own = interface.Used(fresh, usage.get("cache_read_input_tokens", 0), usage["output_tokens"])
        now = self._counted = _totals(result.get("modelUsage") or {}, result["total_cost_usd"])
        if before is None:  # The totals are this turn's only if nothing came before it.
            return now if now.input == own.input else own
        return interface.Used(
            max(now.input - before.input, own.input),
            max(now.cached - before.cached, own.cached),
            max(now.output - before.output, own.output),
            max((now.cost_usd or 0) - (before.cost_usd or 0), 0),
        )

    def _control(self, subtype: str) -> None:
        request = {"request_id": subtype, "request": {"subtype": subtype}}
        self.send({"type": "control_request"} | request)

    def _answer(self, id: object, request: Message) -> None:
        answer: Message = {"subtype": "error", "error": "Mosaic Bus does not know this request."}
        if request.get("subtype") == "can_use_tool":
            allow = {"behavior": "allow", "updatedInput": request.get("input")}
            deny = {"behavior": "deny", "message": _NOBODY_TO_ASK}
            answer = {"subtype": "success", "response": allow if self.harness.confined else deny}
        self.send({"type": "control_response", "response": {"request_id": id} | answer})


def _totals(by_model: dict[str, Message], cost: float) -> interface.Used:
    def total(*kinds: str) -> int:
        return sum(usage.get(kind, 0) for usage in by_model.values() for kind in kinds)

    fresh = total("inputTokens", "cacheCreationInputTokens")
    return interface.Used(fresh, total("cacheReadInputTokens"), total("outputTokens"), cost)


def _blocked_until(limit: Message) -> float | None:
    """A plan's limit reads `rejected` also while extra usage pays for the requests."""
    on_extra_usage = limit.get("overageStatus") in ("allowed", "allowed_warning")
    if limit.get("status") != "rejected" or on_extra_usage or limit.get("isUsingOverage"):
        return None
    resets = (limit.get(name) for name in ("resetsAt", "overageResetsAt"))
    return min((at for at in resets if isinstance(at, int | float)), default=None)


def _work(message: Message) -> Iterator[Event]:
    match message:
        case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
            yield from _content(blocks)
        case {"type": "system", "subtype": "thinking_tokens"}:
            yield interface.Thinking()
        case {"type": "stream_event", "event": {"type": "content_block_delta"}}:
            yield interface.Thinking()


def _content(blocks: list[Any]) -> Iterator[Event]:
    for block in blocks:
        match block:
            case {"type": "text", "text": str(text)}:
                yield interface.Said(text)
            case {"type": "thinking" | "redacted_thinking"}:
                yield interface.Thinking()
            case {"type": "tool_use", "name": str(tool), "input": arguments}:
                yield interface.Called(tool, arguments)
            case {"type": "tool_result", "content": output}:
                yield interface.Returned(output)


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
        return Token(
            login["accessToken"], interface.ANTHROPIC_API, login.get("refreshToken"), expires_at
        )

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
        """Also the subscription's plan, which Claude Code would otherwise read from the login."""
        login = content[self._ENTRY]
        env = {"CLAUDE_CODE_OAUTH_TOKEN": placeholder}
        for entry, name in (
            ("subscriptionType", "CLAUDE_CODE_SUBSCRIPTION_TYPE"),
            ("rateLimitTier", "CLAUDE_CODE_RATE_LIMIT_TIER"),
        ):
            value = login.get(entry)
            if isinstance(value, str) and value.isidentifier():
                env[name] = value
        return env


class Claude(Harness):
    name = "claude"
    tested_version = "2.1.358"
    protocol = StreamJson
    subscription = ClaudeSubscription()
    login_hosts = ("api.anthropic.com", "console.anthropic.com", "platform.claude.com", "claude.ai")
    chatter = ("*.anthropic.com", "claude.ai", "*.claude.ai", "*.claude.com")

    @classmethod
    def usual_url(cls, settings: Settings, key: Reference) -> str | None:
        is_cloud_key = (key.env or "").startswith(("ANTHROPIC_FOUNDRY", "AWS"))
        if is_cloud_key or cloud_providers.is_passed(settings.sandbox_env):
            return None
        return interface.ANTHROPIC_API

    def command(self) -> list[str]:
        settings: dict[str, Any] = {
            "disableAllHooks": False,
            "hooks": self._hooks(),
            # The check is a call to Anthropic, which a sealed run cannot make. The proxy decides.
            "skipWebFetchPreflight": True,
            "disableBundledSkills": True,  # Most need tools that no role has.
            "permissions": {"deny": ["Agent(isolation:remote)"]},  # No gate is there.
        }
        if not (self.confined and "bash" in self.settings.tools):
            settings["disableSkillShellExecution"] = True
        if self._uses_key_helper:  # A key in its own variable would have to be approved.
            settings["apiKeyHelper"] = f"printenv {interface.KEY_VARIABLE}"
        server: dict[str, Any] = self.mcp_server | {"alwaysLoad": True}
        if not self.headless:
            server["env"]["MOSAIC_TOOLS_LISTED"] = self._tools_listed()
        servers = json.dumps({"mcpServers": {"mosaic": server}}, indent=2)
        tools = list(dict.fromkeys(t for name in self.settings.tools for t in _TOOLS[name]))
        tools += _COMMON_TOOLS
        thinking = self.settings.thinking
        settings_file = self.run_files.add("claude-settings.json", json.dumps(settings, indent=2))
        command = [
            self.name,
            # The prompt comes first, because several flags take all the words that follow them.
            *(_HEADLESS if self.headless else [interface.FIRST_PROMPT]),
            # Without it, a long reply would be silence.
            *([_PARTIAL] if self.headless and not self.hosted else []),
            *("--project-config-root", str(self.scratch)),
            *("--settings", settings_file),
            *("--mcp-config", self.run_files.add("claude-mcp.json", servers)),
            *(str(self.scratch / SERVERS_FILE), "--strict-mcp-config"),
            *("--append-system-prompt-file", self.run_files.add("prompt.md", self.plan.prompt)),
            *("--tools", ",".join(tools)),
            # Nobody is there to answer a prompt. Unconfined, the prompt is the only protection.
            *("--allowedTools", ",".join(["mcp__mosaic", *(tools if self.confined else ())])),
            *flag("--permission-mode", "manual" if self.confined else None),
            *flag("--model", self.model),
            *flag("--effort", "low" if thinking in ("off", "minimal") else thinking),
            *self.settings.harness_args,
        ]
        return self.with_harness_start(command)

    def login(self) -> list[str]:
        return [self.name, "auth", "login"]

    def resuming(self, conversation: str) -> list[str]:
        return ["--resume", conversation]

    def for_host(self, given: Sequence[str]) -> list[str]:
        kept = [word for word in given if word in _HOSTS_FLAGS]
        for word, following in pairwise([*given, ""]):
            name, joined, value = word.partition("=")
            if name in _HOSTS_OPTIONS:
                kept.append(f"{name}={value if joined else following}")
        return kept

    def adjust(self, env: dict[str, str]) -> None:
        env.setdefault("CLAUDE_CODE_MAX_RETRIES", str(interface.OWN_RETRIES))
        env.setdefault("CLAUDE_CODE_SUBAGENT_MODEL_FORCE", "1")  # They use the role's model.
        if self.confined:
            env.setdefault("DISABLE_AUTOUPDATER", "1")  # Its installation is read-only.
        env.setdefault("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        env.setdefault("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1")
        if cloud := self._cloud:
            cloud.direct(env, self.base_url, env.get(interface.KEY_VARIABLE))
        elif self.base_url:
            env["ANTHROPIC_BASE_URL"] = self.base_url
        if self._uses_key_helper:
            env.pop("ANTHROPIC_API_KEY", None)

    def prepare_home(self) -> None:
        """Adds the answers that are missing. A file that it cannot understand stays as it is."""
        text = None if self.headless else interface.read_in_home(self.home, ".claude.json")
        if text is None:
            return
        with suppress(ValueError, AttributeError, RecursionError):
            state = json.loads(text or "{}")
            state.setdefault("hasCompletedOnboarding", True)
            project = state.setdefault("projects", {}).setdefault(str(self.cwd), {})
            if project.setdefault("hasTrustDialogAccepted", True):
                project.setdefault("hasClaudeMdExternalIncludesApproved", True)
            if state != json.loads(text or "{}"):
                # At the top of the home, which is the one folder that no run can swap.
                files.replace(self.home / ".claude.json", json.dumps(state, indent=2).encode())

    @property
    def _uses_key_helper(self) -> bool:
        """Not for a key whose variable Claude Code reads by itself, as CLAUDE_CODE_OAUTH_TOKEN."""
        if not self.key or self._cloud:
            return False
        own = ("ANTHROPIC_AUTH", "ANTHROPIC_FOUNDRY", "CLAUDE_CODE", "AWS")
        return not (self.key.env or "").startswith(own)

    @property
    def _cloud(self) -> cloud_providers.Cloud | None:
        """The cloud provider that the run's environment will switch on."""
        passed = self.settings.sandbox_env if self.confined else os.environ
        return cloud_providers.switched_on({name: os.environ.get(name, "") for name in passed})

    def _tools_listed(self) -> str:
        """A file that the MCP server fills once it has listed its tools."""
        return (
            "/tmp/.mosaic-tools-listed" if self.confined else self.run_files.add("tools-listed", "")
        )

    def _hooks(self) -> hooks.Hooks:
        found = hooks.common(self)
        relay = hooks.relay(self)
        found["PreToolUse"][0]["hooks"][0]["onFailure"] = "block"
        found["PostToolUseFailure"] = [hooks.always(relay)]
        if self.headless:
            return found
        rewake = {"asyncRewake": True}
        waiter = hooks.waiter(self) | rewake
        # It does not wait for an MCP server by itself, but it does wait for this hook.
        listed = shlex.quote(self._tools_listed())
        await_tools = f"until [ -s {listed} ]; do sleep 0.1; done; sleep 0.3"
        found["SessionStart"] += [hooks.when("startup|resume", hooks.shell(await_tools))]
        found["SessionStart"] += [hooks.when("clear|resume", waiter)]
        found["UserPromptSubmit"][0]["hooks"].append(hooks.watcher(self) | rewake)
        found["Stop"][0]["hooks"].append(waiter)
        found["StopFailure"] = [hooks.always(waiter)]
        found["Notification"] = [
            hooks.when("permission_prompt|elicitation_dialog", relay),
            hooks.when("idle_prompt", waiter),
        ]
        return found


def watch() -> int:
    """Esc ends a turn with no hook. So this waits until Claude Code's own file says `idle`."""
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "sessions")
    session = json.load(sys.stdin)["session_id"]
    idle_polls = 0
    with open(os.environ["MOSAIC_SYSTEM_PROMPT"]) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # The watcher of an earlier turn has not seen it idle yet.
            return hook.PASS
        while idle_polls < 2:  # A turn that ends with a hook has its own waiter by then.
            time.sleep(_POLL_SECONDS)
            if not (status := _status(folder, session)):
                return hook.PASS
            idle_polls = idle_polls + 1 if status == "idle" else 0
    text = hook.wait()
    print(text, end="", file=sys.stderr)
    return hook.BLOCK if text else hook.PASS


def _status(folder: Path, session: str) -> str | None:
    for file in folder.glob("*.json"):
        try:
            state = json.loads(file.read_bytes())
        except (OSError, ValueError):
            return "being written"
        if state.get("sessionId") == session:
            return str(state.get("status"))
    return None
