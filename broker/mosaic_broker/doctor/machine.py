"""Runs every check, and has those of the kernel, programs, folders, daemon and systemd units."""

import os
import queue
import re
import shlex
import shutil
import socket
import stat
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from mosaic_broker.config import loading
from mosaic_broker.doctor import Finding, cause_and_fix, teams
from mosaic_broker.host import handover, scopes, service
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places, bus_file, reports_file
from mosaic_broker.host.processes import pidfd_open, user_name
from mosaic_broker.launcher.sandbox import require_bubblewrap
from mosaic_broker.server.identity import SO_PEERPIDFD
from mosaic_schema import __version__
from mosaic_schema.errors import DaemonUnreachable, InvalidConfiguration, Refusal
from mosaic_schema.runs import TeamStatus

_NETWORK_FILE_SYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "9p", "afs", "ceph", "lustre", "glusterfs", "gpfs"}
    | {"sshfs", "rclone", "s3fs", "gcsfuse", "davfs", "ceph-fuse", "vboxsf"}
)

LINGER = Path("/var/lib/systemd/linger")
RELOAD = "Run `busctl reload`."

_ANSWER_SECONDS = 10.0


def examine(places: Places) -> list[Finding]:
    """Every check runs, whatever the others found."""
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "kernel": kernel,
        "bubblewrap": sandbox,
        "tmux": tmux,
        "path": first_on_path,
        "configuration": lambda: teams.configuration(places),
        "runtime": lambda: runtime(places),
        "permissions": lambda: permissions(places),
        "data root": lambda: file_system(data_root(places), _mounts()),
        "daemon": lambda: daemon(places),
        "service": lambda: units(places),
        "systemd": failed_units,
        "linger": lambda: linger(LINGER, user_name()),
    }
    findings: list[Finding] = []
    for name, check in checks.items():
        try:
            findings.extend(check())
        except Refusal as refusal:
            findings.append(Finding(name, "fail", *cause_and_fix(refusal)))
        except OSError as error:
            fix = "Give this user access, then run `busctl doctor` again."
            findings.append(Finding(name, "fail", f"It cannot be examined: {error}.", fix))
    operator = (
        "Any process of this user outside a run counts as the operator, "
        "including an agent that was started by hand or by an editor."
    )
    return [*findings, Finding("operator", "info", operator, "Start agents with `busctl launch`.")]


def kernel() -> Iterator[Finding]:
    release = f"Linux {os.uname().release}"
    try:
        os.close(pidfd_open(os.getpid()))
    except OSError as error:
        problem = f"{release} gives no pidfd ({error.strerror}), so no caller can be identified."
        yield Finding("kernel", "fail", problem, "Use Linux 5.3 or later, and allow pidfd_open.")
        return
    ours, theirs = socket.socketpair()
    with ours, theirs:
        try:
            os.close(ours.getsockopt(socket.SOL_SOCKET, SO_PEERPIDFD))
        except OSError:
            problem = f"{release} lacks SO_PEERPIDFD, so a caller is pinned just after it connects."
            yield Finding("kernel", "info", problem, "Linux 6.5 or later closes that gap.")
        else:
            yield Finding("kernel", "ok", f"{release} has pidfds and SO_PEERPIDFD.")


def sandbox() -> Iterator[Finding]:
    yield Finding("bubblewrap", "ok", f"{require_bubblewrap()} can make a sandbox.")


def tmux() -> Iterator[Finding]:
    if found := shutil.which("tmux"):
        yield Finding("tmux", "ok", f"{found} can hold detached runs.")
    else:
        problem = "tmux is missing. `launch --detach`, `up` and launches by the daemon need it."
        yield Finding("tmux", "warn", problem, "Install the package tmux.")


def first_on_path() -> Iterator[Finding]:
    ours = service.installed_script("busctl")
    first = next(iter(handover.on_path()), None)
    fix = f"Put {ours.parent} first on PATH, or use `mosaic-busctl`."
    if first is None:
        yield Finding("path", "warn", "There is no busctl on PATH.", fix)
    elif ours.samefile(first):
        yield Finding("path", "ok", f"The first busctl on PATH is this one, {first}.")
    else:
        whose = "another installation's" if handover.is_ours(first) else "another program"
        yield Finding("path", "warn", f"The first busctl on PATH, {first}, is {whose}.", fix)


def runtime(places: Places) -> Iterator[Finding]:
    places.check_runtime()
    given = os.environ.get("XDG_RUNTIME_DIR", "").strip()
    if Path(given) == places.runtime.parent:
        yield Finding("runtime", "ok", f"The sockets belong in {places.runtime}.")
    else:
        problem = f"XDG_RUNTIME_DIR is unset, so this shell looks for sockets in {places.runtime}."
        yield Finding("runtime", "warn", problem, "Set it to the folder that the daemon uses.")


def permissions(places: Places) -> Iterator[Finding]:
    root = data_root(places)
    sockets = (places.agent_socket, places.operator_socket)
    private = [bus_file(root).parent, reports_file(root).parent, root / "homes"]
    private += [*sockets, *(path.parent for path in sockets)]
    # Nobody else can reach what lies in a closed folder, whatever its own mode.
    closed = places.config.exists() and not places.config.stat().st_mode & 0o011
    settings = [root, places.config]
    if not closed:
        settings += sorted(places.config.rglob("*"))
    findings = [
        *(_exposure(path, 0o077, "is open to other users", "go-rwx") for path in private),
        *(_exposure(path, 0o022, "can be changed by other users", "go-w") for path in settings),
    ]
    yield from filter(None, findings)
    if not any(findings):
        yield Finding("permissions", "ok", "Other users can change no setting and read no record.")


