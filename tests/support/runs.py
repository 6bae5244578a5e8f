"""A test's end of a launched run."""

import json
import marshal
import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from mosaic_broker.host import processes
from mosaic_client.blocking import Client, hung_up

PUPPET = [sys.executable, "-IS", "-c", (Path(__file__).parent / "puppet.py").read_text()]


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


class Child:
    """A command inside a run, with pipes like `Popen`'s."""

    def __init__(self, run, argv, cwd, env):
        self.argv = [str(word) for word in argv]
        (stdin, ours_in), (ours_out, stdout), (ours_status, status) = (os.pipe() for _ in range(3))
        self.stdin, self.stdout = os.fdopen(ours_in, "wb", 0), os.fdopen(ours_out, "rb")
        self._status = os.fdopen(ours_status, "rb")
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        order = {"start": self.argv, "cwd": cwd and str(cwd), "env": dict(env or {})}
        run.order(order, [stdin, stdout, self._stderr.fileno(), status])
        for theirs in (stdin, stdout, status):
            os.close(theirs)

    def finish(self, input=b""):
        """Sends `input`, closes stdin, and waits for the command's end."""
        if input:
            self.stdin.write(input.encode() if isinstance(input, str) else input)
        self.stdin.close()
        with self.stdout, self._status, self._stderr:
            out, status = self.stdout.read(), self._status.read()
            self._stderr.seek(0)
            return Result(self.argv, int(status or -9), out.decode(), self._stderr.read().decode())


class Run(Client):
    """The real client, on connections that a real launched process opened.

    `launcher` is the `busctl launch` process, and `id` the run's id.
    """

    def __init__(self, world, role, *flags, cloned=False, env=None):
        """Only a configured command works in the role's clone."""
        if cloned:
            world.set_variables({"command": PUPPET}, role)
        super().__init__(str(world.places.agent_socket))
        self.role, self._lock = role, threading.Lock()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [] if cloned else ["--", *PUPPET]
            self.launcher = world.spawn(
                "busctl", "launch", role, *flags, *command, stdin=theirs, env=env
            )
        assert self._control.recv(5) == b"ready", self.launcher.communicate()
        self.id = self.who_am_i().run

    def order(self, order, descriptors=()):
        socket.send_fds(self._control, [marshal.dumps(order)], descriptors)

    def connect(self, path=None):
        """A new raw connection of this run's, by default to the agent socket."""
        with self._lock:
            self.order({"connect": path and str(path)})
            error, descriptors, _, _ = socket.recv_fds(self._control, 10, 1)
        if not descriptors:
            raise OSError(int(error or 3), os.strerror(int(error or 3)))
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def client(self):
        """Another client of the same run, for use in another thread."""
        other = Client(self.path)
        other._connection = lambda: self._connection_of(other)
        return other

    def start(self, *argv, cwd=None, env=None):
        return Child(self, argv, cwd, env)

    def execute(self, *argv, input=b"", cwd=None, env=None):
        return self.start(*argv, cwd=cwd, env=env).finish(input)

    def sh(self, script):
        return self.execute("sh", "-c", script)

    def must(self, script):
        """The output of a script, all of which has to succeed."""
        result = self.execute("sh", "-ec", script)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def mosaic(self, *arguments, input=b""):
        return self.execute("mosaic", *arguments, input=input)

    def exit(self):
        """Ends the command, and returns the launcher's exit status."""
        self.close()
        self._control.close()
        return self.launcher.wait()

    def _connection(self):
        return self._connection_of(self)

    def _connection_of(self, client):
        if client._socket is not None and hung_up(client._socket):
            client.close()
        if client._socket is None:
            client._socket = self.connect()
        return client._socket


def states(pids):
    """The states of those that still live. A listed process may leave at any moment."""
    found = set()
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            found.add(processes.stat(pid).state)
    return found - {"Z", "X"}
