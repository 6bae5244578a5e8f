"""Works out which of the operator's files a sandbox shows, so that their tools work in it.

The rule: each program on the operator's PATH is shown, read-only, with the installation that it
belongs to. No command line and no script is read to learn what it needs. Only what the kernel
itself follows is followed: a symbolic link, and the interpreter in a `#!` line.

A folder on PATH shows its programs and the code beside them, and nothing else. An installation is
the folder above a `bin`, and shows only the parts that hold programs, such as `lib`. People keep
their tokens and settings in the rest. The home and a project are no installations: of those, only
the programs are shown.

A run can write in a project, and so can plant a link there. From such a place a link leads only
to a compiled program, as a virtual environment's `python` does.

`Toolchains` does the walk. The functions at the end judge a single file: whether it is a program,
code that a program may load, or something private.
"""

import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from mosaic_broker.launcher.sandbox import SYSTEM, Sandbox, follow

_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_PARTS = ("lib", "lib32", "lib64", "libexec", "include", "share", "node_modules")
#: The further parts of an installation, by a file that only its kind has.
_LAYOUTS = {
    "pyvenv.cfg": ("pyvenv.cfg",),
    "conda-meta": ("ssl", "opt", "go", "compiler_compat", "*-linux-gnu", "etc/fonts"),
    "pkg/tool": ("src", "pkg", "api", "misc", "go.env", "VERSION"),  # Go
    "bin/java": ("conf", "jmods", "jre", "release"),
    "bin/m2.conf": ("boot", "conf/logging", "conf/maven*.properties"),  # Maven
    "bin/yarn.js": ("package.json", "preinstall.js"),
    "global": ("global", "store/v*/links", ".tools", "nodejs"),  # pnpm
    "host/fxr": ("host", "shared", "sdk", "sdk-manifests", "packs", "templates"),  # .NET
    "Cellar": ("Cellar", "opt"),  # Homebrew
    "shims": ("plugins", "version", "*env.d", "completions"),  # pyenv, asdf, mise and their kin
}
_VERSIONS = ("versions/*", "installs/*/*")
#: What a package manager has filled. The outermost one holds a package and all that it needs.
_PACKAGES = re.compile(r".*?/(node_modules|\.pnpm|store/v\d+/links)(?=/|$)")
#: Nobody keeps a file of their own in these, so they are not searched for credentials.
_PUBLISHED = re.compile(r"(python|pypy)\d.*|include|src|man|locale|terminfo|doc|tests?|__pycache__")
#: Nor in the folders that these hold.
_PACKAGE_FOLDERS = ("node_modules", ".pnpm", "site-packages", "Cellar", "toolchains", "plugins")
_REPOSITORIES = (".git", ".hg", ".jj", ".svn")
_MANIFESTS = (
    *("pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod", "pom.xml"),
    *("build.gradle", "build.gradle.kts", "Gemfile", "Makefile"),
)
_WINDOWS_DRIVE = re.compile(r"/mnt/[a-z]/")  # Under WSL. Slow to list, and nothing there can run.
_SYSTEM = tuple(f"{path}/" for path in SYSTEM)
#: How many entries of each part are searched for credentials, the nearest first.
_SEARCHED = 400
#: Up to this many files, each gets a mount of its own, so that one saved later stays hidden.
_SINGLY = 64

ELF, SCRIPT = b"\x7fELF", b"#!"

_CODE = re.compile(
    r".*\.(sh|bash|zsh|py|pyz|js|mjs|cjs|rb|pl|pm|lua|php|tcl|awk|jq|jar|dll|node|wasm|so(\.\d+)*)"
    # What a virtual environment and Maven keep among their programs.
    r"|.*\.(pyc|cmd|bat|ps1)|(de)?activate(\.\w+)?|m2\.conf"
)
_SECRET_WORD = re.compile(
    r"(?i)(^|[._-])(credentials?|creds|secrets?|tokens?|passw(or)?ds?|auth|(api_?)?keys?|private)"
    r"([._-]|$)"
)
_DATA = re.compile(r"(?i)\.?[^.]*|.*\.(json|toml|ya?ml|txt|ini|conf|cfg|xml|properties|db|csv)")
_CREDENTIAL = re.compile(
    r"(?i)\.env(rc|\..*)?|\.?(net|npm|pypi|yarn|conda)rc(\.yml)?|\.pgpass|\..*_history"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|.*\.(env|key|p12|pfx|jks|keystore|kdbx|ppk|gpg|tfstate)"
    r"|pip\.conf|settings\.xml|gradle\.properties|hosts\.yml|kubeconfig"
)
_PRIVATE_FOLDERS = (
    *(".git", ".hg", ".ssh", ".aws", ".gnupg", ".config", ".cache"),
    *("secrets", ".secrets", "credentials", "keyrings"),
)
_OTHERS_READ = stat.S_IRGRP | stat.S_IROTH


