"""What can be found out about a project and this machine without asking anyone.

That includes the package registries and mirrors in use. We ship no list of hosts: a tool that can
be asked tells its own, and the rest come from the operator's settings and the project's. The
rehearsal shows any that this has missed.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mosaic_broker.host import destinations
from mosaic_broker.host.destinations import Destination
from mosaic_broker.launcher import package_managers, package_mirrors
from mosaic_broker.launcher.harnesses import HARNESSES
from mosaic_broker.repositories.access import Access
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import Git
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.setup.project_files import Folder, at, table
from mosaic_schema.errors import GitFailed, InvalidConfiguration

_SECONDS = 20
_URL = r"""https?://[^\s,|'"<>\\)]+"""
_PIPS_OWN = (
    "from pip._internal.models.index import PyPI as p;"
    "print(p.simple_url, 'https://' + p.file_storage_domain)"
)
#: Where a file that is not worth parsing names a registry.
_MENTIONS = {
    "*requirements*.txt": r"(?m)^\s*(?:-[if]|--(?:extra-)?index-url|--find-links)\b.*",
    "uv.lock": r"registry = .*",
    "pom.xml": r"(?s)<(?:repositories|pluginRepositories)>.*?</\w*epositories>",
    "*.gradle*": r"\bmaven\s*(?:\([^)]*|\{[^}]*)",
    "gradle-wrapper.properties": r"(?m)^distributionUrl.*",
}


def harness() -> str | None:
    return next((name for name in HARNESSES if shutil.which(name)), None)


def default_branch(root: Path) -> str:
    """The remote's. If that does not answer, the likeliest of the checkout's own."""
    if not (checkout := Checkout.of(root)) or not Git.at(root).ask_blocking("rev-parse", "HEAD"):
        raise InvalidConfiguration(
            f"{root} is in no git repository with a commit. Run `git init` there, and commit."
        )
    if url := checkout.remote:
        with suppress(GitFailed):
            remote = Access.operators(checkout, url).listing(_SECONDS)
            if remote.refs:
                return remote.default_branch
    own = Listing.parse(Git.at().run_blocking("ls-remote", "--symref", checkout.top))
    tracking = f"refs/remotes/{checkout.remote_name}/"
    if fetched := own.aliases.get(f"{tracking}HEAD"):
        return fetched.removeprefix(tracking)
    branches = {ref: to for ref, to in own.refs.items() if ref.startswith(HEADS)}
    usual = Listing(branches, {}).default_branch
    return usual if HEADS + usual in own.refs else own.default_branch


def registries(root: Path) -> list[Destination]:
    """Those that the machine's package managers say that they use."""
    found = []
    for url in _registry_addresses(root):
        with suppress(ValueError):
            found.append(destinations.of_url(url))
    return list(dict.fromkeys(found))


def is_checked_out(repository: Path, ref: str) -> bool:
    """Whether git refuses a push to `ref` there, because a working tree is on it."""
    checkout = Checkout.of(repository.parent if repository.name == ".git" else repository)
    if not checkout or checkout.folder.parts:
        return False
    rule = dict(checkout.settings).get("receive.denycurrentbranch", "refuse")
    on_it = Git.at(checkout.top).ask_blocking("symbolic-ref", "HEAD") == ref
    return on_it and rule in ("refuse", "true")


def _registry_addresses(root: Path) -> list[str]:
    """Their URLs, without passwords."""
    folder = Folder.of(root)
    asking = [_of_pip, _of_npm, _of_go]
    if folder.has("yarn.lock", ".yarnrc", ".yarnrc.yml"):
        asking.append(_of_yarn)
    with ThreadPoolExecutor() as pool:
        said = list(pool.map(lambda ask: ask(root), asking))
    settings = [package_managers.mirror_variables(), *(read() for read in package_mirrors.READERS)]
    said += (text for _, text in package_mirrors.values([settings, _of_project(folder)]))
    urls = (package_mirrors.cleaned(url) for text in said for url in re.findall(_URL, text))
    return list(dict.fromkeys(filter(None, urls)))


def _of_project(folder: Folder) -> list[object]:
    found: list[object] = []
    manifests = folder.named("pyproject.toml", "package.json", "Cargo.toml")
    for name in dict.fromkeys(["", *(name.rpartition("/")[0] for name in manifests)]):
        path = folder.path / name
        tools = folder.toml(f"{name}/pyproject.toml".lstrip("/"))
        uv = table(tools, "tool", "uv")
        found += [uv.get(key) for key in ("index", "index-url", "extra-index-url", "find-links")]
        found += [
            at(tools, "tool", "poetry", "source"),
            package_mirrors.uv(path / "uv.toml"),
            package_mirrors.npm(path / ".npmrc"),
            package_mirrors.bun(path / "bunfig.toml"),
            package_mirrors.yarn_classic(path / ".yarnrc"),
            package_mirrors.yarn_berry(path / ".yarnrc.yml"),
            package_mirrors.cargo(path / ".cargo"),
        ]
    for pattern, mention in _MENTIONS.items():
        for name in folder.named(pattern):
            found += re.findall(mention, folder.text(name).replace("\\:", ":"))
    wrapper = folder.text(".mvn/wrapper/maven-wrapper.properties").replace("\\:", ":")
    return [*found, *re.findall(r"(?m)^\w+Url.*", wrapper)]


def _of_pip(root: Path) -> str:
    settings = output_of(root, "python3", "-I", "-m", "pip", "config", "list")
    said = " ".join(re.findall(r"(?m)(?:index-url|find-links)=.*", settings))
    if ".index-url=" in settings:
        return said
    # A system's Python may have no pip of its own, and the one that runs the bus usually has.
    for python in ("python3", sys.executable):
        if own := output_of(root, python, "-I", "-c", _PIPS_OWN):
            return f"{said} {own}"
    return said


def _of_npm(root: Path) -> str:
    return output_of(root, "npm", "config", "get", "registry")


def _of_yarn(root: Path) -> str:
    keys = ("registry", "npmRegistryServer")
    return " ".join(output_of(root, "yarn", "config", "get", key) for key in keys)


def _of_go(root: Path) -> str:
    """Not asked in the project, whose go.mod could make it download another Go."""
    proxy, _, sums = output_of(Path("/"), "go", "env", "GOPROXY", "GOSUMDB").strip().partition("\n")
    if "://" in sums or "." not in sums:
        return f"{proxy} {sums}"
    return f"{proxy} https://{sums.partition('+')[0]}"


def output_of(folder: Path, *command: str) -> str:
    env = os.environ | {"COREPACK_ENABLE_NETWORK": "0", "COREPACK_ENABLE_AUTO_PIN": "0"}
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            command, cwd=folder, env=env, input=b"", capture_output=True, timeout=_SECONDS
        )
        if done.returncode == 0:
            return done.stdout.decode(errors="replace")
    return ""
