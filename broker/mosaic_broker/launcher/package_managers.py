"""Tells the package managers in a sandbox where to keep downloads, and how to reach a registry.

A sandbox has a `packages` folder. For the project's set-up and suites it is also the home. A run
has a home of its own, and must still find what the set-up fetched, so each tool is pointed at
`packages`: by a variable where it has one, and otherwise by a settings file. Those files also
carry the operator's mirrors, and the proxy for the tools that ignore the usual variables.

A run can write in both folders, and the files are written from outside its sandbox. So no link is
followed there, and a file is replaced only if its first line says that the bus wrote it.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any

from mosaic_broker.host import files
from mosaic_broker.launcher import package_mirrors
from mosaic_broker.launcher.package_mirrors import Settings
from mosaic_broker.launcher.proxy.policies import PORT

#: What installing and testing leave in a checkout, as patterns for .git/info/exclude. A plain
#: `build/` or `target/` is not among them, since it could hide a new source file from a commit.
LEAVINGS = (
    *(".venv/", "__pycache__/", "*.egg-info/", ".pytest_cache/", ".coverage", ".hypothesis/"),
    *("node_modules/", ".pnp.cjs", ".pnp.loader.mjs", "**/.yarn/install-state.gz"),
    *("**/.yarn/unplugged/", ".gradle/", ".kotlin/"),
    # These tools always write a lock file. Where the project has committed one, it still counts.
    *("Cargo.lock", "poetry.lock", "uv.lock", "yarn.lock", "go.work.sum"),
    *(f"**/target/{name}" for name in ("debug/", "tmp/", "CACHEDIR.TAG", ".rustc_info.json")),
    *(f"**/target/{name}/" for name in ("classes", "test-classes", "generated-*sources")),
    *(f"**/target/{name}/" for name in ("maven-status", "surefire", "surefire-reports")),
    *(f"**/build/{name}/" for name in ("classes", "generated", "reports", "test-results", "tmp")),
    *(f"**/build/{name}" for name in ("resources/main/", "resources/test/", "libs/*.jar")),
)

_CERTIFICATES = "PIP_CERT|(?i:p?npm_config_cafile)|CARGO_HTTP_CAINFO|YARN_HTTPS_CA_FILE_PATH"
_MIRROR_VARIABLES = re.compile(
    "|".join(
        (
            "PIP_(INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|NO_INDEX|TRUSTED_HOST|(DEFAULT_)?TIMEOUT)",
            "UV_(INDEX|DEFAULT_INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|INDEX_STRATEGY)",
            "UV_(INSECURE_HOST|NATIVE_TLS|SYSTEM_CERTS|HTTP_TIMEOUT|PYTHON_INSTALL_MIRROR)",
            r"POETRY_(REPOSITORIES_\w+_URL|PYPI_MIRROR_URL)",
            r"(?i:p?npm_config_(@[\w.-]+:)?registry)|COREPACK_NPM_REGISTRY|BUN_CONFIG_REGISTRY",
            "YARN_(REGISTRY|NPM_REGISTRY_SERVER|UNSAFE_HTTP_WHITELIST)",
            r"CARGO_REGISTRIES_\w+_(INDEX|PROTOCOL)|CARGO_REGISTRY_DEFAULT|MVNW_REPOURL",
            *package_mirrors.GO_KEYS,
            _CERTIFICATES,
        )
    )
)
#: Where each tool keeps its downloads, below `packages`.
_FOLDERS = {
    "PIP_CACHE_DIR": ".cache/pip",
    "UV_CACHE_DIR": ".cache/uv",
    "POETRY_CACHE_DIR": ".cache/pypoetry",
    "npm_config_cache": ".npm",
    "COREPACK_HOME": ".cache/node/corepack",
    "PNPM_HOME": ".local/share/pnpm",
    "pnpm_config_store_dir": ".local/share/pnpm/store",
    "pnpm_config_cache_dir": ".cache/pnpm",
    "YARN_GLOBAL_FOLDER": ".yarn/berry",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
    "CARGO_HOME": ".cargo",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": ".cache/go-build",
    "MAVEN_USER_HOME": ".m2",
    "GRADLE_USER_HOME": ".gradle",
}
_SWITCHES = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_LINK_MODE": "copy",  # The cache and the checkout are two mounts, so no link can join them.
    "POETRY_VIRTUALENVS_IN_PROJECT": "true",
    "POETRY_KEYRING_ENABLED": "false",
    "npm_config_update_notifier": "false",
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
    "COREPACK_ENABLE_AUTO_PIN": "0",
    "YARN_ENABLE_TELEMETRY": "0",
}
#: npm and pnpm take a refused host for an outage, and would wait 70 s before they say so.
_SHORT_RETRIES = {
    f"{tool}_config_fetch_retry_{name}": milliseconds
    for tool in ("npm", "pnpm")
    for name, milliseconds in (("mintimeout", "500"), ("maxtimeout", "2000"))
}
_PROXY = f"http://127.0.0.1:{PORT}"
_LOOPBACK = ("localhost", "127.*")
_JAVA_PROXY = {
    **{f"{scheme}.proxyHost": "127.0.0.1" for scheme in ("http", "https")},
    **{f"{scheme}.proxyPort": str(PORT) for scheme in ("http", "https")},
    "http.nonProxyHosts": "|".join((*_LOOPBACK, "[::1]")),
}
_MARK = "Mosaic Bus writes this file. Remove this line to keep your own changes."
_FILE_KEYS = re.compile(f"cert|cafile|cainfo|httpsCaFilePath|{_CERTIFICATES}")
_FOLDER_KEYS = re.compile(
    r"(?i)(\w+_)?(find.links|(extra.)?index(.url)?)|url|directory|local-registry"
)


def is_mirror_variable(name: str, value: str) -> bool:
    """Whether every sandbox inherits this variable of the operator's shell."""
    return (
        bool(_MIRROR_VARIABLES.fullmatch(name)) and package_mirrors.cleaned(value) == value.strip()
    )


