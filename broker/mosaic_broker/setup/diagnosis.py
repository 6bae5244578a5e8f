"""Names the cause of a command's failure in a rehearsal, and its fix."""

import re
import shlex
import shutil
import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from mosaic_broker.config.model import Business, Project
from mosaic_broker.host import destinations, processes
from mosaic_broker.host.destinations import Destination
from mosaic_broker.landing.rehearsals import Problem
from mosaic_broker.launcher.scripts import Ended
from mosaic_broker.setup import builds
from mosaic_schema.egress import RefuseHost

_NAME = r"([\w.+-]+)"
#: How shells, make, env and the usual runtimes say that there is no such program.
_NO_PROGRAM = re.compile(
    rf"(?m): {_NAME}: (?:command )?not found|^(?:\S*make\S*|\S*env): \W?{_NAME}\W?: No such file"
    rf"|\"{_NAME}\": executable file not found|spawn(?:Sync)? {_NAME} ENOENT"
    rf"|linker `{_NAME}` not found|Cannot run program \"{_NAME}\""
)
_NO_CONNECTION = re.compile(r"(?i)refused|(could ?n.t|failed to|unable to|cannot) connect")
_ON_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1)\W{0,4}(?:port\W)?(\d{2,5})\b")
_SHOWN = 5


def hosts_wanted(ended: Ended, allowed: list[str]) -> list[RefuseHost]:
    """Those that the proxy refused, and servers on the machine's loopback, which go round it."""
    wanted = list(ended.traffic.refused)
    entries = list(map(destinations.entry, allowed))
    if ended.traffic.used is not None and _NO_CONNECTION.search(ended.output):
        named = set(map(int, _ON_LOOPBACK.findall(ended.output)))
        served = {each.port for each in processes.tcp_sockets() if not each.peer_port}
        for port in sorted(named & served):
            server = Destination("127.0.0.1", port)
            if not destinations.allows(entries, server):
                wanted.append(RefuseHost(str(server)))
    return wanted


def private_addresses(place: Destination) -> list[Destination]:
    """Where it is, or leads to, the operator's own machine or network."""
    addresses = [place.address] if place.address else []
    if not addresses:
        with suppress(OSError):
            found = socket.getaddrinfo(place.host, None, type=socket.SOCK_STREAM)
            addresses = list(dict.fromkeys(ip_address(each[4][0]) for each in found))
    private = (address for address in addresses if not destinations.is_public(address))
    return [place._replace(host=str(address)) for address in private]


def paths_wanted(ended: Ended, checkout: Path) -> list[Path]:
    """Those outside the checkout that `sandbox.readOnly` could show. A program needs its folder."""
    wanted = []
    for path in map(Path, ended.hidden):
        if path.parent.name == "bin" and not Path.home().is_relative_to(path.parent.parent):
            path = path.parent.parent
        if not (path.is_relative_to(checkout) or checkout.is_relative_to(path)):
            wanted.append(path)
    return list(dict.fromkeys(wanted))[:_SHOWN]


def problems(
    ended: Ended,
    hosts: list[RefuseHost],
    business: Business,
    project: Project,
    checkout: Path,
    branch: str,
) -> list[Problem]:
    """At least one. Where nothing in the sandbox is to blame, the branch fails by itself."""
    command = f"`{ended.script}`"
    found = [*_of_hosts(command, hosts, business), *_of_paths(ended, business, checkout, branch)]
    if ended.status is None:
        cause = f"{command} was still running at the deadline."
        fix = f"Raise `suites.deadline` in {business.path}, or shorten it."
        return [*found, Problem(cause, fix)]
    found += _of_programs(ended, project)
    if ended.traffic.unreachable:
        cause = f"{command} failed, and {ended.traffic.unreachable}"
        found.append(Problem(cause, "Check that host and your network, and run it again."))
    if found:
        return found
    if ended.script in project.settings.suites:
        cause = f"The tests fail on {branch} itself: {command} ended with status {ended.status}."
        fix = f"Mend {branch} and push it. If packages are missing, correct `workspace.setup`."
    else:
        cause = f"The install step fails on {branch}: {command} ended with status {ended.status}."
        fix = "Correct `workspace.setup`, as with `busctl setup --prepare COMMAND`."
    return [Problem(cause, f"{fix} {other_commands(project)}".strip())]


def other_commands(project: Project) -> str:
    """A sentence, if the project's files call for other commands than it has."""
    found = builds.find(project.root)
    configured = (project.settings.workspace_setup, project.settings.suites)
    if not found.suites or (found.setup, found.suites) == configured:
        return ""
    flags = [word for line in found.setup for word in ("--prepare", line)]
    flags += [word for line in found.suites for word in ("--suite", line)]
    return f"The project's files suggest: busctl setup {shlex.join(flags)}"


def _of_hosts(command: str, hosts: list[RefuseHost], business: Business) -> Iterator[Problem]:
    if hosts:
        named = ", ".join(f"{h.name} at {h.host}" if h.name else h.host for h in hosts)
        flags = " ".join(f"--allow {each.host}" for each in hosts)
        yield Problem(
            f"{command} was refused a host that `network.allow` lacks: {named}.",
            f"Run `busctl setup {flags}`, or add it in {business.path}.",
        )


def _of_paths(ended: Ended, business: Business, checkout: Path, branch: str) -> Iterator[Problem]:
    if outside := paths_wanted(ended, checkout):
        yield Problem(
            f"`{ended.script}` needs {', '.join(map(str, outside))}, which a sandbox hides.",
            f"If the agents may read it, add it to `sandbox.readOnly` in {business.path}, and name "
            "it by its whole path: a run has another HOME. A tool's folder can also go on PATH.",
        )
    inside = (Path(path) for path in ended.hidden if Path(path).is_relative_to(checkout))
    if names := [str(path.relative_to(checkout)) for path in inside][:_SHOWN]:
        yield Problem(
            f"`{ended.script}` looks for {', '.join(names)} in your checkout, which a sandbox "
            f"hides. It has only what is on {branch}.",
            "Commit and push it, or make it in `workspace.setup`. Name it by a relative path.",
        )


def _of_programs(ended: Ended, project: Project) -> Iterator[Problem]:
    names = (name for groups in _NO_PROGRAM.findall(ended.output) for name in groups if name)
    if missing := [name for name in dict.fromkeys(names) if not shutil.which(name)][:_SHOWN]:
        fix = "Install it and put it on PATH, or install it in `workspace.setup`."
        yield Problem(
            f"`{ended.script}` needs the program {', '.join(missing)}, which is not on your PATH.",
            f"{fix} {other_commands(project)}".strip(),
        )
