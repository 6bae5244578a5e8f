"""Reading tokens out of the three formats, whole and byte by byte."""

import json

import pytest

from mosaic_broker.launcher.proxy.routes import Scrubber
from mosaic_broker.launcher.proxy.usage import Reader
from tests.support import bedrock
from tests.support.replies import REPLIES, STREAMS
from tests.support.servers import events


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
