"""Reading tokens out of the three formats, whole and byte by byte."""

import json

import pytest

from mosaic_broker.launcher.proxy.routes import Scrubber
from mosaic_broker.launcher.proxy.usage import Reader
from tests.support import bedrock
from tests.support.servers import events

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


def read(reply, size=10**9, whole=True):
    reader = Reader()
    for at in range(0, len(reply), size):
        reader.feed(reply[at : at + size])
    use = reader.use("id", 0, 2000, whole=whole)
    return use.source, use.model, use.input_tokens, use.cached_tokens, use.output_tokens


@pytest.mark.parametrize("reply", REPLIES, ids=range(6))
def test_each_format_gives_the_same_figures(reply):
    for spelled in (reply, reply.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + reply.rstrip()):
        assert read(spelled) == read(spelled, 1) == ("measured", "m", 100, 900, 7)


def test_bedrocks_frames_give_the_same_figures():
    reply = b"".join(bedrock.frame(json.dumps(event)) for event in STREAMS["messages"])
    assert read(reply) == read(reply, 1) == ("measured", "m", 100, 900, 7)
    assert read(reply[:-9], whole=False)[:4] == ("cut", "m", 100, 900)
    assert read(b"\0" * 40 + reply, 7)[0] == "unread"


@pytest.mark.parametrize("form", STREAMS)
def test_a_stream_that_is_cut_still_counts(form):
    known = (100, 900) if form == "messages" else (500, 0)
    assert read(b"".join(events(*STREAMS[form]))[:-20], whole=False) == ("cut", "m", *known, 10)


@pytest.mark.parametrize(
    "reply",
    [
        b"Hello",
        b'{"usage": {"input_tokens": -5}}',
        b'{"usage": {"prompt_tokens": 0}}',
        b"{" * 10**7,
    ],
    ids=range(4),
)
def test_an_unreadable_reply_is_estimated_and_marked(reply):
    source, _, fresh, _, output = read(reply)
    assert (source, fresh, output > 0) == ("unread", 500, True)


def test_a_key_is_taken_out_wherever_the_stream_is_cut_and_nothing_else_is_delayed():
    text = b"sk-sk-abc, then sk-abc\n\n"
    for cut in range(len(text)):
        scrubber = Scrubber(b"sk-abc")
        assert (
            scrubber.feed(text[:cut]) + scrubber.feed(text[cut:]) == b"sk-******, then ******\n\n"
        )
