"""The toolchains and browsers that the operator's tools keep off PATH, and how a run finds them.

Such a tool looks in the home, and a run has a home of its own. So a variable names the operator's
folder. Where the tool must be able to download more, the run gets a folder of its own instead,
with links to what the operator has.
"""

import os
import site
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mosaic_broker.host import files
from mosaic_broker.launcher.toolchains import Toolchains, matches


class Store(NamedTuple):
    variable: str
    #: Below the home, where the variable is unset. Without one, only the variable counts.
    usual: str | None
    #: Globs within it, of what is shown whole, and of the installations that it manages.
    parts: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()

    @property
    def folder(self) -> Path | None:
        named = os.environ.get(self.variable, "")
        if os.path.isabs(named):
            return Path(named)
        if not self.usual:
            return None
        for variable, start in _XDG.items():
            if self.usual.startswith(start) and os.path.isabs(os.environ.get(variable, "")):
                moved = Path(os.environ[variable], self.usual.removeprefix(start))
                if os.path.isdir(moved):
                    return moved
        return Path.home() / self.usual


_XDG = {"XDG_DATA_HOME": ".local/share/", "XDG_CACHE_HOME": ".cache/"}
_MANAGERS = (
    Store("RUSTUP_HOME", ".rustup", ("settings.toml", "toolchains", "update-hashes")),
    Store("PYENV_ROOT", ".pyenv"),
    Store("RBENV_ROOT", ".rbenv"),
    Store("ASDF_DATA_DIR", ".asdf"),
    Store("MISE_DATA_DIR", ".local/share/mise"),
    Store("NVM_DIR", ".nvm", ("nvm.sh", "nvm-exec", "alias"), ("versions/node/*",)),
    Store("FNM_DIR", ".local/share/fnm", ("aliases",), ("node-versions/*/installation",)),
    Store("VOLTA_HOME", ".volta", ("layout.v*", "tools/image", "tools/user", "tools/shared")),
    Store("SDKMAN_DIR", ".sdkman", ("src",), ("candidates/*/*",)),
    Store("ANDROID_HOME", None, ("build-tools", "platforms", "platform-tools", "licenses")),
    *(Store(name, None) for name in ("JAVA_HOME", "MAVEN_HOME", "GRADLE_HOME")),
    *(Store(name, None) for name in ("GOROOT", "DOTNET_ROOT")),
)
#: Playwright's folder also holds the profiles of browsers, with their cookies.
_BROWSERS = ("chromium*-[0-9]*", "firefox*-[0-9]*", "webkit*-[0-9]*", "ffmpeg*-[0-9]*")
_DOWNLOADS = (
    Store("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", (), ("*py*-*",)),
    Store("PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright", _BROWSERS),
    Store("PUPPETEER_CACHE_DIR", ".cache/puppeteer", ("*/linux*",)),
    Store("CYPRESS_CACHE_FOLDER", ".cache/Cypress", ("[0-9]*",)),
    Store("SE_CACHE_PATH", ".cache/selenium", ("*/linux*/*",)),
)
#: A version manager finds these by looking upwards from a clone.
_CHOSEN_VERSIONS = (".tool-versions", ".python-version", ".ruby-version", ".node-version", ".nvmrc")

#: The variables that say where the operator's tools are. A sandbox gets values of its own.
LOCATORS = (*(store.variable for store in (*_MANAGERS, *_DOWNLOADS)), *_XDG, "PYTHONUSERBASE")
#: Those that choose a toolchain, and that a sandbox inherits.
SELECTORS = (
    r"(PYENV|RBENV|ASDF_\w+|MISE_\w+)_VERSION|RUSTUP_TOOLCHAIN|GOTOOLCHAIN|UV_PYTHON"
    r"|CC|CXX|(LD_LIBRARY|PKG_CONFIG)_PATH"
)


def add_to(toolchains: Toolchains) -> None:
    for store in (*_MANAGERS, *_DOWNLOADS):
        for part in _found(store, store.parts):
            toolchains.add_part(part)
        for prefix in _found(store, store.versions):
            toolchains.add_version(prefix)
        if store in _MANAGERS and store.folder and os.path.isdir(store.folder):
            toolchains.add_installation(store.folder)
    for part in (*_user_sites(), *(Path.home() / name for name in _CHOSEN_VERSIONS)):
        if os.path.exists(part):
            toolchains.add_part(part)


def variables(packages: Path) -> dict[str, str]:
    """`packages` is the folder for the sandbox's own downloads."""
    env = {"PYTHONUSERBASE": str(packages / ".local")}
    for store in _MANAGERS:
        if store.folder and os.path.isdir(store.folder):
            env[store.variable] = str(store.folder)
    for store in _DOWNLOADS:
        env[store.variable] = f"{packages}/{store.usual}"
    return env


def link_downloads(packages: Path) -> None:
    """What a run has put in the way stays, and costs only that run."""
    for store in _DOWNLOADS:
        for download in _found(store, store.parts + store.versions):
            own = Path(store.usual or "", download.relative_to(store.folder or ""))
            if download.is_symlink():
                continue
            for item in matches(download, "*"):
                with suppress(OSError), files.below(packages, own / item.name, make=True) as link:
                    link.symlink_to(item)
    for folder in _user_sites():
        own = Path(".local/lib", folder.parent.name, folder.name, "mosaic-operator.pth")
        with suppress(OSError):
            line = f"import site; site.addsitedir({str(folder)!a})\n"
            files.write_below(packages, own, line.encode())


def _found(store: Store, patterns: tuple[str, ...]) -> list[Path]:
    folder = store.folder
    return [path for pattern in patterns for path in matches(folder, pattern)] if folder else []


def _user_sites() -> list[Path]:
    """Where `pip install --user` has put packages, for each version of Python."""
    return matches(Path(site.getuserbase()), "lib/python*/site-packages")
