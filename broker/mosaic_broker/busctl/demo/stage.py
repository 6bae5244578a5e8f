"""A whole installation in a temporary folder: configuration, project, and a real daemon."""

import os
import select
import shutil
import signal
import socket
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Self

from mosaic_broker.host.places import Places, private_folder
from mosaic_broker.host.processes import await_exit
from mosaic_broker.host.programs import DAEMON
from mosaic_client.runtime import APPLICATION
from mosaic_schema.errors import DaemonUnreachable

_START_SECONDS = 60


class Stage:
    """Closing it stops the daemon and removes the folder."""

    def __init__(self) -> None:
        # Not in TMPDIR, which may be too long for a socket's path.
        self.root = Path(tempfile.mkdtemp(prefix="mosaic-", dir="/tmp")).resolve()
        self.home, self.project, config, data, runtime = (
            private_folder(self.root / name) for name in ("home", "shop", "config", "data", "run")
        )
        self.places = Places(config / APPLICATION, data / APPLICATION, runtime / APPLICATION)
        self.log = self.root / "daemon.log"
        self.env = {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "XDG_CONFIG_HOME": str(config),
            "XDG_DATA_HOME": str(data),
            "XDG_RUNTIME_DIR": str(runtime),
            "PYTHONUSERBASE": sysconfig.get_config_var("userbase"),
        }
        self.daemon: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.stop_daemon()
        shutil.rmtree(self.root, ignore_errors=True)

    def start_daemon(self, *arguments: str, program: tuple[str, ...] = DAEMON) -> None:
        """Returns once the daemon says that it is ready."""
        address = self.root / "ready.sock"
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ready, self.log.open("ab") as log:
            ready.bind(str(address))
            self.daemon = subprocess.Popen(
                [*program, *arguments],
                env=self.env | {"NOTIFY_SOCKET": str(address)},
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            await_exit(self.daemon.pid, _START_SECONDS, [ready.fileno()])
            if not select.select([ready], [], [], 0)[0]:
                self.stop_daemon()
                raise DaemonUnreachable(f"The daemon did not start:\n{self.log.read_text()}")

    def stop_daemon(self, number: int = signal.SIGTERM) -> int | None:
        """Signals the daemon, and returns its exit status."""
        daemon, self.daemon = self.daemon, None
        if daemon is None:
            return None
        daemon.send_signal(number)
        return daemon.wait()
