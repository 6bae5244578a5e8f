"""Mixed work from launched runs, which keeps every receipt that it is given."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from mosaic_broker.host.bus import LocalBus
from mosaic_schema import errors

_PATIENCE = 60


def report(run, subject):
    return run.report_uncertainty(subject, "Guess.", "No rule.", [], "Rework.", "low", [])


def insist(call, *arguments, **fields):
    """Repeats a call that the client will not repeat by itself, until there is an answer."""
    while True:
        with suppress(errors.OutcomeUnknown):
            return call(*arguments, **fields)


class Load:
    """Works from `__enter__` to `__exit__`, which needs a daemon and raises a worker's failure."""

    def __init__(self, world):
        self.world = world
        self.coder, self.pm = world.launch("coder"), world.launch("pm")
        self.rivals = []
        for _ in range(2):
            self.rivals.append(world.launch("reviewer"))
            self.rivals[-1].release()

        self.sent, self.tasks, self.reports = {}, {}, {}
        self.acked, self.approved, self.allowed = set(), [], []
        self.claims = Counter()
        self.launched = world.root / "launched"
        self.launched.mkdir()
        #: The kind of work of each call that was sent and never answered.
        self.cut_off = []

        #: Clear while there is no daemon, so that no client's back-off outlasts the next one.
        self.serving = threading.Event()
        self.serving.set()
        self._calls, self._goal, self._reached = 0, 0, threading.Event()
        self._counting, self._holding = threading.Lock(), threading.Lock()
        self._numbers, self._done = itertools.count(), False
        self._stack = ExitStack()

    def __enter__(self):
        enter, client = self._stack.enter_context, self._client
        spenders = [client("spend", self.coder.client()) for _ in range(2)]
        jobs = [
            *((self._send, client("send", self.coder.client())) for _ in range(2)),
            (self._ack, client("ack", self.pm.client())),
            (self._report, client("report", self.coder.client())),
            (self._create_task, client("task", self.pm.client())),
            (self._spend, spenders, client("resolve", LocalBus(self.world.places))),
            *((self._contend, client("claim", run.client()), run.id) for run in self.rivals),
            (self._launch,),
        ]
        self._pool = enter(ThreadPoolExecutor(len(jobs) + len(spenders)))
        self._workers = [self._pool.submit(self._repeat, *job) for job in jobs]
        return self

    def __exit__(self, *_):
        self._done = True
        self.serving.set()
        with self._stack:
            for worker in self._workers:
                worker.result()

    def await_calls(self, count):
        """Returns as the `count`th call from now goes out."""
        with self._counting:
            self._goal = self._calls + count
            self._reached.clear()
        self.serving.set()
        assert self._reached.wait(_PATIENCE), "the load has stalled"
        for worker in self._workers:
            if worker.done():
                worker.result()

    def _client(self, kind, client):
        connect, receive = client._connection, client._receive

        def connection():
            self.serving.wait()
            return connect()

        def counted(socket):
            with self._counting:
                self._calls += 1
                if self._calls == self._goal:
                    self._reached.set()
            try:
                return receive(socket)
            except OSError:
                self.cut_off.append(kind)
                raise

        client._connection, client._receive, client.patience = connection, counted, _PATIENCE
        return self._stack.enter_context(client)

    def _repeat(self, work, *arguments):
        while not self._done:
            work(f"n{next(self._numbers)}", *arguments)

    def _send(self, name, coder):
        self.sent[name] = coder.send("pm", name).id

    def _ack(self, _, pm):
        if ids := [message.id for message in pm.inbox(wait_seconds=0.1).messages]:
            assert not self.acked.intersection(ids), "acknowledged mail came back"
            pm.ack(ids)
            self.acked.update(ids)

    def _report(self, name, coder):
        with suppress(errors.OutcomeUnknown):
            self.reports[name] = report(coder, name).event_id

    def _create_task(self, name, pm):
        self.tasks[name] = pm.create_task(name, "REQ-1").ref

    def _spend(self, target, spenders, desk):
        try:
            insist(spenders[0].act, "deploy", target)
        except errors.DecisionRequired as pending:
            decision = pending.details["decision"]
        else:
            raise AssertionError("a deploy needed no approval")
        with suppress(errors.DecisionClosed):  # By an attempt whose answer was lost.
            insist(desk.resolve, decision, "approve")
        self.approved.append(decision)

        def spend(coder):
            with suppress(errors.ApprovalSpent):
                self.allowed.append(insist(coder.act, "deploy", target, decision).decision)

        list(self._pool.map(spend, spenders))

    def _contend(self, name, rival, run):
        try:
            rival.claim()
        except errors.RoleHeld:
            return
        assert self._holding.acquire(blocking=False), "two runs were told that they hold the role"
        self.claims[run] += 1
        try:
            rival.open_decisions()  # Only the holder may, so this fails if the claim was lost.
        finally:
            self._holding.release()
        with suppress(errors.NotTheHolder):  # After an attempt whose answer was lost.
            insist(rival.release)

    def _launch(self, name):
        """The command runs only on a receipt, so the file that it makes stands for one."""
        self.serving.wait()
        command = ("touch", str(self.launched / name))
        result = self.world.busctl("launch", "cto", "--unconfined", "--unit", name, "--", *command)
        assert "Traceback" not in result.stdout + result.stderr, result
