"""Checks of the daemon, and of the systemd units that keep it running."""

import queue
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from mosaic_broker.busctl.doctor.findings import Finding
from mosaic_broker.host import scopes, service
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_schema import __version__
from mosaic_schema.errors import DaemonUnreachable
from mosaic_schema.runs import TeamStatus

LINGER = Path("/var/lib/systemd/linger")
RELOAD = "Run `busctl reload`."

_ANSWER_SECONDS = 10.0


def daemon(places: Places, seconds: float = _ANSWER_SECONDS) -> Iterator[Finding]:
    restart = f"Restart it: `systemctl --user restart {service.SERVICE}` if it is a service."
    try:
        team = _status_within(places, seconds)
    except DaemonUnreachable:
        fix = "Start `mosaic-busd`, or hand it to systemd with `busctl service install`."
        yield Finding("daemon", "warn", f"No daemon answers on {places.operator_socket}.", fix)
        return
    except queue.Empty:
        problem = f"The socket is there, but no answer came in {seconds:g} seconds."
        fix = f"See in the daemon's log whether it is still starting. {restart}"
        yield Finding("daemon", "fail", problem, fix)
        return
    yield Finding("daemon", "ok", f"mosaic-busd {team.version} answers, as pid {team.pid}.")
    if team.version != __version__:
        yield Finding("daemon", "warn", f"This busctl is of version {__version__}.", restart)
    if team.reload_needed:
        problem = "Configuration files have changed since the daemon read them."
        yield Finding("daemon", "warn", problem, RELOAD)


def units(places: Places) -> Iterator[Finding]:
    unit = service.unit_folder(places) / service.SERVICE
    fix = "Run `busctl service install`."
    if not service.is_ours(unit):
        yield Finding("service", "info", "busctl has not installed the systemd service.", fix)
    elif service.start_line(service.installed_script("mosaic-busd")).encode() in unit.read_bytes():
        yield Finding("service", "ok", f"{unit} starts this installation.")
    else:
        yield Finding("service", "warn", f"{unit} starts another installation.", fix)


def failed_units() -> Iterator[Finding]:
    if scopes.has_manager():
        asking = ["systemctl", "--user", "is-failed", "--quiet", *service.UNITS]
        if subprocess.run(asking, capture_output=True).returncode == 0:
            problem = (
                "systemd has given up on the service. `journalctl --user -u mosaic-bus` says why."
            )
            steps = ("reset-failed 'mosaic-bus.*'", f"restart {' '.join(service.UNITS)}")
            fix = " && ".join(f"systemctl --user {step}" for step in steps)
            yield Finding("service", "fail", problem, f"Mend that, then run `{fix}`.")


def linger(folder: Path, user: str) -> Iterator[Finding]:
    if (folder / user).exists():
        yield Finding("linger", "ok", f"The services of {user} go on after logging out.")
    else:
        problem = "Logging out stops the service and the runs it started, and removes the sockets."
        yield Finding("linger", "warn", problem, f"Run `loginctl enable-linger {user}`.")


def _status_within(places: Places, seconds: float) -> TeamStatus:
    """Raises `queue.Empty` on silence: systemd accepts connections even for a daemon that hangs."""
    answers: queue.Queue[TeamStatus | Exception] = queue.Queue()

    def ask() -> None:
        try:
            with LocalBus(places) as bus:
                answers.put(bus.status())
        except Exception as error:
            answers.put(error)

    threading.Thread(target=ask, daemon=True).start()
    answer = answers.get(timeout=seconds)
    if isinstance(answer, Exception):
        raise answer
    return answer
