"""The real daemon on a disk that fails, loses its power, or fills up."""

import itertools
import shutil
import signal

import pytest

from mosaic_schema import errors
from tests.faults import trials
from tests.faults.faulty_daemon import FaultyDaemon
from tests.faults.load import report

pytestmark = trials.MARKS

STORES = ("bus.sqlite", "events.db")
INDEXES = ("pending.sqlite", "search.sqlite")


def faults(modes, files):
    """Every mode on every file. A quick run gives each file one mode, and the seed says which."""
    turns = itertools.islice(itertools.cycle(modes), trials.SEED % len(modes), None)
    pairs = itertools.product(modes, files) if trials.SOAK else zip(turns, files, strict=False)
    return pytest.mark.parametrize(("mode", "file"), list(pairs))


class Rig:
    """One installation, whose daemon gets a new faulty disk at each start."""

    def __init__(self, world, daemon):
        self.world, self.daemon, self.dice = world, daemon, trials.dice()
        self.notes = world.root / "disk"
        self.names = (f"n{number}" for number in itertools.count())
        self.sent, self.reported = {}, {}

    def launch(self):
        assert self.daemon.start()
        self.coder = self.world.launch("coder")
        self.coder.patience = 0  # Or a retry would hide the first answer.
        assert self.daemon.stop() == 0

    def disk(self, mode, at, file, operations=("write", "sync")):
        shutil.rmtree(self.notes, ignore_errors=True)
        self.notes.mkdir()
        print(mode, "at", operations, at, "of", file)
        where = {"at": at, "file": file, "operations": operations}
        return {"notes": str(self.notes), "mode": mode, "seed": self.dice.random(), **where}

    def disks(self, mode, file, stride):
        """Faults at rising N, until one is never reached. A quick run takes seeded strides."""
        for operation, longest in (("write", stride), ("sync", 4)):
            at, faults = 0, 0
            while True:
                at += 1 if trials.SOAK or not at else self.dice.randint(longest // 2, longest)
                yield self.disk(mode, at, file, [operation])
                if not self.struck:
                    break
                faults += 1
            assert faults, f"no {operation} of {file} was ever reached"

    @property
    def struck(self):
        return (self.notes / "struck").exists()

    def work(self):
        """Writes to both stores by turns. The refusal that ends it early, if one does."""
        try:
            for name in itertools.islice(self.names, 2):
                self.sent[name] = self.coder.send("all", name, key=name).ids
                self.reported[name] = report(self.coder, name).event_id
        except errors.Refusal as refusal:
            return refusal
        return None

    def check(self):
        """Starts a daemon on a sound disk, and holds it to every receipt so far."""
        world = self.world
        assert self.daemon.start(), world.log.read_text()[-2000:]
        copies = {}
        for body, id in world.sql("SELECT body, id FROM messages WHERE broadcast ORDER BY seq"):
            copies.setdefault(body, []).append(id)
        query = "SELECT subject, event_id FROM regulatory_events"
        reports = dict(world.sql(query, file=world.reports_file))
        assert {name: copies.get(name) for name in self.sent} == self.sent, "a receipt was broken"
        assert self.reported.items() <= reports.items(), "a receipt was broken"
        assert all(len(ids) == 3 for ids in copies.values()), "half of a broadcast was stored"
        unread = {role.role: role.unread for role in world.desk.status().roles}
        assert unread["reviewer"] == len(copies), "the index disagrees with the log"
        assert self.daemon.stop() == 0

    def verify(self):
        verified = self.world.busctl("verify", "--json")
        assert verified.returncode == 0, verified


@pytest.fixture
def rig(stopped):
    return Rig(stopped, FaultyDaemon(stopped))


@pytest.mark.parametrize("file", STORES)
def test_a_failed_write_or_sync_gets_no_receipt_and_stops_the_daemon(rig, file):
    rig.launch()
    refused = 0
    for disk in rig.disks("fail", file, stride=10):
        started = rig.daemon.start(disk)
        refusal = rig.work() if started else None
        if not started:  # A start records the configuration, and that commit may be the one.
            assert (rig.struck, rig.daemon.wait()) == (True, 1)
        elif rig.struck:
            assert isinstance(refusal, errors.OutcomeUnknown)
            assert "The disk failed" in refusal.message  # The daemon's word, not a lost connection.
            assert rig.daemon.wait() == 1
            assert f"{file} failed" in rig.world.log.read_text().splitlines()[-1]
            refused += 1
        else:  # A fault may yet strike the last checkpoint, and then the log stays.
            assert refusal is None
            assert rig.daemon.stop() == 0
        rig.check()
    assert refused >= 2
    rig.verify()


def cut_power(rig, mode, file, **options):
    rig.launch()
    assert rig.daemon.start(rig.disk(mode, 0, file), **options)
    assert rig.work() is None
    assert rig.daemon.stop(signal.SIGPWR) == -signal.SIGKILL
    rig.check()
    for disk in rig.disks(mode, file, stride=12):
        refusal = rig.work() if rig.daemon.start(disk, **options) else "it died while starting"
        assert refusal is None or rig.struck
        status = rig.daemon.stop()
        assert status == (-signal.SIGKILL if rig.struck else 0)
        rig.check()
    rig.verify()


@faults(("tear", "cut"), STORES)
def test_a_power_cut_takes_nothing_that_has_a_receipt(rig, mode, file):
    cut_power(rig, mode, file)


def test_the_power_cut_catches_a_daemon_that_does_not_sync(rig):
    with pytest.raises(AssertionError, match="a receipt was broken"):
        cut_power(rig, "cut", "bus.sqlite", careless=True)


def test_a_commit_that_a_kill_left_unsynced_is_synced_before_a_retry_gets_its_receipt(rig):
    rig.launch()
    # The syncs are of the new log's header, of the start's own commit, and of the send's.
    assert rig.daemon.start(rig.disk("kill", 3, "bus.sqlite-wal", ["sync"]))
    with pytest.raises(errors.OutcomeUnknown):
        rig.coder.send("all", "once", key="once")
    rig.daemon.wait()

    assert rig.daemon.start({"notes": str(rig.notes), "mode": "cut", "at": 0})
    assert rig.world.desk.inbox("pm").messages, "the kill came before the commit was written"
    rig.sent["once"] = rig.coder.send("all", "once", key="once").ids
    rig.daemon.stop(signal.SIGPWR)
    rig.check()


@faults(("tear", "fail", "cut"), STORES + INDEXES)
def test_a_first_start_that_the_disk_interrupts_is_finished_by_the_next(rig, mode, file):
    for disk in rig.disks(mode, file, stride=150):
        shutil.rmtree(rig.world.places.data, ignore_errors=True)
        if rig.daemon.start(disk):
            rig.daemon.stop()
        else:
            assert rig.struck
            assert rig.daemon.wait() == (1 if mode == "fail" else -signal.SIGKILL)
        rig.check()
        rig.verify()


def test_a_full_disk_refuses_writes_serves_reads_and_recovers():
    assert trials.with_own_mounts("tests.faults.full_disk", "refused_writes") == 0


def test_a_configuration_that_cannot_be_recorded_does_not_come_into_force():  # Field case 78.
    assert trials.with_own_mounts("tests.faults.full_disk", "unrecorded_start") == 0
