"""Starts the role that an agent asked for, and pauses runs. The launcher does the work."""

import logging
import os
import subprocess
import sys

import trio

from mosaic_broker.daemon.background import liveness
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.launching.signals import PAUSE, RESUME
from mosaic_broker.rules.actions import Start
from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.runs.control import Freeze
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.inert import one_line
from mosaic_schema.wire import HUMAN

log = logging.getLogger(__name__)

# Stopping a unit kills its whole cgroup, so under systemd the run gets a unit of its own.
_OWN_UNIT = ("systemd-run", "--user", "--scope", "--collect", "--quiet", "--")


async def start(broker: Broker, effect: Start) -> None:
    """Only names go on the command line. The launcher takes the command from the configuration."""
    command = [
        *(_OWN_UNIT if "INVOCATION_ID" in os.environ else ()),
        *(
            sys.executable,
            "-P",
            "-m",
            "mosaic_broker.busctl.entry",
            "launch",
            effect.role,
            "--detach",
        ),
        *("--business", effect.business, "--requested-by", effect.requested_by),
        *(("--project", effect.project) if effect.project else ()),
    ]
    try:
        done = await trio.run_process(
            command,
            stdout=subprocess.DEVNULL,
            capture_stderr=True,
            check=False,
            start_new_session=True,
        )
        if done.returncode == 0:
            return
        problem = done.stderr.decode(errors="replace").strip()
    except OSError as error:
        problem = str(error)
    log.error("could not launch %s: %s", effect.role, one_line(problem))

    def tell(tx: Ledger) -> None:
        asker = Actor(broker.config.business(effect.business), effect.requested_by)
        failed = f"The launch of {effect.role} that {asker.role} asked for failed."
        delivery.notify(tx, asker, HUMAN, "BLOCKED", f"{failed}\n{problem}")
        delivery.notify(tx, asker, asker.role, "BLOCKED", f"{failed} The human has been told why.")

    await broker.note(tell)


async def freeze(broker: Broker, effect: Freeze) -> None:
    if (live := liveness.find(broker, effect.run)) and live.supervisor.alive:
        live.supervisor.signal(PAUSE if effect.paused else RESUME)
