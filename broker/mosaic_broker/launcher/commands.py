"""A command, and the two guards that its sandbox is given anew at each start.

Each guard is a descriptor, and so cannot be part of a command line that is worked out once. One is
the socket over which a sealed sandbox hands its listeners to the proxy. The other is a pipe with
the seccomp filter.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from mosaic_broker.launcher.proxy.server import Proxy
from mosaic_broker.launcher.seccomp import seccomp_filter
from mosaic_schema.runs import Guards

#: Runs first in a sealed sandbox: listens there, hands the listeners out, and becomes the command.
_OPENER = """\
import os, signal, socket, sys
listeners = []
for address in sys.argv[2].split():
    host, port = address.rsplit(":", 1)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        at = host.strip("[]"), int(port)
        listeners.append(socket.create_server(at, family=family, backlog=4096))
    except OSError:  # A low port, which can still be reached through the proxy.
        pass
with socket.socket(fileno=int(sys.argv[1])) as line:
    socket.send_fds(line, [b"."], [each.fileno() for each in listeners])
for number in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
try:
    os.execvp(sys.argv[3], sys.argv[3:])
except OSError as error:
    sys.exit(f"busctl: {sys.argv[3]}: {error.strerror}")
"""


class Command(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    cwd: str
    #: The first process is then bubblewrap, which kills the run if it gets a signal itself.
    confined: bool
    guards: Guards = Guards()


@contextmanager
def guarded(command: Command, proxy: Proxy | None) -> Iterator[tuple[list[str], list[int]]]:
    """The whole command line, and the descriptors that it names. Start it within the block."""
    argv = list(command.argv)
    descriptors = []
    with ExitStack() as stack:
        if command.guards.sealed and proxy:
            ours, theirs = socket.socketpair()
            proxy.await_listeners(ours)
            descriptors.append(stack.enter_context(theirs).fileno())
            addresses = " ".join(map(str, proxy.addresses))
            opener = [sys.executable, "-IS", "-c", _OPENER, str(theirs.fileno()), addresses]
            inside = argv.index("--") + 1
            argv[inside:inside] = opener
        if command.guards.seccomp:
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with open(writing, "wb") as pipe:
                pipe.write(seccomp_filter())
            descriptors.append(reading)
            argv[1:1] = ["--seccomp", str(reading)]
        yield argv, descriptors
