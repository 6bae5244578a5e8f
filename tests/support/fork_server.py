"""Forks the bus's programs from a process that has done their imports, which are most of a start.

A fork is the real program in a process of its own, with the arguments, environment, folder, umask
and streams that it was asked for. `popen` starts from scratch whatever a fork could not stand for.
The server is each fork's parent, and reaps it when the test's process waits for it.
"""

import atexit
import ctypes
import gc
import importlib
import os
import pickle
import select
import shutil
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from mosaic_broker.host import processes

_SCRIPTS = {"busctl": processes.BUSCTL, "mosaic-busd": processes.DAEMON}
_OPTIONS = {"cwd", "stdin", "stdout", "stderr", "text", "umask", "start_new_session"}
#: What an interpreter reads only as it starts, and the values that the server started with.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")
_STARTED_WITH = {"LANG": "C.UTF-8", "PYTHONUSERBASE": sysconfig.get_config_var("userbase")}
_ENVIRONMENT_BYTES = 1 << 14
_PRELOADED = ("cli", "daemon", "doctor", "launcher", "setup", "views")


def popen(argv, env, **options):
    """As `subprocess.Popen`."""
    words = argv
    if argv[0] in _SCRIPTS:
        ours = os.path.join(sysconfig.get_path("scripts"), argv[0])
        if shutil.which(argv[0], path=env["PATH"]) == ours:
            words = [*_SCRIPTS[argv[0]], *argv[1:]]
    read_at_start = {name: env[name] for name in env if name.startswith(_READ_AT_START)}
    if (
        tuple(words[:4]) in _SCRIPTS.values()
        and options.keys() <= _OPTIONS
        and read_at_start == _STARTED_WITH
        and len(_packed(env)) < _ENVIRONMENT_BYTES
    ):
        return Fork(words[3:], env=env, **options)
    return subprocess.Popen(argv, env=env, **options)


class Fork(subprocess.Popen):
    """Runs the `main` of a module. Its first word is the module's name."""

    def __init__(self, words, *, env, cwd, umask=None, start_new_session=False, **streams):
        if umask is None:
            umask = int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)
        self._order = words, env, cwd, umask, start_new_session
        self._reaping = threading.Lock()
        super().__init__(words, **streams)

    def _execute_child(self, *arguments):
        pipes = arguments[10:16]
        streams = [pipes[0], pipes[3], pipes[5]]
        streams = [own if given == -1 else given for own, given in enumerate(streams)]
        self.pid = _server().ask(self._order, streams)
        self._close_pipe_fds(*pipes)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        with self._reaping:
            if self.returncode is not None:
                return self.returncode
            exited = processes.pidfd_open(self.pid)
        with open(exited):
            if not select.select([exited], [], [], timeout and max(timeout, 0))[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
        with self._reaping:
            if self.returncode is None:
                self.returncode = _server().ask(self.pid)
        return self.returncode


class _Server:
    def __init__(self):
        self._lock = threading.Lock()
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__],
                env=_STARTED_WITH | {"ROOM": " " * _ENVIRONMENT_BYTES},
                cwd=Path(__file__).parents[2],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
            )
        atexit.register(self._close)

    def ask(self, order, descriptors=()):
        """The pid for an order to fork, and the exit status for a pid."""
        with self._lock:
            socket.send_fds(self._line, [pickle.dumps(order)], descriptors)
            return int(self._line.recv(20))

    def _close(self):
        self._line.close()
        self._process.wait()


_server = cache(_Server)


def _packed(env):
    return b"".join(os.fsencode(f"{name}={value}\0") for name, value in env.items())


# The server's side.


def _serve():
    """Returns only in a fork, with its exit status."""
    package = Path(processes.__file__).parents[1]
    for folder in _PRELOADED:
        for path in sorted((package / folder).rglob("[!_]*.py")):
            importlib.import_module(
                ".".join(path.relative_to(package.parent).with_suffix("").parts)
            )
    gc.freeze()  # Or each fork's collections would copy every page.
    line = socket.socket(fileno=os.dup(0))
    while True:
        message, streams, _, _ = socket.recv_fds(line, 1 << 18, 3)
        if not message:
            os._exit(0)
        if isinstance(order := pickle.loads(message), int):
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(order, 0)[1]))
        elif pid := os.fork():
            for descriptor in streams:
                os.close(descriptor)
            line.send(b"%d" % pid)
        else:
            line.close()
            return _become(streams, *order)


def _become(streams, words, env, cwd, umask, new_session):
    for own, given in enumerate(streams):
        os.dup2(given, own)
        os.close(given)
    sys.stdin = sys.__stdin__ = _stream(0, "r", "surrogateescape")
    sys.stdout = sys.__stdout__ = _stream(1, "w", "surrogateescape")
    sys.stderr = sys.__stderr__ = _stream(2, "w", "backslashreplace", buffering=1)
    _take_environment(env)
    os.chdir(cwd)
    os.umask(umask)
    if new_session:
        os.setsid()
    sys.argv = words
    try:
        return importlib.import_module(words[0]).main()
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            raise
        return leaving.code


def _stream(descriptor, mode, errors, buffering=-1):
    return open(descriptor, mode, buffering, errors=errors, newline="\n", closefd=False)


def _take_environment(env):
    """Also where /proc/PID/environ shows it, since the daemon reads a supervisor's there."""
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    ctypes.memmove(start, _packed(env).ljust(end - start, b"\0"), end - start)


def _leave(status):
    """Does what an interpreter does last, except to free its objects, which copies every page."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        if not stream.closed:
            stream.flush()
    os._exit(status or 0)


if __name__ == "__main__":
    _leave(_serve())