def mirror_variables() -> dict[str, str]:
    """The operator's, each without any secret that it had."""
    found = ((n, v) for n, v in os.environ.items() if _MIRROR_VARIABLES.fullmatch(n))
    return {name: bare for name, value in found if (bare := package_mirrors.cleaned(value))}


def mirror_paths() -> list[Path]:
    """The certificate files and folders of packages that those settings name, to be shown."""
    found: list[Path] = []
    settings = [mirror_variables(), *(read() for read in package_mirrors.READERS)]
    for key, text in package_mirrors.values(settings):
        if _FILE_KEYS.fullmatch(key):
            if _is_certificate(Path(text)):
                found.append(Path(text))
        elif _FOLDER_KEYS.fullmatch(key):
            paths = (Path(word.removeprefix("file://")) for word in text.split())
            found += filter(_is_for_packages, paths)
    return found


def _is_for_packages(path: Path) -> bool:
    """The home, and a folder in it that holds all sorts of things, are not."""
    if not (path.is_absolute() and os.path.isdir(path)):
        return False
    home = Path.home().resolve()
    mixed = (home / name for name in ("Desktop", "Documents", "Downloads"))
    return not any(folder.is_relative_to(path.resolve()) for folder in mixed)


def _is_certificate(path: Path) -> bool:
    with suppress(OSError):
        return path.is_absolute() and path.is_file() and b"PRIVATE KEY" not in path.read_bytes()
    return False


def variables(packages: Path, *, sealed: bool) -> dict[str, str]:
    """For every sandbox. What the operator passes on by name should be laid over these."""
    # Java takes the home from the password file, and knows no proxy variable.
    properties = {"user.home": str(packages)} | (_JAVA_PROXY if sealed else {})
    java = " ".join(_for_java(f"-D{name}={value}") for name, value in properties.items())
    folders = {name: str(packages / folder) for name, folder in _FOLDERS.items()}
    env = mirror_variables() | folders | _SWITCHES | {"JAVA_TOOL_OPTIONS": java}
    return env | _SHORT_RETRIES if sealed else env


def _for_java(option: str) -> str:
    """Java knows both quotes there, and no backslash."""
    if not re.search(r"""[\s'"]""", option):
        return option
    return '"' + option.replace('"', '''"'"'"''') + '"'