class Toolchains:
    """Collects what is to be shown. `untrusted` are the folders where a run may have written."""

    def __init__(self, untrusted: Sequence[Path] = ()) -> None:
        self._untrusted = [path.resolve() for path in untrusted]
        self._home = Path.home().resolve()
        self._shown: dict[Path, None] = {}
        self._hidden: list[Path] = []
        self._links: list[Path] = []
        self._seen: set[tuple[str, Path]] = set()

    def show_in(self, sandbox: Sandbox) -> None:
        sandbox.show_tools(self._shown, self._hidden, self._links)

    def add_folder(self, path: Path) -> None:
        """A folder on PATH."""
        if not path.is_absolute() or _WINDOWS_DRIVE.match(str(path)) or not os.path.isdir(path):
            return
        real, links = follow(path)
        if self._leads_out(links, real):
            return
        self._links += links
        if not self._is_new("folder", real):
            return
        if self._is_system(str(real)):
            for entry in _entries(real):
                if entry.is_symlink() and self._may_leave_system(entry):
                    self.add_program(Path(entry))
        elif packages := _PACKAGES.match(str(real)):
            self.add_part(Path(packages[0]))
        elif real.name in _PROGRAM_FOLDERS:
            self._add_programs(real, whole=self._is_installation(real.parent))
            self.add_installation(real.parent)
        elif self._is_personal(real) or _has(real, _MANIFESTS) or self._is_in_project(real):
            self._add_programs(real, code=False)
        else:
            self._add_programs(real)
            self.add_installation(real)

    def add_program(self, path: Path) -> None:
        """One file, with whatever it is a link to, and with its interpreter."""
        if not is_program(str(path)):
            return
        real, links = follow(path)
        compiled = first_bytes(str(real)).startswith(ELF)
        led_out = self._leads_out(links, real)
        if led_out and not compiled:
            return
        self._links += links
        if self._is_system(str(real)) or not self._is_new("program", real):
            return
        folder = real.parent
        is_installed = folder.name in _PROGRAM_FOLDERS and self._is_installation(folder.parent)
        if packages := _PACKAGES.match(str(real)):
            self.add_part(Path(packages[0]))
        elif is_installed or not (
            led_out or self._is_personal(folder) or self._is_in_project(folder)
        ):
            self.add_folder(folder)
        self._shown[real] = None
        self._add_interpreter(real)

    def add_installation(self, prefix: Path) -> None:
        real, links = follow(prefix)
        if self._leads_out(links, real) or self._is_system(str(real)):
            return
        self._links += links
        if not self._is_new("installation", real):
            return
        if real == self._home / ".local":  # Its `share` holds every program's data.
            patterns = ["lib", "lib64", "libexec", "include"]
        elif self._is_installation(real):
            patterns = _parts_of(real)
            for name in _PROGRAM_FOLDERS:
                self.add_folder(real / name)
        else:
            return
        for pattern in patterns:
            for part in matches(real, pattern):
                self.add_part(part)
        if (real / "shims").is_dir():
            for pattern in _VERSIONS:
                for version in matches(real, pattern):
                    self.add_version(version)

    def add_version(self, prefix: Path) -> None:
        """One of a version manager's installations. Its links lead nowhere else."""
        for pattern in ("bin", *_parts_of(prefix)):
            for part in matches(prefix, pattern):
                self.add_part(part)

    def add_part(self, path: Path) -> None:
        """A folder or a file, whole but for the credentials in it. A link stays a mere link."""
        real, links = follow(path)
        if self._leads_out(links, real) or not self._is_new("part", path):
            return
        if path.is_symlink():
            self._links += links
        else:
            self._shown[path] = None
            self._hidden += _private_in(real)

    def _add_programs(self, folder: Path, *, code: bool = True, whole: bool = False) -> None:
        kept, left = self._partition(folder, code)
        if code and (len(kept) > _SINGLY or (whole and not left)):
            self._shown[folder] = None
            self._hidden += left
        else:
            self._shown |= dict.fromkeys(kept)

    def _partition(self, folder: Path, code: bool) -> tuple[list[Path], list[Path]]:
        """The files to show, and those to leave out. Below a `bin`, its folders are sorted too."""
        kept: list[Path] = []
        left: list[Path] = []
        waiting, listed = deque([folder]), 0
        while waiting:
            current = waiting.popleft()
            entries, mode = _entries(current), _mode(current)
            listed += len(entries)
            for entry in entries:
                path = Path(entry)
                if entry.is_symlink():
                    self.add_program(path)
                    if code and os.path.exists(path):
                        self._links.append(path)
                elif is_program(entry.path):
                    kept.append(path)
                    self._seen.add(("program", path))
                    self._add_interpreter(path)
                elif not code or _is_private(entry, mode):
                    left.append(path)
                elif is_code(entry):
                    kept.append(path)
                elif entry.is_dir() and entry.name in _PARTS:
                    self.add_part(path)
                elif entry.is_dir() and listed < _SEARCHED and _may_hold_code(folder, path):
                    waiting.append(path)
                else:
                    left.append(path)
        return kept, left

    def _add_interpreter(self, program: Path) -> None:
        """`#!/usr/bin/env` finds its own on PATH, all of which is shown."""
        line = first_bytes(str(program)).partition(b"\n")[0]
        words = os.fsdecode(line.removeprefix(SCRIPT)).split()
        if not (line.startswith(SCRIPT) and words and os.path.isabs(words[0])):
            return
        interpreter = Path(words[0])
        if "\0" in words[0] or ("interpreter", interpreter) in self._seen:
            return
        compiled = os.path.isfile(interpreter) and first_bytes(words[0]).startswith(ELF)
        if compiled or not self._leads_out([program], interpreter):
            self._seen.add(("interpreter", interpreter))
            self.add_program(interpreter)

    def _is_new(self, kind: str, path: Path) -> bool:
        new = (kind, path) not in self._seen
        self._seen.add((kind, path))
        return new

    def _is_system(self, path: str) -> bool:
        """Whether every sandbox shows it anyway. A home may lie in such a folder, and is masked."""
        return f"{path}/".startswith(_SYSTEM) and not f"{path}/".startswith(f"{self._home}/")

    def _may_leave_system(self, link: os.DirEntry[str]) -> bool:
        """Most links in /usr/bin name a neighbour, which is looked at by itself."""
        with suppress(OSError):
            return "/" in os.readlink(link) and not self._is_system(_resolved(link))
        return False

    def _leads_out(self, links: Iterable[Path], real: Path) -> bool:
        """Whether a link that a run may have made leads out of the place where it can write."""
        return any(
            link.is_relative_to(place) and not real.is_relative_to(place)
            for link in links
            for place in self._untrusted
        )

    def _is_personal(self, folder: Path) -> bool:
        """The home, what lies above it, and the folders in it that all programs share."""
        shared = ("Desktop", "Documents", "Downloads", ".local", ".local/share", ".config")
        return self._home.is_relative_to(folder) or folder in [self._home / n for n in shared]

    def _is_in_project(self, folder: Path) -> bool:
        """A clone with a hidden name, as ~/.tfenv, is a tool. A home may be one of dotfiles."""
        for above in (folder, *folder.parents):
            if above in self._untrusted:
                return True
            if self._home.is_relative_to(above):
                return False
            if _has(above, _REPOSITORIES):
                return not above.name.startswith(".") and not (above / "shims").is_dir()
        return False

    def _is_installation(self, prefix: Path) -> bool:
        if self._is_personal(prefix):
            return False
        if self._is_in_project(prefix):  # Such as its virtual environment.
            return bool(_layouts_of(prefix)) and not _has(prefix, (*_REPOSITORIES, *_MANIFESTS))
        return True


