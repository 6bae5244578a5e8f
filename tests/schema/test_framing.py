import pytest

from mosaic_schema.errors import FrameTooLarge
from mosaic_schema.framing import Frames

pytestmark = pytest.mark.parametrize("step", [1, 3, 1000], ids=["bytes", "pieces", "whole"])


def split(frames, data, step):
    for start in range(0, len(data), step):
        frames.feed(data[start : start + step])
        yield from iter(frames.pop, None)


def test_frames_come_out_whole_and_the_rest_waits(step):
    frames = Frames(8)
    found = list(split(frames, "one\0\0été\0rest".encode(), step))
    assert (found, bool(frames)) == ([b"one", b"", "été".encode()], True)
    assert (list(split(frames, b"\0", step)), bool(frames)) == ([b"rest"], False)


def test_the_limit_applies_to_each_frame_alone(step):
    assert list(split(Frames(4), b"abcd\0" * 10, step)) == [b"abcd"] * 10


@pytest.mark.parametrize("end", [b"", b"\0"])
def test_a_byte_too_many_is_refused_after_the_frames_before_it(step, end):
    found = split(Frames(4), b"ok\0abcde" + end, step)
    assert next(found) == b"ok"
    with pytest.raises(FrameTooLarge):
        next(found)
