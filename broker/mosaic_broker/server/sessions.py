"""One connection's caller: who it is at this call, and the ways a handler runs a rule for it."""

import logging
import socket
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import trio

from mosaic_broker.config.model import Config
from mosaic_broker.server import identity, refusals, workers
from mosaic_broker.server.broker import Broker, LiveRun
from mosaic_broker.server.callers import WEB, Holder, Human, Run, Signature, require_holder
from mosaic_broker.server.identity import Peer
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.activity import State
from mosaic_schema.agent import Agent
from mosaic_schema.errors import (
    NotARun,
    NotPermitted,
    NotTheHolder,
    NotTheOperator,
    Refusal,
    UnknownName,
)
from mosaic_schema.methods import Method
from mosaic_schema.wire import HUMAN

log = logging.getLogger(__name__)

T = TypeVar("T")

_FEW_CONNECTIONS = 4
_NUDGE, _POLLS = Agent.nudge, (Agent.inbox, Agent.outcome)


class Session:
    """Owns the peer's pidfd until `close`."""

    def __init__(self, broker: Broker, connection: socket.socket) -> None:
        self.broker = broker
        self.peer: Peer | None = None
        self.run: LiveRun | None = None
        self.hung_up = False
        #: What the harness called the tool call that is being served, if it said.
        self.call_id: str | None = None
        #: Set by a call that upgrades the connection, and then given that connection.
        self.successor: Callable[[socket.socket], Awaitable[None]] | None = None
        #: Of the call that is being served, if a passkey has signed it.
        self.signature: Signature | None = None
        self._seconds = 0.0
        self._waiting: trio.CancelScope | None = None
        self._origin: dict[str, Any] | None = None
        self._stamped: tuple[Config, Holder] | None = None
        #: For counting connections only. Each call admits the operator afresh.
        self.is_operator = False
        with suppress(OSError, NotTheOperator):  # Then the caller is nobody, and each call says so.
            self.peer = identity.peer_of(connection)
            self.run = identity.run_above(self.peer, broker.runs)
            if not self.run:
                self.admit_operator()
                self.is_operator = True

    def close(self) -> None:
        if self.peer:
            self.peer.process.close()

    @property
    def is_supervisor(self) -> bool:
        return bool(self.peer and self.run and self.peer.process.pid == self.run.record.pid)

    def live_run(self) -> LiveRun:
        peer = self.peer
        # A launcher's connection is older than the run that it supervises.
        run = self.run or (self.broker.runs.get(peer.process.pid) if peer else None)
        if run and peer and peer.process.alive and run.supervisor.alive:
            return run
        raise NotARun(
            "This process is not part of a live run, so it has no role. "
            "The operator starts one with `busctl launch ROLE -- COMMAND`."
        )

    def supervised(self) -> Run:
        """The run whose launcher is calling."""
        run = self.live_run().record
        if not self.peer or self.peer.process.pid != run.pid:
            raise NotPermitted("Only the launcher reports on a run. To end yours, exit.")
        return run

    def stamp(self, run: LiveRun | None = None) -> Holder:
        """The run, with its role's authority as it is now. It may have released the role."""
        record, config = (run or self.live_run()).record, self.broker.config
        if self._stamped is None or self._stamped[0] is not config:
            try:
                self._stamped = config, Holder.of(record, config)
            except UnknownName:
                raise NotTheHolder(
                    f"The role {record.role} is no longer configured. Stop working, and exit."
                ) from None
        return self._stamped[1]

    def holder(self, tx: Ledger) -> Holder:
        caller = self.stamp()
        require_holder(tx, caller)
        return caller

    def admit_run(self, method: Method[..., Any], size: int) -> LiveRun:
        """Charges the run for a call that may store `size` bytes, and notes the sign of life."""
        run = self.live_run()
        if method.effect != "read":
            run.allowance.charge_write(self.stamp(run).seat.settings, size)
        if method is not _NUDGE:  # That call itself says whether the run is idle.
            run.activity.saw("working", polling=method in _POLLS)
        return run

    def admit_operator(self) -> None:
        self._origin = None
        if not self.peer:
            raise NotTheOperator("The daemon cannot see this process. Run busctl beside it.")
        self._origin = identity.admit_operator(self.peer, self.broker.runs)

    def human(self) -> Human:
        """The operator, as admitted for this call."""
        if self._origin is None:
            raise NotTheOperator("Only the human may do this. Ask the human by mail.")
        via = {"via": WEB} if self.signature else {}
        return Human(self.broker.config, self._origin | via, self.signature)

    async def take_turn(self, *, light: bool) -> None:
        """Lets others go first: a run that is over its share, or that has many calls at once."""
        run = self.run
        if self.is_over_its_share() and run:
            async with run.turn:
                await trio.sleep(self._delay(run))
        elif run and not light and run.connections > _FEW_CONNECTIONS and not self.is_supervisor:
            async with run.turn:
                await trio.lowlevel.checkpoint()

    def is_over_its_share(self) -> bool:
        run = self.run
        crowded = self.broker.has_other_callers(run)
        return bool(crowded and run and not self.is_supervisor and self._delay(run))

    def _delay(self, run: LiveRun) -> float:
        delay = run.allowance.delay()
        return delay if delay and self.stamp().seat.settings.writes_per_second else 0

    def timed(self, work: Callable[[Ledger], T]) -> Callable[[Ledger], T]:
        """The same work, with its time counted against the call."""

        def counted(tx: Ledger) -> T:
            began = time.thread_time()
            try:
                return work(tx)
            finally:
                self._seconds += time.thread_time() - began

        return counted

    async def record_refusal(self, refusal: Refusal, method: Method[..., Any] | None) -> None:
        by_human = method and method.who == "operator" and not isinstance(refusal, NotTheOperator)
        run, name = self.run.record if self.run else None, method.name if method else None
        refused = refusals.Refused.of(refusal, name, run, HUMAN if by_human else None)
        if self.broker.refusals.is_first(refused):
            log.info("refused %s of %s: %s", name, refused.role or "a caller", refusal.name)
            await self.broker.note(lambda tx: refusals.record(tx, {refused: 1}))

    def end_call(self, size: int) -> None:
        seconds, self._seconds = self._seconds, 0.0
        if self.run:
            self.run.allowance.charge_time(seconds, size)

    async def write(self, rule: Callable[[Ledger, Holder], T]) -> T:
        """Runs a rule for the role's holder. Both are checked in the rule's own transaction."""
        return await self.broker.bus.submit(self.timed(lambda tx: rule(tx, self.holder(tx))))

    async def compute(self, job: Callable[..., Any], *arguments: object, gives: type[T]) -> T:
        """Runs `job` in a worker process. A run has one at a time, and so cannot take them all."""
        async with self.live_run().worker:
            return await self.broker.workers.run(job, arguments, gives)

    async def read_long(self, job: Callable[..., T], *arguments: object, gives: type[T]) -> T:
        """Runs `job` on a snapshot of the bus, where it holds up nobody else."""
        stores = self.broker.stores
        if not self.run:
            return await self.broker.read_long(lambda tx, _: job(tx, *arguments))
        paths = stores.bus_path, stores.reports_path
        return await self.compute(workers.on_snapshot, paths, job, arguments, gives=gives)

    async def wait(
        self,
        topic: Hashable,
        seconds: float,
        rule: Callable[[Ledger, Holder], T | None],
        state: State = "idle",
    ) -> T | None:
        """Runs a rule whenever `topic` is touched, until it gives a result or time runs out.

        Meanwhile the run is in that `state`.
        """
        activity = self.live_run().activity
        with self.until_hang_up() as scope, activity.blocked(state):
            scope.relative_deadline = seconds
            found = await self.broker.bus.when(
                topic, self.timed(lambda tx: rule(tx, self.holder(tx)))
            )
            activity.saw("working", polling=True)
            return found
        return None

    @contextmanager
    def until_hang_up(self) -> Iterator[trio.CancelScope]:
        """For waits. A write is never cancelled: its sender may hang up and still mean it."""
        with trio.CancelScope() as self._waiting:
            if self.hung_up:
                self._waiting.cancel()
            yield self._waiting

    def hang_up(self) -> None:
        self.hung_up = True
        if self._waiting:
            self._waiting.cancel()
