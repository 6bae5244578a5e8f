"""One connection's caller: who it is at this call, and the ways a handler runs a rule for it."""

import socket
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import trio

from mosaic_broker.config.model import Config
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.identity import peers
from mosaic_broker.identity.peers import LiveRun, Peer
from mosaic_broker.rules.callers import Holder, Human, Run
from mosaic_broker.rules.runs.lifecycle import require_holder
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import limits
from mosaic_schema.activity import State
from mosaic_schema.errors import (
    NotARun,
    NotPermitted,
    NotTheHolder,
    NotTheOperator,
    RateLimited,
    UnknownName,
)

T = TypeVar("T")

_FEW_CONNECTIONS = 4


class Session:
    """Owns the peer's pidfd until `close`."""

    def __init__(self, broker: Broker, connection: socket.socket) -> None:
        self.broker = broker
        self.peer: Peer | None = None
        self.run: LiveRun | None = None
        self.hung_up = False
        self._waiting: trio.CancelScope | None = None
        self._origin: dict[str, Any] | None = None
        self._stamped: tuple[Config, Holder] | None = None
        #: For counting connections only. Each call admits the operator afresh.
        self.is_operator = False
        with suppress(OSError, NotTheOperator):  # Then the caller is nobody, and each call says so.
            self.peer = peers.peer_of(connection)
            self.run = peers.run_above(self.peer, broker.runs)
            if not self.run:
                self.admit_operator()
                self.is_operator = True

    def close(self) -> None:
        if self.peer:
            self.peer.process.close()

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

    def stamp(self) -> Holder:
        """The run, with its role's authority as it is now. It may have released the role."""
        record, config = self.live_run().record, self.broker.config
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

    def admit_operator(self) -> None:
        self._origin = None
        if not self.peer:
            raise NotTheOperator("The daemon cannot see this process. Run busctl beside it.")
        self._origin = peers.admit_operator(self.peer, self.broker.runs)

    def human(self) -> Human:
        """The operator, as admitted for this call."""
        if self._origin is None:
            raise NotTheOperator("Only the human may do this. Ask the human by mail.")
        return Human(self.broker.config, self._origin)

    async def take_turn(self) -> None:
        """A run with many connections starts one costly call in each turn of the event loop."""
        if self.run and self.run.connections > _FEW_CONNECTIONS:
            async with self.run.turn:
                await trio.lowlevel.checkpoint()

    def charge(self) -> None:
        """Counts one write against the run's rate."""
        rate = self.stamp().seat.settings.writes_per_second
        if not rate or not (run := self.run):
            return
        now = trio.current_time()
        spent = max(run.spent - (now - run.spent_at) * rate, 0) if run.spent else 0
        if spent + 1 > rate * limits.BURST_SECONDS:
            raise RateLimited(f"A run may write {rate} times a second. Wait a second, then retry.")
        run.spent, run.spent_at = spent + 1, now

    async def write(self, rule: Callable[[Ledger, Holder], T]) -> T:
        """Runs a rule for the role's holder. Both are checked in the rule's own transaction."""
        return await self.broker.bus.submit(lambda tx: rule(tx, self.holder(tx)))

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
            found = await self.broker.bus.when(topic, lambda tx: rule(tx, self.holder(tx)))
            activity.saw("working")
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
