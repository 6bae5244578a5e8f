"""A confined run's view of the file system: an allow-list, as arguments for bubblewrap.

A sandbox starts with the system's programs and nothing of the user's. Callers add mounts in any
order, and `arguments` completes them: it masks what is protected but lies within something shown,
makes each folder above a mount a mount point so that it cannot be renamed, and sorts them from the
top down. A mount is always at its real path, and each link on the way there is made again.

`require_bubblewrap` checks that this machine can make a sandbox at all.
"""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from mosaic_broker.host.children import captured
from mosaic_schema.errors import LaunchRefused

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store"),
    *("/etc/resolv.conf", "/var/lib/ca-certificates", "/sys/devices/system/cpu"),
    "/run/current-system",  # NixOS's link to its programs.
)
_PRIVATE = ("/tmp", "/var/tmp", "/run")
# File modes keep these from a user's run. They do not keep them from root's.
_ROOTS_SECRETS = ("shadow*", "gshadow*", "ssh/ssh_host_*_key", "ssl/private", "credstore*")
_MOST_LINKS = 40
_MASKED_FILE = ("--ro-bind", os.devnull)

NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")

_OR = "or launch with --unconfined, which records the run as advisory."
#: Ubuntu sets this from 24.04 on, and then only a program with a profile gets a user namespace.
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR = """\
AppArmor restricts user namespaces on this machine. As root, save this as /etc/apparmor.d/bwrap:

abi <abi/4.0>,
include <tunables/global>
profile bwrap {bwrap} flags=(unconfined) {{
  userns,
}}

Then run `apparmor_parser --replace /etc/apparmor.d/bwrap` as root"""