def file_system(root: Path, mounts: str) -> Iterator[Finding]:
    """`mounts` is a table in the form of /proc/self/mounts."""
    kinds = {}
    for _, escaped, kind, *_ in (line.split(" ") for line in mounts.split("\n") if line):
        point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped)
        kinds[Path(point)] = kind.removeprefix("fuse.")
    kind = next((kinds[folder] for folder in (root, *root.parents) if folder in kinds), "unknown")
    fix = "Stop the daemon, move the folder to a local disk, and set `dataRoot` in config.json."
    if kind in _NETWORK_FILE_SYSTEMS:
        problem = f"{root} is on a network file system ({kind}), where SQLite's WAL is unsafe."
        yield Finding("data root", "fail", problem, fix)
    elif kind in ("tmpfs", "ramfs"):
        yield Finding("data root", "warn", f"{root} is in memory, and a reboot empties it.", fix)
    else:
        yield Finding("data root", "ok", f"{root} is on a local file system ({kind}).")


def data_root(places: Places) -> Path:
    try:
        return loading.data_root(places)
    except InvalidConfiguration:  # The configuration check reports it.
        return places.data.resolve()


def _mounts() -> str:
    return os.fsdecode(Path("/proc/self/mounts").read_bytes())


def _exposure(path: Path, forbidden: int, problem: str, change: str) -> Finding | None:
    if not path.exists():
        return None
    found = path.stat()
    word = shlex.quote(str(path))
    if found.st_uid not in (0, os.geteuid()):
        fix = f"Run `chown {user_name()} {word}` as root."
        return Finding("permissions", "fail", f"{path} belongs to another user.", fix)
    if found.st_mode & forbidden:
        cause = f"{path} {problem} (mode {stat.S_IMODE(found.st_mode):04o})."
        return Finding("permissions", "fail", cause, f"Run `chmod {change} {word}`.")
    return None


def daemon(places: Places, seconds: float = _ANSWER_SECONDS) -> Iterator[Finding]:
    restart = f"Restart it: `systemctl --user restart {service.SERVICE}` if it is a service."
    try:
        team = _status_within(places, seconds)
    except DaemonUnreachable:
        fix = "Start `mosaic-busd`, or hand it to systemd with `busctl service install`."
        yield Finding("daemon", "warn", f"No daemon answers on {places.operator_socket}.", fix)
        return
    except queue.Empty:
        problem = f"The socket is there, but no answer came in {seconds:g} seconds."
        fix = f"See in the daemon's log whether it is still starting. {restart}"
        yield Finding("daemon", "fail", problem, fix)
        return
    yield Finding("daemon", "ok", f"mosaic-busd {team.version} answers, as pid {team.pid}.")
    if team.version != __version__:
        fix = f"{restart} Else run `kill {team.pid}`, and then `busctl setup`."
        yield Finding("daemon", "warn", f"This busctl is of version {__version__}.", fix)
    if team.reload_needed:
        problem = "Configuration files have changed since the daemon read them."
        yield Finding("daemon", "warn", problem, RELOAD)


def units(places: Places) -> Iterator[Finding]:
    unit = service.unit_folder(places) / service.SERVICE
    fix = "Run `busctl service install`."
    if not service.is_ours(unit):
        yield Finding("service", "info", "busctl has not installed the systemd service.", fix)
    elif service.start_line(service.installed_script("mosaic-busd")).encode() in unit.read_bytes():
        yield Finding("service", "ok", f"{unit} starts this installation.")
    else:
        yield Finding("service", "warn", f"{unit} starts another installation.", fix)


def failed_units() -> Iterator[Finding]:
    asking = ["systemctl", "--user", "is-failed", "--quiet", *service.UNITS]
    if scopes.has_manager() and subprocess.run(asking, capture_output=True).returncode == 0:
        problem = "systemd has given up on the service. `journalctl --user -u mosaic-bus` says why."
        restart = f"systemctl --user restart {' '.join(service.UNITS)}"
        fix = f"systemctl --user reset-failed 'mosaic-bus.*' && {restart}"
        yield Finding("service", "fail", problem, f"Mend that, then run `{fix}`.")


def linger(folder: Path, user: str) -> Iterator[Finding]:
    if (folder / user).exists():
        yield Finding("linger", "ok", f"The services of {user} go on after logging out.")
    else:
        problem = "Logging out stops the service and the runs it started, and removes the sockets."
        yield Finding("linger", "warn", problem, f"Run `loginctl enable-linger {user}`.")


def _status_within(places: Places, seconds: float) -> TeamStatus:
    """Raises `queue.Empty` on silence: systemd accepts connections even for a daemon that hangs."""
    answers: queue.Queue[TeamStatus | Exception] = queue.Queue()

    def ask() -> None:
        try:
            with LocalBus(places) as bus:
                answers.put(bus.status())
        except Exception as error:
            answers.put(error)

    threading.Thread(target=ask, daemon=True).start()
    answer = answers.get(timeout=seconds)
    if isinstance(answer, Exception):
        raise answer
    return answer
