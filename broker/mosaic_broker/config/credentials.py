"""References to secrets: their form, and the checks before one is used."""

import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mosaic_broker.config.files import check_name, invalid, read_text, shaped
from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.runs import Reference

#: The daemon uses these on a role's behalf. With one, a run could go round its authority.
DAEMON_ONLY = frozenset({"vikunja", "discord"})
#: The names that a token for the project's forge may have. The first that is there counts.
FORGES = ("gitea", "forgejo", "github", "gitlab", "git")
#: One word of ASCII, which is neither in quotes nor a line of an `.env` file.
_TOKEN = re.compile(r"""(?!["']|[A-Z]\w*_[A-Z]+=[^=])[!-~]+""")


def forge_service(held: Mapping[str, Reference]) -> str | None:
    return next((name for name in FORGES if name in held), None)


def references(raw: dict[str, Any], path: Path, field: str) -> dict[str, Reference]:
    # No refusal here repeats a value: it could be a secret that was pasted by mistake.
    found = {}
    for service, value in raw.items():
        check_name(service, path, field)
        where = f"{field}.{service}"
        reference = found[service] = shaped(value, Reference, path, where)
        if (reference.file is None) == (reference.env is None):
            raise invalid(path, where, 'give either {"file": PATH} or {"env": NAME}.')
        if reference.file and not (reference.file[0] == "/" and reference.file.isprintable()):
            raise invalid(path, f"{where}.file", "this is not an absolute path. Start it with /.")
        if reference.env and not (reference.env.isascii() and reference.env.isidentifier()):
            raise invalid(path, f"{where}.env", "give the variable's name, not its value.")
    return found


def check(reference: Reference, label: str, outside: list[Path]) -> None:
    """Refuses a secret that is missing or exposed, without reading it."""
    if reference.env is not None:
        if not os.environ.get(reference.env):
            raise InvalidConfiguration(
                f"The credential {label} needs ${reference.env}, which this process lacks. "
                'Set it, or keep the secret in a file and refer to it with {"file": PATH}.'
            )
    elif problem := _exposure(Path(reference.file or ""), outside):
        raise InvalidConfiguration(f"The credential {label} in {reference.file} {problem}")


def read(reference: Reference, label: str, outside: list[Path]) -> str:
    """The secret itself, for the daemon's own use."""
    check(reference, label, outside)
    secret = os.environ[reference.env] if reference.env else read_text(Path(reference.file or ""))
    return secret.strip()


def check_token(reference: Reference, label: str, outside: list[Path]) -> None:
    """Also refuses a file that does not hold exactly one key or token."""
    secret = read(reference, label, outside)
    if not _TOKEN.fullmatch(secret):
        problem = "holds more than a key or a token" if secret else "is empty"
        raise InvalidConfiguration(
            f"The credential {label} in {reference.file} {problem}. Put the secret there alone, "
            "without a name, quotes or a comment."
        )


def _exposure(file: Path, outside: list[Path]) -> str | None:
    try:
        found = file.lstat()
    except OSError as error:
        return f"cannot be found ({error.strerror}). Create it with mode 0600."
    if not stat.S_ISREG(found.st_mode):
        return "is not a regular file. Refer to the file itself, not a link or a folder."
    if found.st_uid != os.geteuid():
        return "belongs to another user. Make a copy that you own."
    if stat.S_IMODE(found.st_mode) not in (0o600, 0o400):
        return f"has mode {stat.S_IMODE(found.st_mode):04o}. Run `chmod 600` on it."
    for folder in outside:
        if file.resolve().is_relative_to(folder.resolve()):
            return f"lies inside {folder}. Move it out of the projects and the data root."
    return None
