"""Runs a launcher in a tmux server of its own, which lies outside the sandbox."""

import hashlib
import os
import select
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from mosaic_broker.desk import Desk
from mosaic_broker.identity.processes import await_exit
from mosaic_broker.launching.launch import launch
from mosaic_broker.launching.seating import Options
from mosaic_broker.places import Places, private_folder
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


class Screen:
    """The terminal of a role's latest detached run. It lies beside the operator's socket."""

    def __init__(self, places: Places, business: str, role: str) -> None:
        name = hashlib.sha256(f"{business}/{role}".encode()).hexdigest()[:8]
        self.socket = places.operator_socket.with_name(name)
        self._last = self.socket.with_suffix(".txt")

    def attach_command(self) -> list[str]:
        return [_tmux(), "-S", str(self.socket), "attach-session"]

    def text(self) -> str | None:
        """What the run has shown, or had when it ended. None if the role was never detached."""
        live = _capture(self.socket) if self.socket.exists() else None
        return live or (self._last.read_text("utf-8") if self._last.exists() else None)

    def take(self, server: Path) -> None:
        self._last.unlink(missing_ok=True)
        server.with_suffix(".link").symlink_to(server)
        server.with_suffix(".link").replace(self.socket)

    def keep(self, server: Path) -> None:
        self._last.write_text(_capture(server) or "", "utf-8")


def detach(desk: Desk, options: Options) -> str:
    """Returns the run's id once it holds its role. Raises whatever refused the launch."""
    plan = desk.plan(options.role, options.project, business=options.business)
    options = msgspec.structs.replace(options, business=plan.business)
    tmux = _tmux()
    server = private_folder(desk.places.operator_socket.parent) / os.urandom(4).hex()
    order, answer, settings = (server.with_suffix(end) for end in (".order", ".answer", ".conf"))
    try:
        order.write_bytes(msgspec.json.encode(options))
        settings.write_text(_SETTINGS)
        os.mkfifo(answer, 0o600)
        with open(os.open(answer, os.O_RDWR), "rb", buffering=0) as line:
            session = ["new-session", "-dPF", "#{pane_pid}", "-x120", "-y40", "-s", options.role]
            launcher = [sys.executable, "-P", "-m", __name__, str(server)]
            started = _run(
                [tmux, "-u", "-S", str(server), "-f", str(settings), *session, *launcher]
            )
            if not started.stdout.strip().isdigit():
                raise errors.LaunchRefused(f"tmux failed: {started.stderr.strip()}. Mend that.")
            await_exit(int(started.stdout), or_readable=[line.fileno()])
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
    desk = Desk()
    screen = Screen(desk.places, options.business or "", options.role)
    answered = False

    def answer(**reply: str) -> None:
        nonlocal answered
        with suppress(FileNotFoundError), server.with_suffix(".answer").open("r+b", 0) as line:
            line.write(msgspec.json.encode(reply))
        answered = True

    def seated(run: str) -> None:
        screen.take(server)
        answer(run=run)

    try:
        exit_code = launch(desk, options, seated)
        screen.keep(server)
        return exit_code
    except errors.Refusal as refusal:
        if not answered:
            answer(error=refusal.name, message=refusal.message)
        raise
    finally:
        server.unlink(missing_ok=True)


def _capture(server: Path) -> str | None:
    captured = _run([_tmux(), "-u", "-S", str(server), "capture-pane", "-pJS-"])
    return None if captured.returncode else captured.stdout.rstrip() + "\n"


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )


def _tmux() -> str:
    if found := shutil.which("tmux"):
        return found
    raise errors.LaunchRefused("A detached run needs tmux. Install it, or launch in a terminal.")


if __name__ == "__main__":
    sys.exit(guarded("busctl", [], lambda: _launch_in_pane(Path(sys.argv[1]))))
