"""Root passes checks that users do not, so root runs the boundary tests again as a user."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.support.packages import missing

CHECKOUT = Path(__file__).parents[2]
NOBODY = 65534


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def install_for_everyone(root):
    """This installation and its interpreter may lie in root's home, so a user needs a copy."""
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    python = shutil.which(version, path="/usr/bin") or missing(f"needs /usr/bin/{version}")
    subprocess.run([python, "-m", "venv", "--without-pip", root / "venv"], check=True)
    packages = root / "venv" / "lib" / version / "site-packages"
    copying = {"copy_function": link_or_copy, "dirs_exist_ok": True}
    skipped = shutil.ignore_patterns("*.pth", "mypy*", "pip*", "atheris*", "*.pyi")
    shutil.copytree(sysconfig.get_path("purelib"), packages, ignore=skipped, **copying)
    for part in ("schema", "client", "broker"):
        shutil.copytree(CHECKOUT / part, packages, dirs_exist_ok=True)
    for name in ("mosaic", "busctl", "mosaic-busctl", "mosaic-busd"):
        script = Path(sysconfig.get_path("scripts"), name).read_text()
        copy = root / "venv" / "bin" / name
        copy.write_text(f"#!{copy.with_name('python')}\n{script[script.index('import ') :]}")
        copy.chmod(0o755)
    shutil.copytree(CHECKOUT / "tests", root / "tests")
    shutil.copy(CHECKOUT / "pyproject.toml", root)
    subprocess.run(["chmod", "-R", "a+rX", root], check=True)


@pytest.mark.timeout(600)
@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is running as an ordinary user")
def test_the_boundary_holds_for_an_ordinary_user():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        root = Path(folder)
        install_for_everyone(root)
        home = root / "home"
        home.mkdir()
        os.chown(home, NOBODY, NOBODY)
        result = subprocess.run(
            [root / "venv/bin/python", "-m", "pytest", "-m", "boundary", "-pno:cacheprovider"],
            cwd=root,
            env={"PATH": os.defpath, "HOME": str(home), "CI": os.environ.get("CI", "")},
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stdout + result.stderr
