"""What a program needs in order to start: its installation, its interpreter, and what it wraps."""

import os
import re
import shlex
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

import mosaic_broker
import mosaic_client
import mosaic_schema

# Of a prefix, only the folders that hold programs. The rest may hold settings and tokens.
_PROGRAM_FOLDERS = ("bin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg")
_VERSION_MANAGER = ("shims", "bin", "libexec", "versions", "version", "plugins", "installs")
_SHELLS = ("sh", "bash", "dash", "zsh")
_WRAPPER_BYTES = 65536
# How a wrapper names its own folder: a variable, or a command such as dirname.
_OWN_FOLDER = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`|\$\{(?!@)[^}]*}|\$[A-Za-z_]\w*")
# Where Node's package managers keep a package beside those that it needs.
_PACKAGES = re.compile(r".*?/(node_modules|\.pnpm|store/v\d+/links)(?=/)")


def scripts() -> Path:
    """The folder of this installation's `mosaic`."""
    in_user_site = Path(msgspec.__file__).is_relative_to(site.getusersitepackages())
    return Path(sysconfig.get_path("scripts", "posix_user" if in_user_site else "posix_prefix"))


def own() -> Iterator[Path]:
    """This installation, wherever its parts are."""
    for package in (mosaic_schema, mosaic_client, mosaic_broker):
        yield Path(package.__path__[0])
    yield Path(msgspec.__path__[0]).parent
    yield from needed_by(Path(sys.executable), os.defpath)
    yield from needed_by(scripts() / "mosaic", os.defpath)


def needed_by(program: Path, search_path: str, writable: Sequence[Path] = ()) -> Iterator[Path]:
    """Paths as the program will name them, which may lead through symbolic links.

    A run may have planted links in the `writable` folders, so from there only programs follow.
    """

    def planted(path: Path) -> bool:
        return any(a.resolve().is_relative_to(w) for a in path.parents for w in writable)

    found = [program] if program.is_file() and os.access(program, os.X_OK) else []
    for each in found:
        yield each
        parts = [*_installation(each), *_installation(each.resolve())]
        further = [interpreter] if (interpreter := _interpreter(each, search_path)) else []
        if interpreter and interpreter.name in _SHELLS and not planted(each.resolve()):
            further += (wrapped := list(_wrapped(each, search_path)))
            own = each.resolve().parent
            if not Path.home().is_relative_to(own):  # Its libraries lie beside such a program.
                parts += (path.parent for path in wrapped if own in path.parent.resolve().parents)
        yield from (part for part in parts if not planted(part))
        found += [path for path in dict.fromkeys(further) if path not in found]


def user_site() -> list[Path]:
    """Where `pip install --user` puts packages, for each version of Python."""
    return sorted(Path(site.getuserbase(), "lib").glob("python*"))


def _installation(program: Path) -> list[Path]:
    prefix, home = program.parent.parent, Path.home()
    if packages := _PACKAGES.match(str(program)):
        return [Path(packages[0])]
    if program.parent.name == "shims":
        return [prefix / name for name in _VERSION_MANAGER]
    if prefix == Path(site.getuserbase()):
        return user_site() if program.is_file() and not program.is_symlink() else []
    if program.parent.name == "bin" and (prefix / "lib").is_dir() and prefix != home:
        return [prefix / name for name in _PROGRAM_FOLDERS]
    return []


def _interpreter(program: Path, search_path: str) -> Path | None:
    try:
        with program.open("rb") as file:
            first = file.readline(512)
    except OSError:
        return None
    if not first.startswith(b"#!") or not (words := os.fsdecode(first[2:]).split()):
        return None
    if Path(words[0]).name != "env":
        return Path(words[0]) if os.path.isfile(words[0]) and os.access(words[0], os.X_OK) else None
    name = next((word for word in words[1:] if word[0] != "-" and "=" not in word), "")
    found = shutil.which(name, path=search_path)
    return Path(found).absolute() if found else None


def _wrapped(script: Path, search_path: str) -> Iterator[Path]:
    """The programs to which a shell script hands its arguments."""
    with script.open(errors="replace") as file:
        lines = re.findall(r"(?m)^[^#\n]*\$\{?@.*", file.read(_WRAPPER_BYTES))
    for line in lines:
        words: list[str] = []
        with suppress(ValueError):  # A quotation that goes on in the next line.
            words = shlex.split(_OWN_FOLDER.sub("%here%", line))
        for before, word in zip(["", *words], words, strict=False):
            path = Path(word.replace("%here%", str(script.resolve().parent)))
            if "/" not in word and before in ("", "exec"):
                path = Path(shutil.which(word, path=search_path) or "")
            if path.is_absolute() and os.path.isfile(path):
                if os.access(path, os.X_OK) or path.suffix in (".js", ".mjs", ".cjs", ".py"):
                    yield path
