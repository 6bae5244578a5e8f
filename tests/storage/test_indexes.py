"""A derived file that is damaged is named, and rebuilt."""

from contextlib import closing

import apsw
import pytest

from tests.support.world import until


@pytest.mark.parametrize("name", ["pending.sqlite", "search.sqlite"])
@pytest.mark.parametrize("page", [0, 2, -1])
def test_a_zeroed_page_loses_nothing(world, coder, name, page):
    ids = [coder.send("pm", f"apples {number} " * 20).id for number in range(300)]
    assert world.desk.search("apples").hits
    world.restart()
    world.stop_daemon()
    file = world.bus_file.with_name(name)
    with closing(apsw.Connection(str(file))) as db:
        db.pragma("wal_checkpoint", "truncate")
    pages = [file.read_bytes()[at : at + 4096] for at in range(0, file.stat().st_size, 4096)]
    pages[page] = bytes(4096)
    file.write_bytes(b"".join(pages))

    assert world.busctl("verify", "--json").json["bus"]["damagedIndexes"] == [name]
    world.start_daemon()
    assert [message.id for message in world.desk.waiting_mail("pm")] == ids
    assert len(coder.search_mail("apples", 500).hits) == 300
    until(lambda: f"rebuilding {name}" in world.log.read_text())