def write_settings(home: Path, packages: Path, *, sealed: bool) -> None:
    """A file that cannot be written is left as it is: its tool then says what it lacks."""
    berry = package_mirrors.yarn_berry()
    if sealed:
        direct = {host: {"httpProxy": "", "httpsProxy": ""} for host in _LOOPBACK}
        berry |= {"httpProxy": _PROXY, "httpsProxy": _PROXY, "networkSettings": direct}
    # Left to itself, pnpm puts its store in the checkout, to which it can make links.
    pnpm = package_mirrors.pnpm() | {
        "store-dir": str(packages / _FOLDERS["pnpm_config_store_dir"]),
        "cache-dir": str(packages / _FOLDERS["pnpm_config_cache_dir"]),
    }
    # YARN_CACHE_FOLDER would also move the cache that a project of a later Yarn has committed.
    yarn = package_mirrors.yarn_classic() | {"cache-folder": str(packages / ".cache/yarn")}
    in_both = {
        ".config/pip/pip.conf": _pip_conf(package_mirrors.pip()),
        ".config/uv/uv.toml": _toml(package_mirrors.uv()),
        ".npmrc": _pairs(package_mirrors.npm()),
        ".config/pnpm/rc": _pairs(pnpm),
        ".yarnrc": "".join(f"{_quoted(key)} {_quoted(value)}\n" for key, value in yarn.items()),
        ".yarnrc.yml": "".join(f"{key}: {_quoted(value)}\n" for key, value in berry.items()),
        ".bunfig.toml": _toml(package_mirrors.bun()),
        ".config/go/env": _pairs(package_mirrors.go()),
    }
    gradle = {f"systemProp.{name}": value for name, value in _JAVA_PROXY.items()}
    in_packages = {
        ".cargo/config.toml": _toml(package_mirrors.cargo()),
        ".m2/settings.xml": _maven_settings(package_mirrors.maven(), sealed=sealed),
        ".gradle/gradle.properties": _pairs(gradle if sealed else {}),
    }
    # Where the two are one folder, the second entry replaces the first.
    for folder, texts in {home: in_both, packages: in_both | in_packages}.items():
        for name, text in texts.items():
            with suppress(OSError):
                _write(folder, name, text)


def _pip_conf(settings: Settings) -> str:
    """pip keeps what it gets over plain HTTP only if the host is trusted, even on loopback."""
    from_shell = [value for name, value in mirror_variables().items() if "PIP_" in name]
    addresses = " ".join(text for _, text in package_mirrors.values([settings, from_shell]))
    local = re.findall(r"http://((?:localhost|127\.[\d.]+):\d+)", addresses)
    if trusted := dict.fromkeys([*settings.get("trusted-host", "").split(), *local]):
        settings = settings | {"trusted-host": " ".join(trusted)}
    return "[global]\n" + _pairs(settings) if settings else ""


def _pairs(settings: Settings) -> str:
    return "".join(f"{key}={' '.join(value.splitlines())}\n" for key, value in settings.items())


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _toml(settings: Settings) -> str:
    def inline(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{_quoted(k)} = {inline(v)}" for k, v in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(inline, value)) + "]"
        return _quoted(value)

    return "".join(f"{key} = {inline(value)}\n" for key, value in settings.items())


def _maven_settings(settings: Settings, *, sealed: bool) -> str:
    def listed(plural: str, singular: str, entries: list[Settings]) -> Iterator[str]:
        if entries:
            yield f"<{plural}>"
            for entry in entries:
                fields = "".join(f"<{key}>{escape(text)}</{key}>" for key, text in entry.items())
                yield f"  <{singular}>{fields}</{singular}>"
            yield f"</{plural}>"

    lines = list(listed("mirrors", "mirror", settings.get("mirrors", [])))
    if sealed:
        proxy = {"host": "127.0.0.1", "port": str(PORT), "nonProxyHosts": "|".join(_LOOPBACK)}
        schemes = [{"id": scheme, "protocol": scheme} | proxy for scheme in ("http", "https")]
        lines += listed("proxies", "proxy", schemes)
    if settings.keys() & package_mirrors.MAVEN_LISTS:
        lines.append("<profiles><profile><id>operator</id>")
        for plural, singular in package_mirrors.MAVEN_LISTS.items():
            lines += listed(plural, singular, settings.get(plural, []))
        lines.append("</profile></profiles>")
        lines.append("<activeProfiles><activeProfile>operator</activeProfile></activeProfiles>")
    return "\n".join(["<settings>", *lines, "</settings>\n"]) if lines else ""


def _write(top: Path, name: str, text: str) -> None:
    """With no text, the file goes. Raises OSError, as for a link on the way."""
    mark = (f"<!-- {_MARK} -->\n" if name.endswith(".xml") else f"# {_MARK}\n").encode()
    found = files.read_below(top, name)
    if found is None or (found and not found.startswith(mark)):
        return
    if text:
        files.write_below(top, name, mark + os.fsencode(text))
    elif found:
        with files.below(top, name) as path:
            path.unlink()
