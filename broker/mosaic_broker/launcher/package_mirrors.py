"""Reads the operator's mirrors from the settings of their package managers, and nothing else.

Those files also hold tokens, so none is ever shown or copied. Each function here reads one, and
builds new settings from the keys that are known to hold an address or a certificate's file. An
address loses whatever in it could be a secret. It is not dropped, because the tool would then ask
the public registry for a package that was meant to be private.
"""

import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

Settings = dict[str, Any]

_LONGEST_BYTES = 1024 * 1024
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+]*://)(?:[^/\s]*@)?(?P<rest>[^\s,|]*)", re.IGNORECASE)
_PLAIN = re.compile(r"[\w@!*,|/:.+=~%\[\] \n-]*", re.ASCII)
_PIP_KEYS = ("index-url", "extra-index-url", "find-links", "trusted-host", "no-index", "cert")
_UV_KEYS = (
    *("index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
    *("allow-insecure-host", "native-tls", "system-certs", "python-install-mirror"),
)
#: The variables that move those files. Whoever builds a sandbox later needs them too.
LOCATORS = (
    *("XDG_CONFIG_HOME", "PIP_CONFIG_FILE", "UV_CONFIG_FILE", "CARGO_HOME", "GOENV"),
    *("npm_config_userconfig", "NPM_CONFIG_USERCONFIG"),
)
GO_KEYS = ("GOPROXY", "GONOPROXY", "GOPRIVATE", "GOSUMDB", "GONOSUMDB", "GOINSECURE")


def without_secrets(text: str) -> str:
    """Each URL in it loses its user, password and query, and its path from where a token starts."""

    def bare(found: re.Match[str]) -> str:
        host, *path = re.split(r"[?#;]", found["rest"])[0].split("/")
        if host:
            for index, part in enumerate(path):
                if _looks_random(part):
                    path[index:] = [""]
                    break
        return found["scheme"] + "/".join([host, *path])

    return _URL.sub(bare, text)


def _looks_random(part: str) -> bool:
    """A name changes between digits, capitals and small letters far less often than a token."""
    if re.search(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{20}", part):
        return True
    runs = re.findall(r"[0-9]+|[A-Z]?[a-z]+|[A-Z]+", part)
    return len(part) >= 16 and len(runs) - len(re.findall(r"[-_.]", part)) > len(part) / 4


def cleaned(value: Any) -> Any:
    """None for a value that is not plainly a list of addresses, a file's name or a switch."""
    if isinstance(value, list):
        return [each for each in map(cleaned, value) if each is not None]
    if isinstance(value, str):
        text = without_secrets(value.strip())
        # What is left of a password that had a slash, a comma or a space in it.
        if re.search(r"[^/\s]@|://[^/\s\[,|]*:(?!\d+([/\s,|]|$))", text):
            return None
        return text if _PLAIN.fullmatch(text) else None
    return value if isinstance(value, bool) else None


def pip() -> Settings:
    files = [Path.home() / ".pip/pip.conf", _config_home() / "pip/pip.conf"]
    found: Settings = {}
    for file in (*files, *_paths_in("PIP_CONFIG_FILE")):
        sections = _parsed(file, _ini)
        for section in ("global", "install"):
            given = {key.replace("_", "-"): v for key, v in _table(sections, section).items()}
            found |= _kept(given, _PIP_KEYS)
    return found


def uv(file: Path | None = None) -> Settings:
    given = _toml_file(file or next(_paths_in("UV_CONFIG_FILE"), _config_home() / "uv/uv.toml"))
    indexes = given.get("index")
    found = _kept(given, _UV_KEYS) | {"pip": _kept(_table(given, "pip"), _UV_KEYS)}
    if isinstance(indexes, list):
        keys = ("name", "url", "default", "explicit", "format")
        found["index"] = _with_url(indexes, keys)
    return _without_empty(found)


def npm(file: Path | None = None) -> Settings:
    """pnpm, Yarn 1 and Bun read this file too."""
    named = _paths_in("npm_config_userconfig", "NPM_CONFIG_USERCONFIG")
    return _registries(_parsed(file or next(named, Path.home() / ".npmrc"), _pairs))


def pnpm() -> Settings:
    found = _registries(_parsed(_config_home() / "pnpm/rc", _pairs))
    return found | _registries(_parsed(_config_home() / "pnpm/auth.ini", _pairs))


def yarn_classic(file: Path | None = None) -> Settings:
    return _registries(_parsed(file or Path.home() / ".yarnrc", _pairs))


def yarn_berry(file: Path | None = None) -> Settings:
    given = _parsed(file or Path.home() / ".yarnrc.yml", _yaml)
    found = _kept(given, ("npmRegistryServer", "unsafeHttpWhitelist", "httpsCaFilePath"))
    return _without_empty(
        found | {"npmScopes": _each(given.get("npmScopes"), ("npmRegistryServer",))}
    )


def bun(file: Path | None = None) -> Settings:
    def address(value: Any) -> Any:
        return cleaned(value.get("url") if isinstance(value, dict) else value)

    files = [file] if file else [_config_home() / ".bunfig.toml", Path.home() / ".bunfig.toml"]
    tables = (_table(_toml_file(each), "install") for each in files)
    given = next(filter(None, tables), {})
    scopes = {cleaned(name): address(value) for name, value in _table(given, "scopes").items()}
    found = {"registry": address(given.get("registry")), "scopes": _without_empty(scopes)}
    return _without_empty({"install": _without_empty(found | _kept(given, ("cafile",)))})


def cargo(folder: Path | None = None) -> Settings:
    folder = folder or next(_paths_in("CARGO_HOME"), Path.home() / ".cargo")
    given = _toml_file(folder / "config") or _toml_file(folder / "config.toml")
    sources = _each(
        given.get("source"), ("registry", "replace-with", "local-registry", "directory")
    )
    for source in sources.values():
        for key in source.keys() & {"local-registry", "directory"}:
            source[key] = str(folder.parent / str(source[key]))
    found = {
        "source": sources,
        "registries": _each(given.get("registries"), ("index", "protocol")),
        "registry": _kept(given.get("registry"), ("default",)),
        "http": _kept(given.get("http"), ("cainfo",)),
        "net": _kept(given.get("net"), ("git-fetch-with-cli",)),
    }
    return _without_empty(found)


def go() -> Settings:
    return _kept(_parsed(next(_paths_in("GOENV"), _config_home() / "go/env"), _pairs), GO_KEYS)


def maven() -> Settings:
    """Its mirrors, and the repositories of the profiles that are always active."""
    given = _parsed(Path.home() / ".m2/settings.xml", _xml)

    def below(parent: Settings, outer: str, inner: str) -> list[Settings]:
        return [each for group in parent.get(outer, ()) for each in group.get(inner, ())]

    def entries(elements: list[Settings], *keys: str) -> list[Settings]:
        texts = ({key: each[key][0][""] for key in keys if key in each} for each in elements)
        return _with_url(texts, keys)

    found = {"mirrors": entries(below(given, "mirrors", "mirror"), "id", "mirrorOf", "url")}
    active = [name[""] for name in below(given, "activeProfiles", "activeProfile")]
    for profile in below(given, "profiles", "profile"):
        switches = [switch[""] for switch in below(profile, "activation", "activeByDefault")]
        if "true" in switches or any(name[""] in active for name in profile.get("id", ())):
            for plural, singular in MAVEN_LISTS.items():
                repositories = entries(below(profile, plural, singular), "id", "url")
                found.setdefault(plural, []).extend(repositories)
    return _without_empty(found)


MAVEN_LISTS = {"repositories": "repository", "pluginRepositories": "pluginRepository"}
READERS = (pip, uv, npm, pnpm, yarn_classic, yarn_berry, bun, cargo, go, maven)


def values(settings: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each string in them, at any depth, with its key."""
    if isinstance(settings, dict):
        for name, value in settings.items():
            yield from values(value, name)
    elif isinstance(settings, list):
        for value in settings:
            yield from values(value, key)
    elif isinstance(settings, str):
        yield key, settings


def _registries(given: Settings) -> Settings:
    scopes = (key for key in given if re.fullmatch(r"@[\w.-]+:registry", key))
    return _kept(given, ("registry", "cafile", *scopes))


def _kept(given: Any, keys: Iterable[str]) -> Settings:
    if not isinstance(given, dict):
        return {}
    return _without_empty({key: cleaned(given.get(key)) for key in keys})


def _with_url(tables: Iterable[Any], keys: tuple[str, ...]) -> list[Settings]:
    kept = (_kept(given, keys) for given in tables)
    return [each for each in kept if "url" in each]


def _each(tables: Any, keys: tuple[str, ...]) -> Settings:
    named = tables.items() if isinstance(tables, dict) else ()
    return _without_empty({cleaned(name): _kept(given, keys) for name, given in named})


def _without_empty(settings: dict[Any, Any]) -> Settings:
    empty: tuple[Any, ...] = (None, "", [], {})
    return {key: v for key, v in settings.items() if isinstance(key, str) and v not in empty}


def _table(given: Settings, key: str) -> Settings:
    found = given.get(key)
    return found if isinstance(found, dict) else {}


def _config_home() -> Path:
    return next(_paths_in("XDG_CONFIG_HOME"), Path.home() / ".config")


def _paths_in(*variables: str) -> Iterator[Path]:
    return (Path(os.environ[name]) for name in variables if os.environ.get(name))


def _parsed(file: Path, parse: Callable[[str], Any]) -> Settings:
    """Empty if it is missing or broken. The slower parsers load only when there is a file."""
    with suppress(OSError, ValueError, RecursionError):
        if file.is_file() and file.stat().st_size <= _LONGEST_BYTES:
            found = parse(file.read_text("utf-8-sig", "replace"))
            return found if isinstance(found, dict) else {}
    return {}


def _toml_file(file: Path) -> Settings:
    return _parsed(file, tomllib.loads)


def _pairs(text: str) -> Settings:
    """Lines of `key=value` or `key "value"`."""
    found = re.findall(r"""(?m)^[ \t]*"?([^\s"=#;]+)"?[ \t=]+(.*)""", text)
    return {key: re.sub(r"\s+[#;].*", "", value).strip(" \t\"'") for key, value in found}


def _ini(text: str) -> Settings:
    import configparser

    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    return {name: dict(parser[name]) for name in parser.sections()}


def _yaml(text: str) -> Any:
    try:
        return msgspec.yaml.decode(text)
    except msgspec.DecodeError:
        return {}


def _xml(text: str) -> Settings:
    """An element is a table of lists of its children, with its own text under the empty key."""
    from xml.etree import ElementTree

    def unfolded(element: ElementTree.Element) -> Settings:
        found: Settings = {"": (element.text or "").strip()}
        for child in element:
            found.setdefault(child.tag.rpartition("}")[2], []).append(unfolded(child))
        return found

    try:
        return unfolded(ElementTree.fromstring(text))
    except ElementTree.ParseError:
        return {}
