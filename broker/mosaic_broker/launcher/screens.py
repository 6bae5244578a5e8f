"""The terminal of a detached run, which a tmux server holds."""

import hashlib
import shutil
from pathlib import Path

from mosaic_broker.config import loading
from mosaic_broker.host.children import captured
from mosaic_broker.host.places import Places
from mosaic_broker.launcher.transcript import Transcript
from mosaic_schema import errors
from mosaic_schema.runs import RoleStatus


class Screen:
    """The terminal of a role's latest detached run. It lies beside the operator's socket."""

    def __init__(self, places: Places, business: str, role: str) -> None:
        name = hashlib.sha256(f"{business}/{role}".encode()).hexdigest()[:8]
        self.socket = places.operator_socket.with_name(name)
        self._last = self.socket.with_suffix(".txt")

    def attach_command(self) -> list[str]:
        return [find_tmux(), "-S", str(self.socket), "attach-session"]

    def text(self) -> str | None:
        """What the run has shown, or had when it ended. None if the role was never detached."""
        live = _capture(self.socket) if self.socket.exists() else None
        return live or (self._last.read_text("utf-8") if self._last.exists() else None)

    def forget(self) -> None:
        for file in (self._last, self.socket):
            file.unlink(missing_ok=True)

    def take(self, server: Path) -> None:
        """Makes this tmux server the role's."""
        self._last.unlink(missing_ok=True)
        server.with_suffix(".link").symlink_to(server)
        server.with_suffix(".link").replace(self.socket)

    def keep(self, server: Path) -> None:
        """Saves what it shows, for after the run has ended."""
        self._last.write_text(_capture(server) or "", "utf-8")


def last_shown(places: Places, business: str, role: str) -> str | None:
    """The role's latest terminal, or its transcript where a headless run came after that."""
    terminal = Screen(places, business, role).text()
    return terminal or Transcript(loading.data_root(places), business, role).text()


def shown_by(places: Places, role: RoleStatus) -> str | None:
    """The same, unless its holder is in the foreground: what was kept is then an earlier run's."""
    if role.run and not (role.detached or role.headless):
        return None
    return last_shown(places, role.business, role.role)


def _capture(server: Path) -> str | None:
    shown = captured(
        [find_tmux(), "-u", "-S", str(server), "capture-pane", "-pJS-"], encoding="utf-8"
    )
    return None if shown.returncode else shown.stdout.rstrip() + "\n"


def find_tmux() -> str:
    if found := shutil.which("tmux"):
        return found
    raise errors.LaunchRefused("A detached run needs tmux. Install it, or launch in a terminal.")