def matches(folder: Path, pattern: str) -> list[Path]:
    with suppress(OSError):
        if "*" in pattern:
            return sorted(filter(os.path.exists, folder.glob(pattern)))
    return [folder / pattern] if os.path.exists(f"{folder}/{pattern}") else []


def _parts_of(prefix: Path) -> list[str]:
    return [*_PARTS, *(part for mark in _layouts_of(prefix) for part in _LAYOUTS[mark])]


def _layouts_of(prefix: Path) -> list[str]:
    """The keys of `_LAYOUTS` that it has."""
    return [mark for mark in _LAYOUTS if os.path.exists(f"{prefix}/{mark}")]


def _has(folder: Path, names: Iterable[str]) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in names)


def _may_hold_code(top: Path, folder: Path) -> bool:
    hidden = folder.name.startswith(".")
    return top.name in _PROGRAM_FOLDERS and not hidden and not _has(folder, _REPOSITORIES)


def _private_in(part: Path) -> list[Path]:
    found: list[Path] = []
    waiting, listed = deque([part]), 0
    while waiting and listed < _SEARCHED:
        folder = waiting.popleft()
        if _PUBLISHED.fullmatch(folder.name):
            continue
        entries, mode = _entries(folder), _mode(folder)
        listed += len(entries)
        for entry in entries:
            if _is_private(entry, mode) or (folder.name, entry.name) == ("ssl", "private"):
                found.append(Path(entry))
            elif entry.is_dir(follow_symlinks=False) and folder.name not in _PACKAGE_FOLDERS:
                waiting.append(Path(entry))
    return found


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _resolved(link: os.DirEntry[str]) -> str:
    """The kernel does it several times as fast as `realpath`, and /usr/bin has hundreds."""
    descriptor = os.open(link, os.O_PATH)
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _mode(folder: Path) -> int:
    with suppress(OSError):
        return folder.stat().st_mode
    return 0


