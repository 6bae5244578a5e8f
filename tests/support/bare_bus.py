"""The rules on a real store, with no daemon around them."""

import time

import pytest

from mosaic_broker.config import loading
from mosaic_broker.daemon import outcomes
from mosaic_broker.mail import messages
from mosaic_broker.runs import control, lifecycle
from mosaic_broker.server.callers import Holder, Human
from mosaic_schema import errors
from mosaic_schema.decisions import Act, Resolve
from mosaic_schema.mail import Ack, Fetch, Send
from mosaic_schema.runs import Launch


def pending(act, *request, **options):
    """The id of the decision that the action waits for."""
    with pytest.raises(errors.DecisionRequired) as refusal:
        act(*request, **options)
    return refusal.value.details["decision"]


class BareBus:
    """The rules on a real store, with a clock that the test moves."""

    def __init__(self, world, ledger, reports):
        self.world, self.tx, self.time, self._runs = world, ledger, time.time(), {}
        self.reports = reports
        ledger.clock = lambda: self.time
        self.wait(0)

    @property
    def human(self):
        return Human(loading.load(self.world.places), {})

    def wait(self, seconds):
        self.time += seconds
        self.tx.begin_turn()

    def holder(self, role):
        human = self.human
        if role not in self._runs:
            request = Launch(role, "digest", "/", "/", False, "sh")
            self._runs[role] = lifecycle.launch(
                self.tx, human, request, lifecycle.Supervisor("", 0, 0), {}
            )
        return Holder.of(self._runs[role], human.config)

    def send(self, role, *request, **options):
        return messages.send(self.tx, self.holder(role), Send(*request, **options))

    def inbox(self, role, **options):
        return messages.fetch(self.tx, self.holder(role), Fetch(**options))

    def ack(self, role, ids):
        return messages.ack(self.tx, self.holder(role), Ack(ids))

    def act(self, role, *request, **options):
        return control.act(self.tx, self.holder(role), Act(*request, **options))

    def resolve(self, id, choice, role=None):
        if role:
            return outcomes.resolve(self.tx, self.holder(role), Resolve(id, choice))
        return outcomes.resolve_as_human(self.tx, self.human, Resolve(id, choice))
