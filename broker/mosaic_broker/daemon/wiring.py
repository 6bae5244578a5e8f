"""Joins the features to the server, and to each other where a lower one needs a higher."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from mosaic_broker.conversations import handlers as conversations
from mosaic_broker.daemon import hooks, outcomes, reloading
from mosaic_broker.decisions import authority
from mosaic_broker.decisions import handlers as decisions
from mosaic_broker.git import handlers as git
from mosaic_broker.host.places import Places
from mosaic_broker.integrations import outbound
from mosaic_broker.issues import handlers as issues
from mosaic_broker.landing import handlers as landing
from mosaic_broker.mail import handlers as mail
from mosaic_broker.network import handlers as network
from mosaic_broker.passkeys import handlers as passkeys
from mosaic_broker.record import handlers as record
from mosaic_broker.requirements import handlers as requirements
from mosaic_broker.reservations import handlers as reservations
from mosaic_broker.runs import handlers as runs
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.dispatch import Dispatcher
from mosaic_broker.server.effect_runner import Performer
from mosaic_broker.server.effects import Effect
from mosaic_broker.spending import handlers as spending
from mosaic_broker.supervision import handlers as supervision
from mosaic_broker.tasks import handlers as tasks
from mosaic_schema.agent import Agent
from mosaic_schema.operator import Operator

FEATURES = (
    record.FEATURE,
    mail.feature(authority.authorise_message),
    requirements.FEATURE,
    decisions.FEATURE,
    spending.FEATURE,
    network.FEATURE,
    runs.FEATURE,
    reservations.FEATURE,
    tasks.FEATURE,
    git.FEATURE,
    landing.FEATURE,
    issues.FEATURE,
    conversations.FEATURE,
    supervision.FEATURE,
    outbound.feature(outcomes.resolve_as_human),
    outcomes.FEATURE,
    hooks.FEATURE,
    reloading.FEATURE,
)


def dispatchers(places: Places) -> dict[Path, Dispatcher]:
    """By the path of the socket that each serves."""
    handlers = passkeys.around(
        {method: handler for feature in FEATURES for method, handler in feature.handlers.items()}
    )
    fast_path = partial(mail.fast_send, authority.authorise_message)
    return {
        places.agent_socket: Dispatcher(Agent, handlers, fast_path),
        places.operator_socket: Dispatcher(Operator, handlers),
    }


def start_background(broker: Broker) -> None:
    performers: dict[type[Effect], Callable[[Broker], Performer]] = {}
    for feature in FEATURES:
        performers.update(feature.performers)
        for task in feature.background:
            broker.spawn(task, broker, again=True)
    broker.spawn(broker.effects.run, lambda effect: performers[type(effect)](broker), again=True)
    broker.spawn(broker.count_refusals, again=True)
