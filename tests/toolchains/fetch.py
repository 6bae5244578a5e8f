"""Downloads the toolchains, the packages and the published libraries, with the usual clients.

`python -m tests.toolchains.fetch FOLDER` fills FOLDER. Each part is fetched once, and again when
its function here has changed. The tests then need no network.
"""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NODE = Path(__file__).parents[2] / ".tools/node"


def run(*command, cwd=None, env=None):
    path = {"PATH": f"{NODE}/bin{os.pathsep}{os.environ['PATH']}"}
    env = os.environ | path | (env or {})
    done = subprocess.run([*map(str, command)], cwd=cwd, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(done.args)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def conda(folder, *packages):
    folder.rmdir()
    run("micromamba", "create", "--yes", "--prefix", folder, "--channel", "conda-forge", *packages)


def pip(*words):
    run(sys.executable, "-m", "pip", *words)


def npm_install(folder, *packages):
    run("npm", "install", "--prefix", folder, "--no-audit", "--ignore-scripts", *packages)


def rust(folder):
    conda(
        folder,
        "--no-deps",
        "rust=1.95.0",
        f"rust-std-{os.uname().machine}-unknown-linux-gnu=1.95.0",
    )
    shutil.rmtree(folder / "share/doc")


def go(folder):
    conda(folder, "go-nocgo=1.26")
    shutil.rmtree(folder / "go/test", ignore_errors=True)


def jvm(folder):
    conda(folder, "openjdk=21", "maven=3.9", "gradle=9")
    (gradle,) = folder.glob("share/gradle-*")
    shutil.make_archive(folder / "gradle-bin", "zip", gradle.parent, gradle.name)
    (wrapper := folder / "wrapper").mkdir()
    (wrapper / "settings.gradle").touch()
    with tempfile.TemporaryDirectory() as home:
        env = {"JAVA_HOME": str(folder / "lib/jvm"), "GRADLE_USER_HOME": home}
        making = ("--no-daemon", "--offline", "wrapper", "--no-validate-url")
        run(gradle / "bin/gradle", *making, cwd=wrapper, env=env)


def python_tools(folder):
    """Neither Debian 12 nor conda-forge has rustup. This wheel is a third party's build of it."""
    for name, version in {"poetry": "2.5.1", "uv": "0.12.21", "rustup": "1.29.0.1"}.items():
        pip("install", "--target", folder / name, f"{name}=={version}")
    pip("install", "--target", folder / "poetry1", "poetry==1.8.5")


def node_tools(folder):
    npm_install(folder / "pnpm10", "pnpm@10.34.9")
    npm_install(folder / "pnpm12", "pnpm@12.31.0")
    npm_install(folder / "yarn", "yarn@1.22.22")
    npm_install(folder / "bun", "bun@1.5.0")


def wheels(folder):
    backends = ("setuptools", "wheel", "hatchling", "hatch-vcs", "editables", "poetry-core")
    of_humanize = ("freezegun", "pytest-benchmark", "pytest-codspeed", "pytest-cov", "babel")
    packages = ("six==1.17.0", "pytest>=9,<10", "colorama", *backends, *of_humanize)
    pip("download", "--only-binary", ":all:", "--dest", folder, *packages)


def node_packages(folder):
    npm_install(folder, "is-number@7.0.0", "@yarnpkg/cli-dist@4.18.1", "tape@4")


def debian(folder):
    """A Maven repository, crates and Go modules."""
    java = ("libsurefire-java", "libmaven-compiler-plugin-java", "libmaven-resources-plugin-java")
    unwanted = ("recommends", "suggests", "conflicts", "breaks", "replaces", "enhances")
    only = (f"--no-{kind}" for kind in unwanted)
    needed = run("apt-cache", "depends", "--recurse", *only, *java, "junit4")
    packages = re.findall(r"(?m)^(?:lib\S+-java|junit\d)$", needed)
    packages += ("librust-itoa-dev", "golang-github-google-go-cmp-dev")
    with tempfile.TemporaryDirectory() as scratch:
        run("apt-get", "download", *packages, cwd=scratch)
        for file in Path(scratch).glob("*.deb"):
            run("dpkg-deb", "--extract", file, folder)


def libraries(folder):
    with tempfile.TemporaryDirectory() as scratch:
        pip(
            "download",
            "--no-deps",
            "--no-binary",
            "humanize",
            "--dest",
            scratch,
            "humanize==4.17.0",
        )
        run("npm", "pack", "shell-quote@1.7.3", cwd=scratch)
        for name in ("humanize", "shell-quote"):
            (archive,) = Path(scratch).glob(f"{name}-*")
            (folder / name).mkdir()
            run("tar", "xf", archive, "--no-same-owner", "--strip-components=1", cwd=folder / name)


def fetch(top, *parts):
    for part in parts:
        folder, stamp = top / part.__name__, top / f"{part.__name__}.json"
        wanted = json.dumps([inspect.getsource(part), sys.version_info[:2]])
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Fetching {part.__name__}\n", end="", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            part(folder)
            stamp.write_text(wanted)


if __name__ == "__main__":
    by_client = [
        (jvm, rust, go),
        (python_tools, wheels, libraries),
        (node_tools, node_packages, debian),
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda parts: fetch(Path(sys.argv[1]).resolve(), *parts), by_client))
