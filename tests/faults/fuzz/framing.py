"""However a stream is cut into chunks, it gives the same frames from a bounded buffer."""

from itertools import cycle

import atheris

from tests.faults.fuzz.engine import fuzz

with atheris.instrument_imports(include=["mosaic_schema"]):
    from mosaic_schema.errors import FrameTooLarge
    from mosaic_schema.framing import Frames


def expected(stream, limit):
    *whole, rest = stream.split(b"\0")
    for frame in whole:
        if len(frame) > limit:
            yield FrameTooLarge
            return
        yield frame
    if len(rest) > limit:
        yield FrameTooLarge


def received(stream, limit, sizes):
    frames, fed, taken = Frames(limit), 0, 0
    while fed < len(stream):
        chunk = stream[fed : fed + next(sizes)]
        frames.feed(chunk)
        fed += len(chunk)
        try:
            while (frame := frames.pop()) is not None:
                taken += len(frame) + 1
                yield frame
        except FrameTooLarge:
            yield FrameTooLarge
            return
        assert len(frames._buffer) == fed - taken <= limit
        assert bool(frames) == (fed > taken)


def target(data):
    limit, *sizes = data[:5].ljust(5, b"\0")
    stream = data[5:]
    assert list(received(stream, limit, cycle([*sizes, 1]))) == list(expected(stream, limit))


fuzz(target, [b"\x04\x01\x02\x03\x09abcd\0\0ab\0abcde\0", b"\x10\xff\0\0\0{}\0{"], ["\0"])
