"""However a reply is cut into chunks, it gives the same count, which the daemon accepts."""

import atheris
import msgspec

from mosaic_schema.egress import Use
from tests.faults.fuzz.engine import fuzz
from tests.support.replies import REPLIES

with atheris.instrument_imports(include=["mosaic_broker.launcher.proxy.usage"]):
    from mosaic_broker.launcher.proxy.usage import Reader

LIMIT = 1000


def read(reply, size):
    reader = Reader(LIMIT)
    for at in range(0, len(reply), size):
        reader.feed(reply[at : at + size])
        assert max(len(reader._line), len(reader._event)) <= LIMIT
    return reader.use("id", 0, 100, whole=True)


def target(data):
    size, reply = max(data[0] if data else 0, 1), data[1:]
    use = read(reply, size)
    assert use == read(reply, len(reply) + 1)
    assert use == msgspec.json.decode(msgspec.json.encode(use), type=Use)
    assert use.tokens > 0


fuzz(target, [b"\x07" + reply for reply in REPLIES], ["data:", "\r\n", '"usage":', "null", "1e400"])
