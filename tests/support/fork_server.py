"""Forks the bus's programs from a process that has done their imports, which are most of a start.

A fork is the real program, with the arguments, environment, folder, umask and streams that it was
asked for. It is a true child of the process that asked, so ancestry, waiting and the parent's death
work as ever. Whatever a fork could not stand for is started from scratch.

A forked daemon or rehearsal has a server of its own, as one extra child, for what it starts.
"""

import ctypes
import gc
import importlib
import importlib.util
import inspect
import os
import pickle
import resource
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import time
import types
from atexit import _run_exitfuncs
from pathlib import Path

from mosaic_broker.host import processes
from mosaic_broker.storage import migrations

_SCRIPTS = {"busctl": processes.BUSCTL, "mosaic-busd": processes.DAEMON}
_PYTHON = list(processes.DAEMON[:-1])
_PARAMETERS = list(inspect.signature(subprocess.Popen._execute_child).parameters)[1:]
_NOT_FORKED = ("executable", "preexec_fn", "pass_fds", "shell", "uid", "gid", "gids")
_PIPES = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
#: What an interpreter reads only as it starts, and the values that the server started with.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")
_STARTED_WITH = {"LANG": "C.UTF-8", "PYTHONUSERBASE": sysconfig.get_config_var("userbase")}
_ENVIRONMENT_BYTES = 1 << 14
_CLONE, _CLONE_PARENT = {"x86_64": 56, "aarch64": 220}.get(os.uname().machine), 0x8000
#: Not `launch`: a supervisor takes all its descendants for the run.
_VERBS_WITH_SERVER = (["rehearse"], ["setup"])
_PRELOADED = ("cli", "commands", "daemon", "doctor", "launcher", "setup", "views")


class Popen(subprocess.Popen):
    """Forks `busctl`, `mosaic-busd` and any `processes.module_command`."""

    def _execute_child(self, *arguments):
        given = dict(zip(_PARAMETERS, arguments, strict=True))
        env = dict(os.environ if given["env"] is None else given["env"])
        words = None if any(map(given.get, _NOT_FORKED)) else _module_words(given["args"], env)
        if not words:
            return super()._execute_child(*arguments)
        order = {
            "words": words,
            "env": env,
            "cwd": given["cwd"] or os.getcwd(),
            "umask": _umask() if given["umask"] < 0 else given["umask"],
            "open_files": resource.getrlimit(resource.RLIMIT_NOFILE),
            "new_session": given["start_new_session"],
        }
        streams = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        self.pid = _server.fork(order, [own if it < 0 else it for own, it in enumerate(streams)])
        self._child_created = True
        return self._close_pipe_fds(*map(given.get, _PIPES))


def _module_words(argv, env):
    """The module and its arguments, if a fork can stand for this command."""
    words = [os.fspath(word) for word in argv]
    if words[0] in _SCRIPTS:
        ours = os.path.join(sysconfig.get_path("scripts"), words[0])
        if shutil.which(words[0], path=env.get("PATH")) == ours:
            words[:1] = _SCRIPTS[words[0]]
    read_at_start = {name: env[name] for name in env if name.startswith(_READ_AT_START)}
    fits = read_at_start == _STARTED_WITH and len(_packed(env)) < _ENVIRONMENT_BYTES
    return words[3:] if _CLONE and fits and words[:3] == _PYTHON else None


def _umask():
    return int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)


def _packed(env):
    return b"".join(os.fsencode(f"{name}={value}\0") for name, value in env.items())


class _Server:
    """The asking end. The server starts when it is first needed, and ends when the line closes."""

    def __init__(self, line=None):
        self._line, self._lock = line, threading.Lock()

    def fork(self, order, streams):
        with self._lock:
            if not self._line:
                self._start()
            socket.send_fds(self._line, [pickle.dumps(order)], streams)
            return int(self._line.recv(20))

    def _start(self):
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__],
                env=_STARTED_WITH | {"ROOM": " " * _ENVIRONMENT_BYTES},
                cwd=Path(__file__).parents[2],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
            )


_server = _Server()


# The server's side.


def _preload():
    gc.disable()
    package = Path(processes.__file__).parents[1]
    for folder in _PRELOADED:
        for path in sorted((package / folder).rglob("[!_]*.py")):
            name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            importlib.import_module(name)
    importlib.import_module("platformdirs")
    importlib.import_module("genai_prices.data")
    for store in (migrations.BUS, migrations.REPORTS):
        store.schema(store.latest)  # Its model in memory, which is a third of a daemon's start.
    gc.freeze()  # Or each fork's collections would copy every page.
    gc.enable()


def _serve(line):
    """Returns only in a fork, with its streams and its order."""
    with line:
        while True:
            message, streams, _, _ = socket.recv_fds(line, 1 << 18, 3)
            if not message:
                os._exit(0)
            if not (pid := _fork_sibling()):
                return streams, pickle.loads(message)
            for descriptor in streams:
                os.close(descriptor)
            line.send(b"%d" % pid)


def _fork_sibling():
    """As `os.fork`, but the new process is a child of this one's parent."""
    python = ctypes.pythonapi
    python.PyOS_BeforeFork()
    pid = python.syscall(*map(ctypes.c_long, (_CLONE, _CLONE_PARENT | signal.SIGCHLD, 0, 0, 0, 0)))
    if pid:
        python.PyOS_AfterFork_Parent()
    else:
        python.PyOS_AfterFork_Child()
    assert pid >= 0, "the kernel refused to fork"
    return pid


def _become(streams, order):
    """Runs the program, and never returns."""
    global _server
    if order["words"][0] == processes.DAEMON[-1] or order["words"][1:2] in _VERBS_WITH_SERVER:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not os.fork():
            ours.close()
            for descriptor in streams:
                os.close(descriptor)
            _become(*_serve(theirs))
        theirs.close()
        _server, subprocess.Popen = _Server(ours), Popen
    _take_streams(streams)
    _take_environment(order["env"])
    os.chdir(order["cwd"])
    os.umask(order["umask"])
    resource.setrlimit(resource.RLIMIT_NOFILE, order["open_files"])
    if order["new_session"]:
        os.setsid()
    _leave(_run(*order["words"]))


def _take_streams(streams):
    def stream(descriptor, mode, errors, buffering=-1):
        return open(descriptor, mode, buffering, errors=errors, newline="\n", closefd=False)

    for own, given in enumerate(streams):
        os.dup2(given, own)
        os.close(given)
    sys.stdin = sys.__stdin__ = stream(0, "r", "surrogateescape")
    sys.stdout = sys.__stdout__ = stream(1, "w", "surrogateescape")
    sys.stderr = sys.__stderr__ = stream(2, "w", "backslashreplace", buffering=1)


def _take_environment(env):
    """Also where /proc/PID/environ shows it, since the daemon reads a supervisor's there."""
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    ctypes.memmove(start, _packed(env).ljust(end - start, b"\0"), end - start)


def _run(name, *arguments):
    """As `python -m`. Returns the exit status."""
    spec = importlib.util.find_spec(name)
    sys.argv = [spec.origin, *arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__spec__, main.__file__ = spec, spec.origin
    try:
        exec(spec.loader.get_code(name), vars(main))
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            raise
        return leaving.code or 0
    return 0


def _leave(status):
    """Does what an interpreter does last, except to free its objects, which copies every page."""
    threading._shutdown()
    _run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        if not stream.closed:
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    _preload()
    _become(*_serve(socket.socket(fileno=os.dup(0))))
