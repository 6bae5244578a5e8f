"""The loop that listens to every connection, at moments that a whole daemon cannot be held in."""

import select
import socket
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from mosaic_broker.server import poller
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
def ledger(tmp_path):
    with closing(Ledger.open(tmp_path / "bus" / "bus.sqlite")) as opened:
        yield opened


@pytest.fixture
def beside_a_burst(ledger, monkeypatch):
    """Runs a task while a sender makes 200 sends."""
    monkeypatch.setattr(poller, "BURST_SECONDS", 0.05)  # However busy this machine is.

    async def main(task):
        loop, sender = poller.Poller(), Sender(200)
        with sender.ours, sender.theirs, loop.listening(sender.theirs, sender), trio.fail_after(60):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(loop.run, Writer(ledger, pytest.fail))
                found = await task(sender)
                nursery.cancel_scope.cancel()
        return found

    return lambda task: trio.run(main, task)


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


def test_looking_for_more_calls_does_not_swallow_a_hang_up(ledger):
    loop, heard = poller.Poller(), []
    ours, theirs = socket.socketpair()

    async def main():
        with trio.move_on_after(5) as scope:
            waiter = SimpleNamespace(hear=lambda events: heard.append(events) or scope.cancel())
            with theirs, loop.listening(theirs, waiter):
                loop.mute(theirs, True)
                ours.close()
                assert loop.more_coming()
                await loop.run(Writer(ledger, pytest.fail))

    trio.run(main)
    assert heard == [select.EPOLLHUP]


def test_a_send_that_arrives_while_others_are_read_shares_their_commit(ledger):
    loop, senders, commits = poller.Poller(), [Sender(1) for _ in range(3)], []
    first, _, late = senders
    late.theirs.recv(1)
    first.hear = lambda events: late.ours.send(b"x") and Sender.hear(first, events)
    ledger.db.set_commit_hook(lambda: commits.append(1) or False)

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(loop.run, Writer(ledger, pytest.fail))
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()

    with ExitStack() as stack:
        for sender in senders:
            for each in (sender.ours, sender.theirs, loop.listening(sender.theirs, sender)):
                stack.enter_context(each)
        trio.run(main)
    assert ([sender.left for sender in senders], commits) == ([0, 0, 0], [1])
