"""Runs a launch in a tmux server of its own, which lies outside the sandbox.

`detach` writes the options to a file, and starts tmux with this module in its one pane. That
process launches as usual, and answers through a named pipe with the run's id or with the refusal.
"""

import os
import select
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from mosaic_broker.host import children, processes, scopes
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import private_folder
from mosaic_broker.launcher.launch import launch
from mosaic_broker.launcher.preparation import Options
from mosaic_broker.launcher.saved_launch import remember_shell
from mosaic_broker.launcher.screens import Screen, find_tmux
from mosaic_client.console import guarded
from mosaic_schema import errors

_SETTINGS = """\
set -g history-limit 20000
set -g status-left-length 80
set -g status-right ' Ctrl-b d leaves it running '
set -g window-status-current-format ''
set -s escape-time 10
set -s set-clipboard off
"""


def detach(bus: LocalBus, options: Options) -> str:
    """Returns the run's id once it holds its role. Raises whatever refused the launch."""
    plan = bus.plan(options.role, options.project, business=options.business)
    options = msgspec.structs.replace(options, business=plan.business)
    remember_shell(plan, options)
    tmux = find_tmux()
    server = private_folder(bus.places.operator_socket.parent) / os.urandom(4).hex()
    order, answer = server.with_suffix(".order"), server.with_suffix(".answer")
    settings = server.with_suffix(".conf")
    try:
        order.write_bytes(msgspec.json.encode(options))
        settings.write_text(_SETTINGS)
        os.mkfifo(answer, 0o600)
        with open(os.open(answer, os.O_RDWR), "rb", buffering=0) as line:
            session = ["new-session", "-dPF", "#{pane_pid}", "-x120", "-y40", "-s", options.role]
            holder = [tmux, "-u", "-S", str(server), "-f", str(settings), *session]
            launcher = [*processes.module_command(__name__), str(server)]
            if scopes.has_manager():  # Else a logout, or a stop of the service, would end the run.
                holder, launcher = scopes.apart() + holder, scopes.for_run(plan.role) + launcher
            started = children.captured(holder + launcher)
            if not started.stdout.strip().isdigit():
                raise errors.LaunchRefused(f"tmux failed: {started.stderr.strip()}. Mend that.")
            processes.await_exit(int(started.stdout), or_readable=[line.fileno()])
            if not select.select([line], [], [], 0)[0]:
                raise errors.LaunchRefused("The launcher died. Launch without --detach to see why.")
            reply = msgspec.json.decode(line.read(65536))
    finally:
        for file in (order, answer, settings):
            file.unlink(missing_ok=True)
    if "error" in reply:
        raise errors.from_wire(reply["error"], {"message": reply["message"]})
    return str(reply["run"])


def _launch_in_pane(server: Path) -> int:
    options = msgspec.json.decode(server.with_suffix(".order").read_bytes(), type=Options)
    bus = LocalBus()
    screen = Screen(bus.places, options.business or "", options.role)
    answered = False

    def answer(**reply: str) -> None:
        nonlocal answered
        with suppress(FileNotFoundError), server.with_suffix(".answer").open("r+b", 0) as line:
            line.write(msgspec.json.encode(reply))
        answered = True

    def started(run: str, headless: bool) -> None:
        if not headless:
            screen.take(server)
        answer(run=run)

    try:
        exit_code = launch(bus, options, started)
        if screen.socket.exists() and screen.socket.samefile(server):
            screen.keep(server)
        return exit_code
    except errors.Refusal as refusal:
        if not answered:
            answer(error=refusal.name, message=refusal.message)
        raise
    finally:
        server.unlink(missing_ok=True)


if __name__ == "__main__":
    sys.exit(guarded("busctl", [], lambda: _launch_in_pane(Path(sys.argv[1]))))