class Sandbox:
    """`protected` must stay out of reach whole. `private` (the operator's home) must not be shown
    whole, though something in it may be.
    """

    def __init__(self, protected: Iterable[Path], private: Iterable[Path]) -> None:
        self._protected = [path.resolve() for path in protected]
        self._private = [path.resolve() for path in private]
        #: Each mount point, with the option that makes it and that option's source.
        self._mounts: dict[Path, tuple[str, ...]] = {Path(path): ("--tmpfs",) for path in _PRIVATE}
        self._mounts |= {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",)}
        self.show_programs(map(Path, SYSTEM))

    def show_programs(self, paths: Iterable[Path]) -> None:
        """Read-only, and only those that exist. Anything protected within them is masked."""
        for real in map(self._reach, filter(Path.exists, dict.fromkeys(paths))):
            if not self._is_read_only(real):
                self._mounts.setdefault(real, ("--ro-bind", str(real)))

    def show_tools(
        self, shown: Iterable[Path], hidden: Iterable[Path], links: Iterable[Path]
    ) -> None:
        """Call it last: what is shown for another reason stays as it is, with nothing `hidden`."""
        # True for a path to show, and False for one to hide.
        wanted = dict.fromkeys((path.resolve() for path in hidden), False)
        wanted |= dict.fromkeys(map(self._reach, shown), True)
        ours: set[Path] = set()
        for path in sorted(wanted, key=lambda path: len(path.parts)):
            if path in self._mounts or any(map(path.is_relative_to, self._protected)):
                continue
            around = self._nearest_mount(path)
            if not wanted[path]:
                if around in ours and self._is_read_only(path):
                    self._hide(path)
            elif not self.shows(path) and path not in self._private:
                self._mounts[path] = ("--ro-bind-try", str(path))
                ours.add(path)
        for link in dict.fromkeys(links):
            self._reach(link)

    def mount(self, path: Path, *, writable: bool) -> None:
        """A place of the run's own, which may lie within a protected folder."""
        real = self._reach(path)
        self._mounts[real] = ("--bind" if writable else "--ro-bind", str(real))

    def grant(self, path: Path, *, writable: bool, why: str) -> None:
        """A path that somebody asked for. `why` names the setting, for the refusal."""
        real = path.resolve()
        if not real.exists():
            raise LaunchRefused(f"{path} ({why}) does not exist. Create it, or remove the setting.")
        if kept := self._overlap(real):
            raise LaunchRefused(
                f"{path} ({why}) overlaps {kept}, which no run may reach. "
                "Name a narrower folder, or move one of the two."
            )
        self.mount(path, writable=writable)

    def place(self, target: Path, *option: str) -> None:
        """Puts at `target` something other than the host's file of that name."""
        self._mounts[target] = option

    def writable(self) -> list[Path]:
        return [path for path, option in self._mounts.items() if option[0].startswith("--bind")]

    def shows(self, path: Path) -> bool:
        real = path.resolve()
        return self._mount_kind(real) == "--bind" or self._is_read_only(real)

    def lacks(self, path: Path) -> bool:
        """Whether it is out of sight, and `grant` could show it."""
        real = path.resolve()
        there = any(mount.is_relative_to(real) for mount in self._mounts if self.shows(mount))
        special = self._mount_kind(real) in ("--proc", "--dev")
        masked = self._mounts.get(real) == _MASKED_FILE
        return masked or not (there or special or self.shows(real) or self._overlap(real))

    def arguments(self, cwd: Path, *, network: bool, tmp_megabytes: int | None = None) -> list[str]:
        self._mask()
        read_only = ["/", "/run", *map(str, self._pin())]
        size = ["--size", str(tmp_megabytes * 2**20)] if tmp_megabytes else []
        if size:
            self._mounts.setdefault(Path("/dev/shm"), ("--tmpfs",))
            read_only.append("/dev")
        arguments = [*NAMESPACES, "--die-with-parent"]
        if not network:
            arguments.append("--unshare-net")
        for target in sorted(self._mounts, key=lambda path: len(path.parts)):
            option = self._mounts[target]
            # A link within a bound folder is there already.
            if option[0] != "--symlink" or self._mount_kind(target.parent) in ("", "--tmpfs"):
                if option[0] == "--tmpfs":
                    arguments += size
                arguments += [*option, str(target)]
        remounts = (word for folder in read_only for word in ("--remount-ro", folder))
        return [*arguments, *remounts, "--chdir", str(cwd)]

    def _overlap(self, real: Path) -> Path | None:
        for kept in (*self._protected, *self._private):
            if kept.is_relative_to(real) or (kept in self._protected and real.is_relative_to(kept)):
                return kept
        return None

    def _pin(self) -> list[Path]:
        """Keeps a run from renaming a folder above a mount, and putting its own in that place.

        A mount point cannot be renamed, so each such folder becomes one. Returns those that hold
        nothing but the way to mounts, and are to be made read-only.
        """
        scaffolding: list[Path] = []
        for target, (option, *_) in sorted(self._mounts.items()):
            for folder in (above for above in target.parents[::-1] if above not in self._mounts):
                top = self._nearest_mount(folder)
                around = self._mount_kind(folder)
                if around == "--tmpfs" and top not in scaffolding:
                    self._mounts[folder] = ("--tmpfs",)
                    scaffolding.append(folder)
                elif around == "--bind" and option != "--symlink":
                    self._mounts[folder] = ("--bind", str(folder))
        return scaffolding

    def _mask(self) -> None:
        secrets = (path for pattern in _ROOTS_SECRETS for path in Path("/etc").glob(pattern))
        for path in (*self._protected, *self._private, *(secrets if os.geteuid() == 0 else ())):
            if path not in self._mounts and self._is_read_only(path) and path.exists():
                self._hide(path)

    def _hide(self, path: Path) -> None:
        self._mounts[path] = ("--tmpfs",) if path.is_dir() else _MASKED_FILE

    def _is_read_only(self, path: Path) -> bool:
        """Whether a read-only mount already shows `path`, with no mask to come between."""
        for above in (path, *path.parents):
            if above in self._mounts:
                return self._mounts[above][0].startswith("--ro-bind")
            if above != path and (above in self._protected or above in self._private):
                return False
        return False

    def _nearest_mount(self, path: Path) -> Path | None:
        return next((above for above in (path, *path.parents) if above in self._mounts), None)

    def _mount_kind(self, path: Path) -> str:
        """The option of the mount that `path` lies in, such as `--tmpfs`. Else empty."""
        mount = self._nearest_mount(path)
        return self._mounts[mount][0] if mount else ""

    def _reach(self, path: Path) -> Path:
        """The real path. Each symbolic link on the way to it is recreated in the sandbox."""
        real, links = follow(path)
        for link in links:
            self._mounts.setdefault(link, ("--symlink", os.readlink(link)))
        return real


def follow(path: Path) -> tuple[Path, list[Path]]:
    """The real path, and each symbolic link on the way to it."""
    real, rest = "/", list(path.absolute().parts[1:])
    links: list[Path] = []
    while rest:
        step = os.path.normpath(os.path.join(real, rest.pop(0)))
        if not os.path.islink(step):
            real = step
        elif len(links) == _MOST_LINKS:
            raise LaunchRefused(f"{path} is a loop of symbolic links. Mend it.")
        else:
            links.append(Path(step))
            real, rest = "/", [*Path(real, os.readlink(step)).parts[1:], *rest]
    return Path(real), links


def require_bubblewrap() -> str:
    """The path of a `bwrap` that works. If none does, the refusal names both remedies."""
    if not (bwrap := shutil.which("bwrap")):
        raise LaunchRefused(f"bubblewrap is not installed. Install the package bubblewrap, {_OR}")
    trial = [bwrap, *NAMESPACES, "--ro-bind", "/", "/", "--proc", "/proc", bwrap, "--version"]
    tried = captured(trial)
    if tried.returncode:
        raise LaunchRefused(
            f"bubblewrap cannot make a sandbox here ({tried.stderr.strip()}). "
            f"{_remedy(Path(bwrap))}, {_OR}"
        )
    return bwrap


def can_bound_folders(bwrap: str) -> bool:
    """It can from version 0.7 on."""
    return "--size" in captured([bwrap, "--help"]).stdout


def _remedy(bwrap: Path) -> str:
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        return _APPARMOR.format(bwrap=bwrap.resolve())
    return "Allow it unprivileged user namespaces"
