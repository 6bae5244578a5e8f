"""Pi. An extension wires it to the bus, and headless it speaks its RPC mode."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import mosaic_client
from mosaic_broker.config.variables import Settings
from mosaic_broker.launcher.harnesses import interface
from mosaic_broker.launcher.harnesses.interface import Event, Harness, Message, Protocol, flag
from mosaic_schema.runs import Reference

_EXTENSIONS = Path(mosaic_client.__path__[0])
_USUAL_URLS = {
    "anthropic": interface.ANTHROPIC_API,
    "openai": interface.OPENAI_API,
    "openrouter": "https://openrouter.ai/api/v1",
}
_DIALOGS = ("select", "confirm", "input", "editor")
#: For a `model.baseUrl` with no provider or no model named.
_PROVIDER, _MODEL = "mosaic", "default"
_MCP_TOOLS = ("mcp__*", "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource")


class Rpc(Protocol):
    _error: str | None = None

    def start(self, conversation: str | None) -> None:
        self.send({"type": "get_state"})

    def turn(self, text: str) -> None:
        self.send({"type": "prompt", "message": text, "streamingBehavior": "followUp"})

    def interrupt(self) -> None:
        self.send({"type": "abort"})

    def receive(self, message: Message) -> Iterator[Event]:
        match message:
            case {"command": "get_state", "data": {"sessionId": str(id)}}:
                yield from (interface.Named(id), interface.Ready())
            case {"command": "get_state"}:
                yield interface.Refused(str(message.get("error")))
            case {"command": "prompt", "success": False}:
                yield interface.Ended(str(message.get("error")))
            case {"command": "prompt", "data": {"disposition": "handled"}}:
                yield interface.Ended()
            case {"type": "extension_ui_request", "id": id, "method": method} if method in _DIALOGS:
                agreed = method == "confirm" and self.harness.confined
                answer = {"confirmed": True} if agreed else {"cancelled": True}
                self.send({"type": "extension_ui_response", "id": id} | answer)
            case {"type": "message_end", "message": {"role": "assistant"} as reply}:
                yield from self._reply(reply)
            case {"type": "agent_start"}:
                yield interface.Began()
            case {"type": "message_update"}:
                yield interface.Thinking()
            case {"type": "tool_execution_start", "toolName": str(tool)}:
                yield interface.Called(tool, message.get("args"))
            case {"type": "tool_execution_end", "result": output}:
                yield interface.Returned(output)
            case {"type": "auto_retry_start"}:
                yield interface.Retrying(str(message.get("errorMessage")))
            case {"type": "compaction_end", "errorMessage": str(error)}:
                yield interface.NotCompacted(error)
            case {"type": "compaction_end", "result": {"usage": dict(usage)}}:
                yield _used(usage)
            case {"type": "agent_settled"}:
                yield interface.Ended(self._error)
                self._error = None

    def _reply(self, reply: Message) -> Iterator[Event]:
        failed = reply.get("stopReason") == "error"
        self._error = str(reply.get("errorMessage")) if failed else None
        yield from (
            interface.Said(part["text"]) for part in reply["content"] if part["type"] == "text"
        )
        yield _used(reply["usage"])


def _used(usage: Message) -> interface.Used:
    fresh = usage["input"] + usage["cacheWrite"]
    return interface.Used(
        fresh, usage["cacheRead"], usage["output"], usage["cost"]["total"] or None
    )


class Pi(Harness):
    name = "pi"
    tested_version = "1.10.0"
    protocol = Rpc
    login_hosts = (
        *("api.anthropic.com", "console.anthropic.com", "platform.claude.com"),
        *("chatgpt.com", "auth.openai.com"),
    )
    chatter = ("pi.dev", "*.pi.dev")

    @classmethod
    def usual_url(cls, settings: Settings, key: Reference) -> str | None:
        model = settings.model or f"{settings.execution_provider or settings.execution_model}/"
        return _USUAL_URLS.get(model.partition("/")[0]) if "/" in model else None

    def command(self) -> list[str]:
        tools = [tool for tool in self.settings.tools if tool != "web"]
        provider, model = self._provider_and_model()
        named_in_model = (self.model or "").startswith(f"{provider}/")
        extensions = ["pi_extension.mjs"]
        if self._provider_settings():
            extensions.append("pi_provider.mjs")
        if self.confined:
            extensions.append("pi_repository.mjs")
        return [
            self.name,
            *(("--mode", "rpc") if self.headless else ()),
            *(word for name in extensions for word in ("--extension", str(_EXTENSIONS / name))),
            *("--append-system-prompt", self.run_files.add("prompt.md", self.plan.prompt)),
            *("--tools", ",".join([*tools, *_MCP_TOOLS])),
            *(["--no-approve"] if self.confined else []),
            *flag("--provider", None if named_in_model else provider),
            *flag("--model", self.model or model),
            *flag("--thinking", self.settings.thinking),
            *self.settings.harness_args,
        ]

    def login(self) -> list[str]:
        provider = self._provider_and_model()[0]
        return [self.name, "auth", "login", provider] if provider else [self.name]

    def resuming(self, conversation: str) -> list[str]:
        return ["--session", conversation]

    def adjust(self, env: dict[str, str]) -> None:
        env.setdefault("PI_OFFLINE", "1")  # It would look for updates, and download tools.
        if self.headless:
            env["MOSAIC_HEADLESS"] = "1"
        if provider := self._provider_settings():
            env["MOSAIC_PI_PROVIDER"] = json.dumps(provider)
        if self.confined:  # It reads that one setting even in a project that it does not trust.
            env.setdefault("PI_CODING_AGENT_SESSION_DIR", self._session_folder())

    def _provider_and_model(self) -> tuple[str | None, str | None]:
        default = self.model and not self.settings.model
        if default and (provider := self.settings.execution_provider):
            return provider, self.model
        provider, slash, model = (self.model or "").partition("/")
        if slash:
            return provider, model
        return (_PROVIDER, self.model or _MODEL) if self.base_url else (None, self.model)

    def _provider_settings(self) -> dict[str, str | None]:
        """What `pi_provider.mjs` is told. Empty where Pi's own settings serve."""
        provider, model = self._provider_and_model()
        settings: dict[str, str | None] = {}
        if self.base_url:
            usual = _USUAL_URLS.get(provider or "", self.base_url)
            settings = {"baseUrl": self.base_url, "upstream": self.settings.model_base_url or usual}
        if self.key:
            settings["apiKey"] = f"${interface.KEY_VARIABLE}"
        return settings | {"name": provider, "model": model} if provider and settings else {}

    def _session_folder(self) -> str:
        """The one that Pi would use, but for a `sessionDir` in the repository."""
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            own = json.loads(interface.read_in_home(self.home, ".pi/agent/settings.json") or "")
            return str(own["sessionDir"])
        name = re.sub(r"[/\\:]", "-", str(self.cwd).removeprefix("/"))
        return str(self.home / ".pi/agent/sessions" / f"--{name}--")