def first_bytes(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(512)
    return b""


def is_program(path: str) -> bool:
    """An executable bit alone is not enough: a careless `chmod -R` gives one to everything."""
    name = os.path.basename(path)
    if name.startswith(".") or not (os.path.isfile(path) and os.access(path, os.X_OK)):
        return False
    start = first_bytes(path)
    if start.startswith((ELF, SCRIPT)):
        return True
    # A shell also runs a script that names no interpreter.
    plain = "." not in name or name.endswith(".sh")
    return plain and not (_has_secret_name(name) or start.startswith(b"-----BEGIN"))


def is_code(entry: os.DirEntry[str]) -> bool:
    """What a program beside it may load. `secrets.sh` and `env.sh` are settings."""
    name = entry.name
    settings = _has_secret_name(name) or name.split(".")[0] in ("", "env", "config", "settings")
    return bool(_CODE.fullmatch(name)) and not settings and entry.is_file()


def _is_private(entry: os.DirEntry[str], folder_mode: int) -> bool:
    """By its name, or because its owner has closed it to others in a folder that is open."""
    name = entry.name
    try:
        if entry.is_dir(follow_symlinks=False):
            return name in _PRIVATE_FOLDERS
        facts = entry.stat(follow_symlinks=False)
    except OSError:  # It has just gone.
        return False
    if stat.S_ISLNK(facts.st_mode):
        return False  # It leads only to what is shown.
    if not stat.S_ISREG(facts.st_mode):
        return True  # A socket can be reached through a read-only mount.
    if not facts.st_size:
        return False
    closed = folder_mode & _OTHERS_READ and not facts.st_mode & _OTHERS_READ
    named = _CREDENTIAL.fullmatch(name) or (_DATA.fullmatch(name) and _SECRET_WORD.search(name))
    if closed or named:
        return not is_program(entry.path)
    may_be_key = name.endswith(".pem") or "." not in name
    return may_be_key and b"PRIVATE KEY-----" in first_bytes(entry.path).partition(b"\n")[0]


def _has_secret_name(name: str) -> bool:
    return bool(_CREDENTIAL.fullmatch(name) or _SECRET_WORD.search(name))
