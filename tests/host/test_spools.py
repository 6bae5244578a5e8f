"""What the daemon finds of a run that ended before it had reported."""

from mosaic_broker.host.spools import Spool
from mosaic_schema.egress import Use


def test_the_last_whole_count_of_a_request_stands_wherever_its_file_is_cut(tmp_path):
    spool = Spool(tmp_path / "run")
    spool.put(estimate := Use("request", 1.0, "cut", input_tokens=100))
    first = (file := spool.folder / "request").stat().st_size
    spool.put(measured := Use("request", 1.0, "measured", input_tokens=7, model="a\r\nb"))
    whole = file.read_bytes()

    for size in range(len(whole) + 1):
        file.write_bytes(whole[:size])
        standing = [measured] if size >= len(whole) - 1 else [estimate] * (size >= first - 1)
        assert spool.read() == standing
