"""Whether bubblewrap can confine a run on this machine."""

import shutil
import subprocess
from pathlib import Path

from mosaic_schema.errors import LaunchRefused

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


def require() -> str:
    """The path of a `bwrap` that works. If none does, the refusal names both remedies."""
    if not (bwrap := shutil.which("bwrap")):
        raise LaunchRefused(f"bubblewrap is not installed. Install the package bubblewrap, {_OR}")
    trial = [bwrap, *NAMESPACES, "--ro-bind", "/", "/", "--proc", "/proc", bwrap, "--version"]
    tried = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if tried.returncode:
        raise LaunchRefused(
            f"bubblewrap cannot make a sandbox here ({tried.stderr.strip()}). "
            f"{_remedy(Path(bwrap))}, {_OR}"
        )
    return bwrap


def can_bound_folders(bwrap: str) -> bool:
    """It can from version 0.7 on."""
    return b"--size" in subprocess.run([bwrap, "--help"], capture_output=True).stdout


def _remedy(bwrap: Path) -> str:
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        return _APPARMOR.format(bwrap=bwrap.resolve())
    return "Allow it unprivileged user namespaces"
