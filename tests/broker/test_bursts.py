"""The loop that stays awake for a sender who comes straight back."""

import socket
from contextlib import closing

import pytest
import trio
import trio.testing

from mosaic_broker.daemon import arrivals
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Job, Writer


class Sender:
    """Is back before the loop has looked again, which no other process can be relied on to be."""

    def __init__(self, count):
        self.ours, self.theirs = socket.socketpair()
        self.left = count
        self.ours.send(b"x")

    def hear(self, events):
        self.theirs.recv(1)
        return Job(lambda tx: tx.append("meta", key="burst", value="x"))

    def answer(self, job):
        job.outcome()
        self.left -= 1
        if self.left:
            self.ours.send(b"x")


@pytest.fixture
def beside_a_burst(tmp_path, monkeypatch):
    """Runs a task while a sender makes 200 sends."""
    monkeypatch.setattr(arrivals, "BURST_SECONDS", 0.05)  # However busy this machine is.

    async def main(task, ledger):
        loop, sender = arrivals.Arrivals(), Sender(200)
        with sender.ours, sender.theirs, loop.listening(sender.theirs, sender), trio.fail_after(60):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(loop.run, Writer(ledger, pytest.fail))
                found = await task(sender)
                nursery.cancel_scope.cancel()
        return found

    with closing(Ledger.open(tmp_path / "bus" / "bus.sqlite")) as ledger:
        yield lambda task: trio.run(main, task, ledger)


def test_other_tasks_get_their_turns_during_a_burst(beside_a_burst):
    async def look_on(sender):
        seen = set()
        while sender.left:
            seen.add(sender.left)
            await trio.lowlevel.checkpoint()
        return seen

    assert len(beside_a_burst(look_on)) >= 90


def test_the_loop_goes_to_sleep_when_the_burst_is_over(beside_a_burst):
    async def left_when_all_sleep(sender):
        await trio.testing.wait_all_tasks_blocked()
        return sender.left

    assert beside_a_burst(left_when_all_sleep) == 0
