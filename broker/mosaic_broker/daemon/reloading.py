"""Brings a configuration into force, at the start and at a reload, and only once it is recorded."""

import logging
from functools import partial

from mosaic_broker.config import loading
from mosaic_broker.config.model import Config
from mosaic_broker.passkeys import keys
from mosaic_broker.record import configuration
from mosaic_broker.server import events, refusals
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.server.features import Feature
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import DiskFull, InvalidConfiguration, StoreRefused
from mosaic_schema.inert import one_line
from mosaic_schema.operator import Operator
from mosaic_schema.runs import Reloaded
from mosaic_schema.wire import Nothing

log = logging.getLogger(__name__)


async def start(broker: Broker, *, reset_passkeys: bool) -> None:
    """On a full disk, the daemon starts only with a configuration that is recorded already."""
    config = broker.config

    def record(tx: Ledger) -> None:
        configuration.take_in(tx, config, "start")
        if reset_passkeys:
            keys.reset(tx, config)

    try:
        await broker.bus.submit(record)
    except (DiskFull, StoreRefused) as cause:
        if reset_passkeys or not configuration.is_recorded(broker.read(), config):
            what = "The reset of the passkeys" if reset_passkeys else "The changed configuration"
            message = f"{what} cannot be recorded, so the daemon does not start. {cause.message}"
            raise type(cause)(message) from None
        log.warning("the configuration is unchanged, and this start is recorded once it can be")
        broker.spawn(broker.insist, partial(configuration.record_late_start, config=config))
    _apply(broker, config)


async def reload(broker: Broker) -> list[str]:
    """Applies the edited files, and returns warnings. After a refusal the old ones stay."""
    try:
        config = loading.load(broker.places)
        if config.data_root != broker.config.data_root:
            file = str(config.folder / "config.json")
            message = f"{file}: `dataRoot`: a running daemon cannot move. Restart it."
            raise InvalidConfiguration(message, file=file, reason="needs-restart")
    except InvalidConfiguration as refusal:
        log.error("configuration refused, the last valid one stays: %s", refusal.message)
        await broker.note(partial(refusals.record_bad_configuration, refusal=refusal))
        raise
    try:
        await broker.bus.submit(partial(configuration.take_in, config=config, cause="reload"))
    except (DiskFull, StoreRefused) as cause:
        message = f"The configuration cannot be recorded, so the old one stays. {cause.message}"
        log.error("%s", message)
        raise type(cause)(message) from None
    log.info("configuration reloaded")
    return _apply(broker, config)


def _apply(broker: Broker, config: Config) -> list[str]:
    tx = broker.read()
    broker.config = configuration.with_removed(tx, config)
    broker.edition = loading.edition(config)
    broker.bus.announce(CONFIGURATION)
    warnings = [*loading.warnings(config), *configuration.left_behind(tx, config)]
    warnings += keys.still_in_force(tx, config)
    for warning in warnings:
        log.warning("%s", one_line(warning))
    return warnings


async def _asked_to_reload(session: Session, _: Nothing) -> Reloaded:
    broker, human = session.broker, session.human()
    await broker.note(lambda tx: events.human_input(tx, human, "admin", "reload", None, None))
    warnings = await reload(broker)
    return Reloaded(list(broker.config.businesses), warnings)


FEATURE = Feature({Operator.reload: _asked_to_reload})
