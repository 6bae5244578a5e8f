"""A temporary installation with a real daemon, and the means to drive it."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from mosaic_broker.config.editing import scaffold
from mosaic_broker.demo.stage import Stage
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import bus_file, reports_file
from mosaic_broker.host.processes import DAEMON, await_exit
from mosaic_schema.errors import DaemonUnreachable, Refusal
from mosaic_schema.operator import Operator
from mosaic_schema.timeline import ReadLog
from tests.support import fork_server
from tests.support.packages import need
from tests.support.runs import Result, Run


def until(holds, seconds=60, pause=0.02):
    """For what has no event to wait on, such as a run's state: asks until it holds."""
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(pause)
    return found


def _is_shared(folder):
    """A sandbox shows what is on PATH, and a test is to see nothing of the real home."""
    ours = (sys.prefix, Path(__file__).parents[2])
    within = Path(folder).is_relative_to
    return any(map(within, ours)) or not within(Path.home())


class World(Stage):
    """The business `acme` with the project `shop`. The test's own process is the operator.

    If `forked`, the daemon and busctl come from the fork server. A benchmark must not ask for that.
    """

    def __init__(self, *, forked=False):
        super().__init__()
        self.popen = fork_server.Popen if forked else subprocess.Popen
        self.env["PATH"] = os.pathsep.join(filter(_is_shared, self.env["PATH"].split(os.pathsep)))
        scaffold(self.places, "acme", "shop", self.project, "operator")
        self.business_file = self.places.config / "businesses" / "acme.json"
        self.bus_file = bus_file(self.places.data)
        self.reports_file = reports_file(self.places.data)
        self.desk = LocalBus(self.places)
        self._processes = []

    def close(self):
        with suppress(Refusal):  # Runs that were detached, or that the daemon started.
            for role in self.desk.status().roles:
                if role.run and role.pid not in [process.pid for process in self._processes]:
                    self.desk.revoke(role.role, "The test is over.", business=role.business)
                    self.wait_for("session.ended", subject=role.run)
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            with process:
                process.wait()
        self.desk.close()
        super().close()

    def start_daemon(self, *arguments, program=DAEMON):
        if not self.try_daemon([*program, *arguments]):
            self.stop_daemon()
            raise DaemonUnreachable(f"The daemon did not start:\n{self.log.read_text()}")

    def try_daemon(self, argv):
        """Whether the daemon got ready."""
        (address := self.root / "ready.sock").unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ready, self.log.open("ab") as log:
            ready.bind(str(address))
            env = self.env | {"NOTIFY_SOCKET": str(address)}
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.daemon = self.popen(argv, env=env, cwd=self.root, **streams)
            await_exit(self.daemon.pid, 60, [ready.fileno()])
            return bool(select.select([ready], [], [], 0)[0])

    def restart(self, number=signal.SIGKILL):
        self.stop_daemon(number)
        self.start_daemon()

    def restore(self, backup):
        """As the manual has it."""
        steps = 'mkdir "$1/broken" && mv "$1/bus" "$1/.regulator" "$1/broken" && cp -a "$2/." "$1"'
        self.execute("sh", "-c", steps, "-", self.places.data, backup).check_returncode()

    def spawn(self, *argv, env=None, **options):
        """Starts a command as the operator. It is stopped when the test ends."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.popen(
            [str(word) for word in argv],
            env=self.env | (env or {}),
            **{"cwd": self.project} | pipes | options,
        )
        self._processes.append(process)
        return process

    def execute(self, *argv, input="", **options):
        process = self.spawn(*argv, stdin=subprocess.PIPE, **options)
        out, err = process.communicate(input.encode() if isinstance(input, str) else input)
        return Result(argv, process.returncode, out.decode(), err.decode())

    def busctl(self, *arguments, **options):
        return self.execute("busctl", *arguments, **options)

    def git(self, *arguments, **options):
        who = ("-c", "user.name=Operator", "-c", "user.email=operator@example.invalid")
        result = self.execute("git", *who, *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def commit_project(self):
        """Makes the project a repository with one commit on `main`, and returns its hash."""
        (self.project / "README.md").write_text("A shop.\n")
        self.git("init", "--initial-branch=main")
        self.git("add", ".")
        self.git("commit", "-m", "Open the shop")
        return self.git("rev-parse", "HEAD")

    def launch(self, role, *flags, confined=True, env=None):
        if confined:
            need("bwrap", "bubblewrap")
        return Run(self, role, *flags, *([] if confined else ["--unconfined"]), env=env)

    @contextmanager
    def editing(self, path=None, *, reload=True):
        """The JSON of a file, by default the business's. It is saved and reloaded afterwards."""
        path = self.places.config / path if path else self.business_file
        content = json.loads(path.read_text())
        yield content
        path.write_text(json.dumps(content))
        if reload and self.daemon:
            self.desk.reload()

    def set_variables(self, variables, role=None):
        with self.editing() as business:
            (business["roles"][role] if role else business)["vars"].update(variables)

    def give_credential(self, service, secret, role=None):
        (file := self.home / f"{role}.{service}").write_text(secret + "\n")
        file.chmod(0o600)
        with self.editing() as business:
            owner = business["roles"][role] if role else business
            owner.setdefault("credentials", {})[service] = {"file": str(file)}
        return file

    def holder(self, role):
        return next(found.run for found in self.desk.status().roles if found.role == role)

    def events(self, *kinds, **filters):
        page = self.desk.log(kinds=list(kinds), **filters)
        assert not page.more
        return page.events

    def wait_for(self, kind, *, count=1, **filters):
        """Blocks until the log has `count` such events, and returns the last."""
        seen = []
        with LocalBus(self.places) as desk:
            for page in desk.stream(Operator.follow, ReadLog(kinds=[kind], **filters)):
                if len(seen := seen + page.events) >= count:
                    return seen[count - 1]
        raise AssertionError(f"The daemon went away before {kind}")

    def await_state(self, role, state):
        return until(lambda: (found := self.desk.role_status(role)).state == state and found)

    def add_remote(self):
        """Gives the committed project a bare `origin`, and returns its path."""
        self.git("clone", "--bare", ".", remote := self.root / "remote.git")
        self.git("remote", "add", "origin", remote)
        return remote

    def sql(self, query, *bindings, file=None):
        """Rows from bus.sqlite, or from `file`, on a connection of the test's own."""
        with closing(apsw.Connection(str(file or self.bus_file))) as db:
            db.set_busy_timeout(5000)
            return db.execute(query, bindings or None).fetchall()
