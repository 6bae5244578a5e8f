"""Whether bubblewrap can confine a run on this machine."""

import shutil
import subprocess

from mosaic_schema.errors import LaunchRefused

NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")

_OR = "or launch with --unconfined, which records the run as advisory."


def require() -> str:
    """The path of a `bwrap` that works. If none does, the refusal names both remedies."""
    if not (bwrap := shutil.which("bwrap")):
        raise LaunchRefused(f"bubblewrap is not installed. Install the package bubblewrap, {_OR}")
    trial = [bwrap, *NAMESPACES, "--ro-bind", "/", "/", "--proc", "/proc", bwrap, "--version"]
    tried = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if tried.returncode:
        raise LaunchRefused(
            f"bubblewrap cannot make a sandbox here ({tried.stderr.strip()}). "
            f"Allow it unprivileged user namespaces, {_OR}"
        )
    return bwrap
