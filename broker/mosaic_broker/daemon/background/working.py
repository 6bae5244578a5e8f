"""Keeps a task on each lane that has effects waiting."""

from collections.abc import Callable

import trio

from mosaic_broker.daemon.background.boards import TaskChanges
from mosaic_broker.daemon.background.landings import Landings
from mosaic_broker.daemon.background.pushes import Pushes
from mosaic_broker.daemon.background.steering import Steering
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.daemon.lanes import Performer, Setback
from mosaic_broker.rules import effects
from mosaic_broker.rules.decisions.posts import UpdatePost
from mosaic_broker.rules.effects import Effect
from mosaic_broker.rules.pushes import Push
from mosaic_broker.rules.tasks import intents
from mosaic_broker.rules.tasks.steps import Land
from mosaic_schema.errors import Refusal

_FIRST_PAUSE, _LONGEST_PAUSE = 1, 60
_PERFORMERS: dict[type[Effect], Callable[[Broker], Performer]] = {
    intents.ChangeTask: TaskChanges,
    Land: Landings,
    Push: Pushes,
}


async def carry_out_effects(broker: Broker) -> None:
    busy: set[str] = set()

    async def work(lane: str) -> None:
        pause = _FIRST_PAUSE
        try:
            while waiting := effects.pending(broker.read(), lane):
                try:
                    async with broker.lanes.lock(lane):
                        await broker.lanes.drain(lane, _performer(broker, waiting[0].effect))
                except (Setback, Refusal):
                    await trio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
        finally:
            busy.discard(lane)

    while True:
        stored = broker.bus.next_commit(effects.EFFECTS)
        for lane in {each.effect.lane for each in effects.pending(broker.read())} - busy:
            busy.add(lane)
            broker.spawn(work, lane)
        await stored.wait()


def _performer(broker: Broker, effect: Effect) -> Performer:
    if isinstance(effect, UpdatePost):
        from mosaic_broker.daemon.background.discord import Posts

        return Posts(broker)
    return _PERFORMERS.get(type(effect), Steering)(broker)
