"""Pi. An extension wires it to the bus, and headless it speaks its RPC mode."""

import json
from collections.abc import Iterator
from pathlib import Path

import mosaic_client
from mosaic_broker.config.variables import Settings
from mosaic_broker.launching.harnesses import interface as say
from mosaic_broker.launching.harnesses.interface import Event, Harness, Message, Protocol, flag
from mosaic_schema.runs import Reference

_EXTENSION = Path(mosaic_client.__path__[0], "pi_extension.mjs")
_USUAL_URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
_DIALOGS = ("select", "confirm", "input", "editor")
#: For a `model.baseUrl` with no provider or no model named.
_PROVIDER, _MODEL = "mosaic", "default"
# A provider that Pi knows keeps its API and its models. Any other speaks OpenAI's completions.
_PROVIDER_EXTENSION = """\
import {{ getProviders }} from "@earendil-works/pi-ai/compat";

const [name, settings, unknown] = {};
const known = getProviders().includes(name) || !settings.baseUrl;
export default (pi) => pi.registerProvider(name, known ? settings : {{ ...settings, ...unknown }});
"""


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
                yield from (say.Named(id), say.Ready())
            case {"command": "get_state"}:
                yield say.Refused(str(message.get("error")))
            case {"command": "prompt", "success": False}:
                yield say.Ended(str(message.get("error")))
            case {"command": "prompt", "data": {"disposition": "handled"}}:
                yield say.Ended()
            case {"type": "extension_ui_request", "id": id, "method": method} if method in _DIALOGS:
                agreed = method == "confirm" and self.harness.confined
                answer = {"confirmed": True} if agreed else {"cancelled": True}
                self.send({"type": "extension_ui_response", "id": id} | answer)
            case {"type": "message_end", "message": {"role": "assistant"} as reply}:
                yield from self._reply(reply)
            case {"type": "tool_execution_start", "toolName": str(tool)}:
                yield say.Called(tool, message.get("args"))
            case {"type": "tool_execution_end", "result": output}:
                yield say.Returned(output)
            case {"type": "auto_retry_start"}:
                yield say.Retrying(str(message.get("errorMessage")))
            case {"type": "agent_settled"}:
                yield say.Ended(self._error)
                self._error = None

    def _reply(self, reply: Message) -> Iterator[Event]:
        failed = reply.get("stopReason") == "error"
        self._error = str(reply.get("errorMessage")) if failed else None
        yield from (say.Said(part["text"]) for part in reply["content"] if part["type"] == "text")
        usage = reply["usage"]
        fresh, cost = usage["input"] + usage["cacheWrite"], usage["cost"]["total"] or None
        yield say.Used(fresh, usage["cacheRead"], usage["output"], cost)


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
        provider, model = self._choice()
        named_in_model = (self.model or "").startswith(f"{provider}/")
        return [
            self.name,
            *(("--mode", "rpc") if self.headless else ()),
            *("--extension", str(_EXTENSION)),
            *flag("--extension", self._provider_extension()),
            *("--append-system-prompt", self.wiring.add("prompt.md", self.plan.prompt)),
            *("--tools", ",".join([*tools, "mcp__mosaic__*"])),
            *(["--approve"] if self.confined else []),  # Or it asks whether to trust the project.
            *flag("--provider", None if named_in_model else provider),
            *flag("--model", self.model or model),
            *flag("--thinking", self.settings.thinking),
            *self.settings.harness_args,
        ]

    def login(self) -> list[str]:
        provider = self._choice()[0]
        return [self.name, "auth", "login", provider] if provider else [self.name]

    def resuming(self, conversation: str) -> list[str]:
        return ["--session", conversation]

    def adjust(self, env: dict[str, str]) -> None:
        env.setdefault("PI_OFFLINE", "1")  # It would look for updates, and download tools.
        if self.headless:
            env["MOSAIC_HEADLESS"] = "1"

    def _choice(self) -> tuple[str | None, str | None]:
        """The provider and its model."""
        default = self.model and not self.settings.model
        if default and (provider := self.settings.execution_provider):
            return provider, self.model
        provider, slash, model = (self.model or "").partition("/")
        if slash:
            return provider, model
        return (_PROVIDER, self.model or _MODEL) if self.base_url else (None, self.model)

    def _provider_extension(self) -> str | None:
        provider, model = self._choice()
        settings = {"baseUrl": self.base_url} if self.base_url else {}
        settings |= {"apiKey": f"${say.KEY_VARIABLE}"} if self.key else {}
        if not (provider and settings):
            return None
        free = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
        sizes = {"contextWindow": 128_000, "maxTokens": 16_384}
        entry = {"id": model, "name": model, "reasoning": False, "input": ["text"], "cost": free}
        unknown = {"api": "openai-completions", "models": [{**entry, **sizes}]}
        code = _PROVIDER_EXTENSION.format(json.dumps([provider, settings, unknown]))
        return self.wiring.add("pi-provider.mjs", code)
