"""Runs a project's own shell commands, its set-up and its suites, with no secret and no bus.

That takes a process of its own, which is given a `Job` on stdin. It has the environment of the
operator's shell, builds the sandbox from that, and carries the proxy, so that the daemon never
carries such traffic. It passes the commands' output on to stderr. On stdout it writes a line of
JSON as each command begins, and one as it ends. The first that fails is the last.

A command that exhausts memory or processes must cost only itself, and never the daemon that started
the runner. So where systemd answers, the runner moves into a scope of its own, with the limits of a
detached run. Everywhere, its commands are the kernel's first choice when memory runs out.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace

from mosaic_broker.config.variables import settings_of
from mosaic_broker.host import children, files, processes, scopes
from mosaic_broker.host.scopes import Limits
from mosaic_broker.host.waiting import background_tasks
from mosaic_broker.launcher import confinement, environment
from mosaic_broker.launcher.commands import Command, guarded
from mosaic_broker.launcher.proxy.policies import Policy, Traffic
from mosaic_broker.launcher.proxy.server import Proxy, open_proxy
from mosaic_broker.launcher.sandbox import Sandbox
from mosaic_schema.errors import LaunchRefused, Refusal
from mosaic_schema.runs import LaunchPlan

RUNNER = processes.module_command("mosaic_broker.launcher.scripts")

#: The runner's argument once it is in its own scope.
_IN_SCOPE = "--in-scope"
_OUT_OF_MEMORY = "\nIt ran out of memory. The operator can raise `limits.memoryMegabytes`.\n"
_OUTPUT_BYTES = 16 * 1024
_MISSING = re.compile(r"(?i)no such|not found|not exist|can(not|'t)|could not|denied|ENOENT|unable")
_WORD = re.compile(r"[^\s'\"`\u2018\u2019:;,()<>\[\]\0]+")


class Job(Struct, kw_only=True):
    plan: LaunchPlan
    scripts: list[str]
    #: For all of them together.
    seconds: float
    #: The hosts that they may reach.
    allowed: list[str]
    #: The top of the working tree, the folder in it where they start, and the operator's own top.
    tree: str
    cwd: str
    checkout: str
    #: None runs them unconfined, as the operator has asked a whole launch to be.
    home: str | None
    writable: list[str]
    read_only: list[str] = []
    #: The folder of the sockets, and a local remote. Both stay out of reach.
    runtime: str
    remote: str | None


class Began(Struct, tag=True):
    script: str


class Ended(Struct, tag=True):
    script: str
    #: None if it was stopped at the deadline.
    status: int | None
    seconds: float
    #: Only the end, if it was long.
    output: str
    traffic: Traffic
    #: Paths that its output says are missing, and which the operator has and the sandbox lacks.
    hidden: list[str]


class NotStarted(Struct, tag=True):
    reason: str


def reports(out: bytes) -> list[Began | Ended | NotStarted]:
    """From as much as the runner has written so far."""
    lines = out.split(b"\n")[:-1]
    return [msgspec.convert(json.loads(line), Began | Ended | NotStarted) for line in lines]


def endings(out: bytes, status: int | None, errors: str = "") -> list[Ended]:
    """From a runner that has exited. Raises LaunchRefused if it could not do its job."""
    found = reports(out)
    if found and isinstance(found[-1], NotStarted):
        raise LaunchRefused(found[-1].reason)
    if status != 0:
        said = errors.strip().rpartition("\n")[2]
        raise LaunchRefused(f"The process that runs the project's commands died. {said} Try again.")
    return [each for each in found if isinstance(each, Ended)]


async def _run(job: Job, limits: Limits | None) -> None:
    deadline = trio.current_time() + job.seconds
    shell, sandbox = _shell(job)
    policy = Policy(sealed=True, allowed=job.allowed)
    async with open_proxy(policy) if shell.guards.sealed else nullcontext() as proxy:
        for script in job.scripts:
            _report(Began(script))
            began = time.monotonic()
            child = _start(shell._replace(argv=[*shell.argv, script]), proxy, limits)
            status, output = await _follow(child, deadline)
            if status and limits and limits.ran_out_of_memory:
                output += _OUT_OF_MEMORY
            traffic = proxy.permits.take_traffic() if proxy else Traffic()
            hidden = _hidden_in(output, sandbox, job) if sandbox and status != 0 else []
            _report(Ended(script, status, time.monotonic() - began, output, traffic, hidden))
            if status != 0:
                return


def _shell(job: Job) -> tuple[Command, Sandbox | None]:
    """The command to which a script is added."""
    plan, checkout = job.plan, Path(job.checkout)
    if not job.home:
        env = environment.inherited(plan, confined=False)
        return Command(["sh", "-c"], env, job.cwd, confined=False), None
    remote = Path(job.remote) if job.remote else None
    sandbox = confinement.sandbox_for(Path(job.runtime), plan, [checkout], remote)
    for path in job.writable:
        sandbox.mount(Path(path), writable=True)
    for path in job.read_only:
        sandbox.mount(Path(path), writable=False)
    secrets = [*plan.withheld, *plan.credentials.values()]
    env = environment.inherited(replace(plan, withheld=secrets), confined=True)
    env["PATH"] = environment.search_path(checkout, Path(job.tree))
    home = Path(job.home)
    shell = Command(["sh", "-c"], env, job.cwd, confined=True)
    shell = confinement.confine(sandbox, plan, shell, home, home)
    confinement.prepare_homes(home, home, sealed=shell.guards.sealed)
    return shell, sandbox


def _start(command: Command, proxy: Proxy | None, limits: Limits | None) -> subprocess.Popen[bytes]:
    def before_exec() -> None:
        if limits:
            limits.join()
        with suppress(OSError):  # Some containers forbid it.
            Path("/proc/self/oom_score_adj").write_text("1000")

    with guarded(command, proxy) as (argv, descriptors):
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=command.env,
            cwd="/" if command.confined else command.cwd,
            pass_fds=descriptors,
            preexec_fn=before_exec,
        )


async def _follow(child: subprocess.Popen[bytes], deadline: float) -> tuple[int | None, str]:
    """Its status, or None if it was killed at the deadline, and the end of its output."""
    assert child.stdout
    pipe = child.stdout.fileno()
    os.set_blocking(pipe, False)
    output = bytearray()

    async def drain() -> bool:
        """Passes on what is in the pipe. Returns whether more may come."""
        try:
            while data := os.read(pipe, 1 << 16):
                output.extend(data)
                del output[:-_OUTPUT_BYTES]
                with suppress(OSError):
                    files.write_all(2, data)
                await trio.lowlevel.checkpoint()
        except BlockingIOError:
            return True
        return False

    async def keep_draining() -> None:
        while await drain():
            await trio.lowlevel.wait_readable(pipe)

    # Its exit ends it, and not the end of its output, which a server that it started may hold.
    with child:
        with trio.move_on_at(deadline):
            async with background_tasks() as tasks:
                tasks.start_soon(keep_draining)
                await children.exited(child)
            await drain()
        status = child.poll()
        if status is None:
            processes.kill_descendants()
        else:
            status = processes.shell_status(status)
    return status, output.decode(errors="replace")


def _hidden_in(output: str, sandbox: Sandbox, job: Job) -> list[str]:
    """A path in the sandbox's home or in its tree stands for the operator's of that name."""
    counterparts = {job.home or "": Path.home(), job.tree: Path(job.checkout)}
    found = []
    complaints = " ".join(filter(_MISSING.search, output.splitlines()))
    for word in dict.fromkeys(_WORD.findall(complaints)):
        path = Path(os.path.normpath(os.path.join(job.cwd, word.rstrip("."))))
        for ours, theirs in counterparts.items():
            if path.is_relative_to(ours) and not os.path.lexists(path):
                path = theirs / path.relative_to(ours)
        if os.path.exists(path) and sandbox.lacks(path):
            found.append(str(path))
    return list(dict.fromkeys(found))


def _report(report: Began | Ended | NotStarted) -> None:
    print(files.as_json(report).decode(), flush=True)


def _enter_scope(job: Job) -> Limits | None:
    """Where systemd answers, this process starts again in a scope, with its id and its pipes."""
    if _IN_SCOPE in sys.argv:
        settings = settings_of(job.plan.variables)
        return Limits.set(settings.memory_megabytes, settings.processes)
    if scopes.has_manager():
        with tempfile.TemporaryFile() as given:
            given.write(files.as_json(job))
            given.seek(0)
            os.dup2(given.fileno(), 0)
        argv = [*scopes.for_run("scripts"), *RUNNER, _IN_SCOPE]
        os.execvp(argv[0], argv)
    return None


def _main() -> None:
    processes.prctl(processes.PR_SET_PDEATHSIG, signal.SIGKILL)
    job = msgspec.convert(json.load(sys.stdin), Job)
    try:
        trio.run(_run, job, _enter_scope(job))
    except Refusal as refusal:
        _report(NotStarted(refusal.message))
    except OSError as error:
        _report(NotStarted(f"The project's commands could not start: {error}. Put that right."))


if __name__ == "__main__":
    _main()
