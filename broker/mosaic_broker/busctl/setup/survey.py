"""What can be found out about a project and this machine without asking anyone."""

import json
import re
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from mosaic_broker.host import destinations, plain_git
from mosaic_broker.host.access import Access
from mosaic_broker.host.checkouts import Checkout
from mosaic_broker.host.remotes import HEADS, Listing
from mosaic_broker.launching.harnesses import HARNESSES
from mosaic_schema.errors import GitFailed, InvalidConfiguration

_SECONDS = 20
_PIPS_OWN = (
    "from pip._internal.models.index import PyPI as p;"
    "print(p.simple_url, 'https://' + p.file_storage_domain)"
)
_NODE_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install",
    "package-lock.json": "npm ci",
}


class Tests(NamedTuple):
    setup: list[str]
    suites: list[str]


def harness() -> str | None:
    return next((name for name in HARNESSES if shutil.which(name)), None)


def default_branch(root: Path) -> str:
    """The remote's. If that does not answer, the likeliest of the checkout's own."""
    if not (checkout := Checkout.of(root)) or not plain_git.ask("-C", root, "rev-parse", "HEAD"):
        raise InvalidConfiguration(
            f"{root} is in no git repository with a commit. Run `git init` there, and commit."
        )
    if url := checkout.remote:
        with suppress(GitFailed):
            if (remote := Access.operators(checkout, url).listing(_SECONDS)).refs:
                return remote.default_branch
    own, tracking = (
        Listing.parse(plain_git.run("ls-remote", "--symref", checkout.top)),
        f"refs/remotes/{checkout.remote_name}/",
    )
    if fetched := own.aliases.get(f"{tracking}HEAD"):
        return fetched.removeprefix(tracking)
    usual = Listing(
        {ref: to for ref, to in own.refs.items() if ref.startswith(HEADS)}, {}
    ).default_branch
    return usual if HEADS + usual in own.refs else own.default_branch


def tests(root: Path) -> Tests:
    """By the files that the project has. A Makefile's own target comes first."""

    def text(name: str) -> str:
        return (root / name).read_text("utf-8-sig", "replace") if (root / name).is_file() else ""

    setup, suites = [], []
    with suppress(ValueError, LookupError, TypeError):
        if "no test specified" not in json.loads(text("package.json"))["scripts"]["test"]:
            installs = (line for lock, line in _NODE_INSTALLS.items() if (root / lock).exists())
            setup.append(install := next(installs, "npm install --no-package-lock"))
            suites.append(f"{install.split()[0]} test")
    suites += ["cargo test"] * bool(text("Cargo.toml")) + ["go test ./..."] * bool(text("go.mod"))
    if (
        (root / "pytest.ini").exists()
        or "pytest" in text("pyproject.toml") + text("setup.cfg")
        or [*root.glob("test_*.py"), *root.glob("tests/test_*.py")]
    ):
        suites.append("uv run pytest" if (root / "uv.lock").exists() else "python3 -m pytest")
    if target := re.search(r"(?m)^(test)\s*:(?!=)", makefile := text("Makefile")) or re.search(
        r"(?m)^(check)\s*:(?!=)", makefile
    ):
        suites = [f"make {target[1]}"]
    return Tests(setup, suites)


def package_hosts(root: Path) -> list[str]:
    """Those that the machine's package managers say that they use, as `network.allow` has them."""
    settings = _says(root, "python3", "-I", "-m", "pip", "config", "list")
    said = " ".join(re.findall(r"(?m)index-url=.*", settings)).replace("\\n", " ")
    if ".index-url=" not in settings:
        said += " " + _says(root, "python3", "-I", "-c", _PIPS_OWN)
    said += " " + _says(root, "npm", "config", "get", "registry")
    proxy, _, sums = _says(Path("/"), "go", "env", "GOPROXY", "GOSUMDB").strip().partition("\n")
    said += f" {proxy}" + f" https://{sums.partition('+')[0]}" * ("." in sums)
    urls = re.findall(r"https?://[^\s,|']+", said)
    return list(dict.fromkeys(entry for url in urls for entry in _entries(url)))


def _entries(url: str) -> Iterator[str]:
    """A mirror on the operator's own network also needs its address."""
    with suppress(ValueError, OSError):
        yield str((place := destinations.of_url(url)).as_entry)
        for found in socket.getaddrinfo(place.host, None, type=socket.SOCK_STREAM):
            if not destinations.is_public(address := ip_address(found[4][0])):
                yield str(place._replace(host=str(address)))


def _says(folder: Path, *command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            command, cwd=folder, input=b"", capture_output=True, timeout=_SECONDS, check=True
        )
        return done.stdout.decode(errors="replace")
    return ""
