"""Runs one of a project's own shell commands, a set-up or a suite, behind a proxy of its own.

That takes a process of its own, so that the daemon never carries such traffic.
"""

import json
import signal
import subprocess
import sys
from contextlib import nullcontext

import msgspec

from mosaic_broker.host import processes, programs
from mosaic_broker.launching.commands import Command, guarded
from mosaic_broker.proxy.policies import Policy

#: It is given `order` on stdin.
RUNNER = programs.module("mosaic_broker.launching.scripts")


def order(command: Command, allowed: list[str]) -> bytes:
    return json.dumps(msgspec.to_builtins([command, allowed])).encode()


def _run(command: Command, allowed: list[str]) -> int:
    proxy = None
    if command.guards.sealed:
        from mosaic_broker.proxy.serving import Proxy

        proxy = Proxy(Policy(sealed=True, allowed=allowed))
    with proxy or nullcontext(), guarded(command, proxy) as (argv, descriptors):
        status = subprocess.call(
            argv, stdin=subprocess.DEVNULL, env=command.env, cwd=command.cwd, pass_fds=descriptors
        )
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    processes.prctl(processes.PR_SET_PDEATHSIG, signal.SIGKILL)
    sys.exit(_run(*msgspec.convert(json.load(sys.stdin), tuple[Command, list[str]])))
