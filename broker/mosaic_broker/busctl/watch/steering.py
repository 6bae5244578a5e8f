"""What the operator can do to a role. Each call returns the words for what it did."""

import os
import subprocess
from functools import partial

from textual.app import App

from mosaic_broker.busctl.watch import pages
from mosaic_broker.busctl.watch.dialogs import Confirming, Layout, Writing
from mosaic_broker.busctl.watch.scope import Scope
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.launching.detaching import detach
from mosaic_broker.launching.preparation import Options
from mosaic_broker.launching.screens import Screen, shown_by
from mosaic_schema.errors import RoleNotHeld
from mosaic_schema.runs import RoleStatus


def launch(scope: Scope, role: RoleStatus, bus: LocalBus) -> str:
    options = Options(
        role=role.role, business=role.business, project=scope.project, unconfined=scope.unconfined
    )
    detach(bus, options)
    return f"Launched {role.role}."


def pause_or_resume(role: RoleStatus, bus: LocalBus) -> str:
    bus.pause(role.role, not role.paused, business=role.business)
    return f"{'Resumed' if role.paused else 'Paused'} {role.role}."


def attach(app: App[None], places: Places, role: RoleStatus) -> str:
    """Gives the terminal to the run, and returns when the operator leaves it."""
    if not role.detached:
        raise RoleNotHeld(f"No detached run holds {role.role}, so there is no terminal to show.")
    command = Screen(places, role.business, role.role).attach_command()
    env = {name: value for name, value in os.environ.items() if name != "TMUX"}
    failure: OSError | None = None
    with app.suspend():
        try:
            ended = subprocess.run(command, env=env, stderr=subprocess.PIPE)
        except OSError as error:  # Textual would not take the terminal back if this escaped.
            failure = error
    if failure:
        raise failure
    if complaint := ended.stderr.decode(errors="replace").strip():
        raise OSError(f"tmux could not attach: {complaint}")
    return f"Back from {role.role}."


def describe(role: RoleStatus, bus: LocalBus) -> Layout:
    unread = bus.waiting_mail(role.role, role.business)
    return partial(pages.role, role, unread, shown_by(bus.places, role))


def writing(places: Places, business: str, to: str) -> Writing:
    def send(text: str, bus: LocalBus) -> str:
        bus.send(to, text, business=business)
        return f"Sent to {to}."

    about = f"From you to {to} of {business}. It waits until it is acknowledged."
    return Writing(places, f"Write to {to}", partial(pages.sentence, about), send)


def stopping(places: Places, role: RoleStatus) -> Confirming:
    def stop(bus: LocalBus) -> str:
        if bus.role_status(role.role, role.business).run != role.run:
            raise RoleNotHeld(f"That run of {role.role} has ended already.")
        bus.stop(role.role, business=role.business)
        return f"Told {role.role} to stop."

    consequence = "Its run ends, and its unread mail waits for the next holder."
    return Confirming(places, f"Stop {role.role}?", consequence, stop)
