"""One reply of a model in each API's format, and what the meter makes of it."""

import json

from tests.support.servers import events
from tests.support.world import until

#: Of each reply, in and out together.
TOKENS = 1007
#: What that counts against a cap, with the cached ones as a tenth.
CAPPED = 197
ANTHROPIC = {"input_tokens": 60, "cache_creation_input_tokens": 40, "cache_read_input_tokens": 900}
RESPONSES = {
    "input_tokens": 1000,
    "input_tokens_details": {"cached_tokens": 900},
    "output_tokens": 7,
}
CHAT = {
    "prompt_tokens": 1000,
    "prompt_tokens_details": {"cached_tokens": 900},
    "completion_tokens": 7,
}
TEXT = 'a "usage": {"input_tokens": 1} '.ljust(40)
STREAMS = {
    "messages": [
        {
            "type": "message_start",
            "message": {"model": "m", "usage": ANTHROPIC | {"output_tokens": 1}},
        },
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": TEXT}},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 7}},
    ],
    "responses": [
        {"type": "response.created", "response": {"model": "m", "usage": None}},
        {"type": "response.output_text.delta", "delta": TEXT},
        {"type": "response.completed", "response": {"usage": RESPONSES}},
    ],
    "chat": [
        {"model": "m", "choices": [], "usage": None},
        {"choices": [{"delta": {"content": TEXT}}]},
        {"choices": [], "usage": CHAT},
    ],
}
WHOLE = [ANTHROPIC | {"output_tokens": 7}, RESPONSES, CHAT]
REPLIES = [b"".join(events(*parts)) + b"data: [DONE]\n\n" for parts in STREAMS.values()]
REPLIES += [json.dumps({"model": "m", "usage": usage}, indent=1).encode() for usage in WHOLE]


def used(world, tokens):
    return until(lambda: (found := world.desk.usage()).total.tokens >= tokens and found)
