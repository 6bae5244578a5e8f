"""Installs the service, and gets a daemon running with the new files."""

import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from mosaic_broker.config import loading
from mosaic_broker.host import processes, scopes, service
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places, private_folder
from mosaic_broker.launcher.saved_launch import Shell
from mosaic_schema.errors import DaemonUnreachable, InvalidConfiguration

_START_SECONDS = 60


def install_service(places: Places, *, web: bool = False) -> tuple[list[Path], list[list[str]]]:
    """The units that were written, and the commands that start them."""
    folder = service.unit_folder(places)
    again = service.is_ours(folder / service.SERVICE)
    daemon = service.installed_script("mosaic-busd")
    web = web or service.is_ours(folder / service.WEB)
    written = service.install(folder, daemon, service.environment(places), web=web)
    remember_shell(places)
    # systemd may not share this shell's XDG_CONFIG_HOME. Given a path, it links the unit.
    usual = folder == Path.home() / ".config" / "systemd" / "user"
    names = [unit.name if usual else str(unit) for unit in written]
    verbs = [["daemon-reload"], ["enable", "--now", *names]]
    if again:
        units = [service.SERVICE, service.WEB] if web else [service.SERVICE]
        verbs.append(["restart", *units])
    return written, [["systemctl", "--user", *verb] for verb in verbs]


def remember_shell(places: Places) -> None:
    with suppress(InvalidConfiguration):  # The first launch does it then.
        config = loading.load(places)
        Shell.remember(config.data_root, config.private_variables())


def reload_daemon(places: Places) -> None:
    """If one is running."""
    with suppress(DaemonUnreachable), LocalBus(places) as bus:
        bus.reload()


def start(places: Places) -> str:
    """Says how the daemon now runs."""
    remember_shell(places)
    with suppress(DaemonUnreachable), LocalBus(places) as bus:
        bus.reload()
        return f"it was running, as pid {bus.status().pid}, and has read the files"
    if scopes.has_manager():
        subprocess.run(["systemctl", "--user", "reset-failed", "mosaic-bus.*"], capture_output=True)
        _, commands = install_service(places)
        for command in commands:
            done = subprocess.run(command, capture_output=True, errors="replace")
            if done.returncode:
                raise InvalidConfiguration(
                    f"`{shlex.join(command)}` failed: {done.stderr.strip()} The files are written. "
                    "See `journalctl --user -u mosaic-bus`, and run `busctl setup` again."
                )
        with suppress(OSError):  # If this user may not, doctor says so.
            subprocess.run(["loginctl", "--no-ask-password", "enable-linger"], capture_output=True)
        return f"the systemd service {service.SERVICE}"
    log = private_folder(loading.data_root(places)) / "daemon.log"
    with log.open("ab") as output:
        daemon = subprocess.Popen(
            processes.DAEMON,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            start_new_session=True,
        )
    for _ in range(_START_SECONDS):
        with suppress(DaemonUnreachable), LocalBus(places, patience=1) as bus:
            return f"pid {bus.status().pid}, logging to {log}. Without systemd, a reboot ends it"
        if daemon.poll() is not None:
            break
    raise DaemonUnreachable(f"The files are written, but the daemon did not start. {log} says why.")
