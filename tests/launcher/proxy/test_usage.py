"""Reading tokens out of the three formats, whole and byte by byte."""

import json

import pytest

from mosaic_broker.launcher.proxy.routes import Scrubber
from mosaic_broker.launcher.proxy.usage import Reader
from tests.support import bedrock
from tests.support.replies import REPLIES, RESPONSES, STREAMS
from tests.support.servers import events


def read(reply, size=10**9, whole=True):
    reader = Reader()
    for at in range(0, len(reply), size):
        reader.feed(reply[at : at + size])
    use = reader.use("id", 0, 2000, whole=whole)
    return use.source, use.model, use.input_tokens, use.cached_tokens, use.output_tokens


def use_of(reply):
    reader = Reader()
    reader.feed(json.dumps(reply).encode())
    return reader.use("id", 0, 2000, whole=True)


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


OVERLOADED = {"type": "overloaded_error", "message": "Overloaded"}
ERRORS = [
    ("messages", {"type": "error", "error": OVERLOADED}),
    ("responses", {"type": "error", "code": "server_error", "message": "Try again."}),
    ("responses", {"type": "error", "error": OVERLOADED}),
    ("responses", {"type": "response.failed", "response": {"error": OVERLOADED, "usage": None}}),
    ("chat", {"error": OVERLOADED}),
    ("chat", {"error": "Overloaded", "choices": []}),
    ("chat", {"choices": [{"delta": {"content": ""}, "finish_reason": "error"}]}),
]


@pytest.mark.parametrize(("form", "error"), ERRORS)
@pytest.mark.parametrize("whole", [True, False])
def test_an_error_in_a_stream_counts_only_what_was_reported(form, error, whole):  # Field case 98.
    for alone in (b"".join(events(error)), json.dumps(error).encode()):
        assert read(alone, 1, whole)[2:] == (0, 0, 0)
    said = (100, 900, 1) if form == "messages" else (0, 0, 0)
    assert read(b"".join(events(*STREAMS[form][:2], error)), 1, whole) == ("measured", "m", *said)


def test_an_error_is_also_known_by_its_events_name_or_its_frames_header():
    assert read(b"event: error\ndata: upstream timed out\n\n")[2:] == (0, 0, 0)
    start = bedrock.frame(json.dumps(STREAMS["messages"][0]))
    for kind in ("exception", "error"):
        assert read(start + bedrock.frame("", kind), 1) == ("measured", "m", 100, 900, 1)


def test_a_failed_response_counts_the_figures_that_it_gives():
    failed = {"type": "response.failed", "response": {"usage": RESPONSES}}
    assert read(b"".join(events(failed)))[2:] == (100, 900, 7)


WITHIN = {"cached_tokens": 2000, "cache_write_tokens": 400}
BESIDE = {"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 400}


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 2600, "input_tokens_details": WITHIN},
        {"prompt_tokens": 2600, "prompt_tokens_details": WITHIN},
        {"prompt_tokens": 2600, "prompt_tokens_details": WITHIN} | BESIDE,
        {"input_tokens": 200} | BESIDE,
    ],
)
def test_a_write_to_the_cache_is_read_in_each_format_and_counted_once(usage):  # Field case 98.
    use = use_of({"usage": usage})
    assert (use.input_tokens, use.written_tokens, use.cached_tokens) == (600, 400, 2000)


def test_what_else_changes_the_price_is_read():
    usage = {"input_tokens": 1, "speed": "fast", "server_tool_use": {"web_search_requests": 2}}
    use = use_of({"usage": usage | {"cache_creation": {"ephemeral_1h_input_tokens": 300}}})
    assert (use.written_for_hour_tokens, use.web_searches) == (300, 2)
    assert use.service == {"speed": "fast"}
    completed = {"response": {"service_tier": "priority", "usage": RESPONSES}}
    assert use_of(completed).service == {"service_tier": "priority"}


def test_a_key_is_taken_out_wherever_the_stream_is_cut_and_nothing_else_is_delayed():
    text = b"sk-sk-abc, then sk-abc\n\n"
    for cut in range(len(text)):
        scrubber = Scrubber(b"sk-abc")
        assert (
            scrubber.feed(text[:cut]) + scrubber.feed(text[cut:]) == b"sk-******, then ******\n\n"
        )
