"""Git with nobody's settings, which starts no program of a repository's choosing."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping

from mosaic_schema.errors import GitFailed

Settings = Iterable[tuple[str, str]]

#: Even plumbing could otherwise start a monitor, a hook or a lazy fetch.
INERT = (("core.fsmonitor", "false"), ("core.hooksPath", os.devnull))
QUIET = {
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}


def configured(settings: Settings) -> dict[str, str]:
    """Git's settings as variables, which unlike `-c` are on no command line."""
    listed = list(settings)
    env = {"GIT_CONFIG_COUNT": str(len(listed))}
    for number, (key, value) in enumerate(listed):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def environment(*settings: tuple[str, str]) -> dict[str, str]:
    return QUIET | {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_CONFIG_NOSYSTEM": "1",
        **configured([*INERT, *settings]),
    }


def run(
    *arguments: object, env: Mapping[str, str] | None = None, seconds: float | None = None
) -> str:
    """What git prints. It blocks, so the daemon calls it in a thread."""
    try:
        done = subprocess.run(
            ["git", *map(str, arguments)],
            env=env or environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise GitFailed(f"git gave no answer within {seconds:g} s.") from None
    except FileNotFoundError:
        raise GitFailed("git is not installed. Install it.") from None
    if done.returncode:
        raise GitFailed(last_words((done.stderr or done.stdout).decode(errors="replace")))
    return os.fsdecode(done.stdout).rstrip("\n")


def ask(*arguments: object) -> str | None:
    """The same, or None if git fails."""
    try:
        return run(*arguments)
    except GitFailed:
        return None


def last_words(errors: str) -> str:
    """What git said of a failure, on one line and without its progress."""
    lines = (
        " ".join(line.rpartition("\r")[2].split())
        for line in errors.replace("\r\n", "\n").split("\n")
    )
    said = [line for line in lines if line not in ("", "remote:") and not _CHATTER.search(line)]
    return " ".join(said)[-1000:] or "git failed, and did not say why."


_CHATTER = re.compile(
    r"^hint:|, done\.$|^(remote: )?(Total \d|Delta compression)|^error: failed to push"
)
