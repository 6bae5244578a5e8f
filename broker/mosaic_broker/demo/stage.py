"""A whole installation in a temporary folder, with a real daemon, and the shells that act in it.

A `Player` types real commands, and stops the demo if one ends with an unexpected status.
"""

import json
import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from mosaic_broker.host.places import Places, private_folder
from mosaic_broker.host.processes import BUSCTL, DAEMON, await_exit
from mosaic_client.runtime import APPLICATION
from mosaic_schema.errors import DaemonUnreachable, InternalError

Say = Callable[[str], None]

_TIMEOUT_SECONDS = 60
_END = "-- end of output, exit status "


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
            await_exit(self.daemon.pid, _TIMEOUT_SECONDS, [ready.fileno()])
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


class Player:
    """A shell: the operator's, or one that `busctl launch` started as a run."""

    def __init__(self, stage: Stage, say: Say, role: str, flags: tuple[str, ...] = ()) -> None:
        self.role, self._say = role, say
        self._shell = subprocess.Popen(
            ["sh"] if role == "human" else [*BUSCTL, "launch", role, *flags],
            env=stage.env,
            cwd=stage.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self._run("true", 0)

    def type(self, command: str, *, expect: int = 0, stdin: object = None) -> str:
        self._say(f"  {self.role}$ {command}")
        feed = "" if stdin is None else f"printf %s {shlex.quote(json.dumps(stdin))} | "
        output = self._run(feed + command, expect)
        for line in output.splitlines():
            self._say(f"      {line}")
        return output

    def look_up(self, command: str) -> Any:
        """The command's JSON. The audience sees neither."""
        return json.loads(self._run(f"{command} --json", 0))

    def await_task(self, number: int, ready: Callable[[Any], bool]) -> Any:
        gives_up = time.monotonic() + _TIMEOUT_SECONDS
        while not ready(task := self.look_up(f"busctl task show {number}")):
            if time.monotonic() > gives_up:
                raise InternalError(f"The demo waited in vain for the landing: {task['landing']}")
        return task

    def close(self) -> None:
        self._shell.communicate()

    def _run(self, command: str, expect: int) -> str:
        assert self._shell.stdin is not None
        assert self._shell.stdout is not None
        print(f"{command}; echo {_END}$?", file=self._shell.stdin, flush=True)
        output = ""
        for line in self._shell.stdout:
            if line == f"{_END}{expect}\n":
                return output
            output += line
            if line.startswith(_END):
                break
        raise InternalError(f"The demo expected status {expect} from `{command}`:\n{output}")
