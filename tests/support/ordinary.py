"""Runs Python as an ordinary user, with an empty environment, from a copy of this installation.

`python -m tests.support.ordinary ARGUMENT...` also gives it the harnesses in .tools/node, and a
network that has only loopback. With `--toolchains` first, it also gets those in .tools/toolchains,
and a host name for a server of packages.
"""

import compileall
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.support.packages import missing, need

CHECKOUT = Path(__file__).parents[2]
NOBODY = 65534
#: The address leads to loopback, but is not one that a sandbox forwards. Only a proxy gets there.
PACKAGES_HOST, PACKAGES_ADDRESS = "packages.test", "0.0.0.0"
#: The ids of the tests that root's session has left to the ordinary user.
HANDED_OVER = pytest.StashKey[list[str]]()


def compile_product():
    """Neither a sandbox nor another user can cache bytecode, and would compile at every start."""
    for part in ("schema", "client", "broker"):
        compileall.compile_dir(CHECKOUT / part, quiet=2)


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def install_for_everyone(root):
    """This installation and its interpreter may lie in root's home, so a user needs a copy."""
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    python = sys.executable if os.geteuid() else shutil.which(version, path="/usr/bin")
    python = python or missing(f"needs /usr/bin/{version}")
    subprocess.run([python, "-m", "venv", "--without-pip", root / "venv"], check=True)
    packages = root / "venv" / "lib" / version / "site-packages"
    copying = {"copy_function": link_or_copy, "dirs_exist_ok": True}
    skipped = shutil.ignore_patterns("*.pth", "mypy*", "pip*", "atheris*", "*.pyi")
    shutil.copytree(sysconfig.get_path("purelib"), packages, ignore=skipped, **copying)
    compile_product()
    for part in ("schema", "client", "broker"):
        shutil.copytree(CHECKOUT / part, packages, dirs_exist_ok=True)
    for name in ("mosaic", "busctl", "mosaic-busctl", "mosaic-busd"):
        script = Path(sysconfig.get_path("scripts"), name).read_text()
        copy = root / "venv" / "bin" / name
        copy.write_text(f"#!{copy.with_name('python')}\n{script[script.index('import ') :]}")
        copy.chmod(0o755)
    shutil.copytree(CHECKOUT / "tests", root / "tests")
    shutil.copy(CHECKOUT / "pyproject.toml", root)


def install_toolchains(folder):
    """The user must own these files, to link each test's home to them."""
    copying = {"symlinks": True, "copy_function": link_or_copy if os.geteuid() else shutil.copy2}
    shutil.copytree(CHECKOUT / ".tools/toolchains", folder, **copying)
    harnesses = shutil.ignore_patterns("@anthropic-ai", "@earendil-works", "@openai", "@t3code")
    shutil.copytree(CHECKOUT / ".tools/node", folder / "node", ignore=harnesses, **copying)
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{PACKAGES_ADDRESS} {PACKAGES_HOST}\n")
    if os.geteuid() == 0:
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", folder], check=True)


def python(*arguments, harnesses=False, toolchains=False, **options):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        root, user = Path(folder), {}
        install_for_everyone(root)
        (home := root / "home").mkdir()
        command, path = [root / "venv/bin/python", *arguments], [os.defpath]
        if harnesses:
            copying = {"symlinks": True, "copy_function": link_or_copy}
            shutil.copytree(CHECKOUT / ".tools/node", root / "node", **copying)
            path.insert(0, str(root / "node/bin"))
            offline = ["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
            if toolchains:
                install_toolchains(root / "toolchains")
                offline += ["--ro-bind", root / "toolchains/hosts", "/etc/hosts"]
            command = [need("bwrap", "bubblewrap"), *offline, *command]
        if os.geteuid() == 0:
            subprocess.run(["chmod", "-R", "a+rX", root], check=True)
            os.chown(home, NOBODY, NOBODY)
            user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        env = {"PATH": os.pathsep.join(path), "HOME": str(home), "CI": os.environ.get("CI", "")}
        return subprocess.run(command, cwd=root, env=env, **user, **options)


if __name__ == "__main__":
    wanted = sys.argv[1] == "--toolchains"
    arguments = sys.argv[2:] if wanted else sys.argv[1:]
    sys.exit(python(*arguments, harnesses=True, toolchains=wanted).returncode)
