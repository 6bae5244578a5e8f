"""The three model APIs, as far as a script needs them: read a request, stream a reply, refuse."""

import itertools
import json

INPUT_TOKENS, OUTPUT_TOKENS = 100, 7
_ids = itertools.count()


def _named(*events):
    return [(event["type"], json.dumps(event)) for event in events]


def _after(items, spoken):
    last = max((n for n, item in enumerate(items) if spoken(item)), default=-1)
    return items[last + 1 :]


class Messages:
    """Anthropic's, for Claude Code."""

    base = "/anthropic"

    def is_chatter(self, request):
        return not request.get("tools")

    def news(self, request):
        return _after(request["messages"], lambda message: message["role"] == "assistant")

    def offers_bus_tools(self, request):
        return "mcp__mosaic__whoami" in [tool["name"] for tool in request["tools"]]

    def shell(self, command):
        return "Bash", {"command": command}

    def write(self, path, text):
        return "Write", {"file_path": path, "content": text}

    def bus(self, tool, arguments):
        return f"mcp__mosaic__{tool}", arguments

    def delegate(self, agent):
        return "Agent", {"subagent_type": agent, "description": "Count", "prompt": "Go ahead."}

    def thinking(self):
        """The events that open a reply and its thinking, and one that can follow them for ever."""
        block = {"type": "thinking", "thinking": "", "signature": ""}
        delta = {"type": "thinking_delta", "thinking": "Let me think about that. " * 20}
        return self.stream(text="")[:1] + _named(
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
        )

    def stream(self, text=None, call=None):
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant"}
        message |= {"model": "scripted", "content": [], "usage": usage}
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        stop = {"stop_reason": "tool_use" if call else "end_turn"}
        return _named(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        )

    def usage_limit(self, resets_at):
        headers = {"status": "rejected", "reset": resets_at, "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in headers.items()}
        return {"type": "rate_limit_error", "message": "Usage limit reached."}, headers


class Responses:
    """OpenAI's, for Codex, whose default model calls every tool from JavaScript."""

    base = "/openai/v1"

    def is_chatter(self, request):
        return "json_schema" in json.dumps(request.get("text"))  # It asks for a thread's title.

    def news(self, request):
        def spoken(item):
            return item.get("role") == "assistant" or item.get("type", "").endswith("_call")

        return _after(request["input"], spoken)

    def offers_bus_tools(self, request):
        return "mcp__mosaic__whoami" in json.dumps(request)

    def shell(self, command):
        return "exec_command", {"cmd": command, "yield_time_ms": 30000}

    def write(self, path, text):
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"

    def bus(self, tool, arguments):
        return f"mcp__mosaic__{tool}", arguments

    def delegate(self, agent):
        task = {"task_name": "count", "message": "Go ahead.", "fork_turns": "none"}
        return "spawn_agent", task | {"agent_type": agent}

    def thinking(self):
        item = {"type": "reasoning", "id": "rs_1", "summary": []}
        delta = {"item_id": "rs_1", "summary_index": 0, "delta": "Let me think about that. "}
        return self.stream(text="")[:1] + _named(
            {"type": "response.output_item.added", "item": item},
            {"type": "response.reasoning_summary_text.delta"} | delta,
        )

    def stream(self, text=None, call=None):
        id = f"id_{next(_ids)}"
        item = {"type": "message", "role": "assistant", "id": f"msg_{id}"}
        item["content"] = [{"type": "output_text", "text": text}]
        if call and call[0] == "spawn_agent":  # The one tool that JavaScript cannot call.
            item = {"type": "function_call", "call_id": id, "namespace": "collaboration"}
            item |= {"name": call[0], "arguments": json.dumps(call[1])}
        elif call:
            script = f"text(await tools.{call[0]}({json.dumps(call[1])}))"
            item = {"type": "custom_tool_call", "call_id": id, "name": "exec", "input": script}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        return _named(
            {"type": "response.created", "response": {"id": id}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": id, "usage": usage}},
        )

    def usage_limit(self, resets_at):
        error = {"type": "usage_limit_reached", "message": "The usage limit has been reached"}
        window = {"used-percent": 100, "window-minutes": 300, "reset-at": resets_at}
        headers = {f"x-codex-primary-{name}": value for name, value in window.items()}
        return error | {"resets_at": resets_at}, headers


class Completions:
    """OpenAI's older one, for Pi."""

    base = "/v1"
    is_chatter, news, bus = Messages.is_chatter, Messages.news, Messages.bus

    def offers_bus_tools(self, request):
        return "mcp__mosaic__whoami" in [tool["function"]["name"] for tool in request["tools"]]

    def shell(self, command):
        return "bash", {"command": command}

    def write(self, path, text):
        return "write", {"path": path, "content": text}

    def thinking(self):
        delta = {"role": "assistant", "reasoning_content": "Let me think about that. "}
        return [(None, json.dumps({"choices": [{"index": 0, "delta": delta}]}))]

    def stream(self, text=None, call=None):
        delta = {"role": "assistant", "content": text}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            wanted = {"index": 0, "id": f"call{next(_ids)}", "type": "function"}
            delta = {"role": "assistant", "tool_calls": [wanted | {"function": function}]}
        end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        chunks = {"choices": [{"index": 0, "delta": delta}]}, {"choices": [end], "usage": usage}
        return [(None, data) for data in (*map(json.dumps, chunks), "[DONE]")]

    def usage_limit(self, resets_at):
        error = {"type": "insufficient_quota", "code": "insufficient_quota"}
        return error | {"message": "You exceeded your current quota."}, {}


DIALECTS = {"claude": Messages, "codex": Responses, "pi": Completions}
