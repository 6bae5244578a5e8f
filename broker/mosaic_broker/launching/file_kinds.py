"""Tells programs and their code from the credentials and private files that lie beside them."""

import os
import re
import stat
from contextlib import suppress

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


def is_private(entry: os.DirEntry[str], folder_mode: int) -> bool:
    """By its name, or because its owner has closed it to others in a folder that is open."""
    name = entry.name
    if entry.is_dir(follow_symlinks=False):
        return name in _PRIVATE_FOLDERS
    facts = entry.stat(follow_symlinks=False)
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
