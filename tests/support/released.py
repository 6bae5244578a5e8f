"""The released version, installed from git's history."""

import subprocess
import sys
import sysconfig
import tomllib

from tests.support.ordinary import CHECKOUT
from tests.support.packages import missing

RELEASED = "7dff39e"


def install(root):
    """The folder of its executables. It shares today's dependencies, and none of today's code."""
    archive = ["git", "-C", CHECKOUT, "archive", "--output", root / "source.tar", RELEASED]
    if subprocess.run(archive, capture_output=True).returncode:
        missing(f"needs the commit {RELEASED}: run `git fetch --unshallow`")
    subprocess.run(["tar", "-xf", "source.tar"], cwd=root, check=True)
    return bare_environment(root, root)


def bare_environment(root, source):
    """The folder of the executables of `source`, in a Python that loads nothing else at start."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / "venv"], check=True)
    paths = [
        *(source / part for part in ("schema", "client", "broker")),
        sysconfig.get_path("purelib"),
    ]
    (next(root.glob("venv/lib/*/site-packages")) / "source.pth").write_text(
        "\n".join(map(str, paths))
    )
    scripts = root / "venv/bin"
    for name, entry in tomllib.loads((source / "pyproject.toml").read_text())["project"][
        "scripts"
    ].items():
        code = f"import sys, {(module := entry.partition(':')[0])}; sys.exit({module}.main())"
        (scripts / name).write_text(f"#!{scripts / 'python'}\n{code}\n")
        (scripts / name).chmod(0o755)
    return scripts
