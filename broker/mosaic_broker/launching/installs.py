"""What a program needs in order to start: its own installation, and its interpreter's."""

import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

import mosaic_broker
import mosaic_client
import mosaic_schema

# Of a prefix, only the folders that hold programs. The rest may hold settings and tokens.
_PROGRAM_FOLDERS = ("bin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg")
_VERSION_MANAGER = ("shims", "bin", "libexec", "versions", "version", "plugins", "installs")
_INTERPRETERS = 4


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
    for _ in range(_INTERPRETERS):
        if not (program.is_file() and os.access(program, os.X_OK)):
            return
        yield program
        for place in (program, program.resolve()):
            for part in _installation(place):
                ways = ((above, folder) for folder in writable for above in part.parents)
                if not any(above.resolve().is_relative_to(folder) for above, folder in ways):
                    yield part
        if (interpreter := _interpreter(program, search_path)) is None:
            return
        program = interpreter


def user_site() -> list[Path]:
    """Where `pip install --user` puts packages, for each version of Python."""
    return sorted(Path(site.getuserbase(), "lib").glob("python*"))


def _installation(program: Path) -> list[Path]:
    prefix, home = program.parent.parent, Path.home()
    if "node_modules" in program.parts:
        return [Path(*program.parts[: program.parts.index("node_modules") + 1])]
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
        return Path(words[0])
    name = next((word for word in words[1:] if word[0] != "-" and "=" not in word), "")
    found = shutil.which(name, path=search_path)
    return Path(found).absolute() if found else None
