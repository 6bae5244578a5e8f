"""A command, and the descriptors that its sandbox needs at each start."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from mosaic_broker.launching import seccomp
from mosaic_schema.runs import Guards

if TYPE_CHECKING:
    from mosaic_broker.proxy.serving import Proxy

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
def guarded(command: Command, proxy: "Proxy | None") -> Iterator[tuple[list[str], list[int]]]:
    """The whole command line, and the descriptors that it names. Start it within the block."""
    argv, descriptors = list(command.argv), []
    with ExitStack() as stack:
        if command.guards.sealed and proxy:
            ours, theirs = socket.socketpair()
            proxy.await_listeners(ours)
            descriptors.append(stack.enter_context(theirs).fileno())
            addresses, inside = " ".join(map(str, proxy.addresses)), argv.index("--") + 1
            argv[inside:inside] = (
                sys.executable,
                "-IS",
                "-c",
                _OPENER,
                str(descriptors[0]),
                addresses,
            )
        if command.guards.seccomp:
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with open(writing, "wb") as pipe:
                pipe.write(seccomp.program())
            descriptors.append(reading)
            argv[1:1] = "--seccomp", str(reading)
        yield argv, descriptors
