"""The one way to run git.

By default git gets nobody's settings, and starts no hook, monitor or other program that a
repository names: an agent may have written any repository that the bus looks at. A caller that
must reach a remote, or act as the operator, passes another environment.

`query`, and the functions after it, ask about a run's own repository, with bounds on time and size.
"""

import os
import re
import signal
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import trio

from mosaic_broker.host import children, files
from mosaic_broker.repositories.remotes import HEADS
from mosaic_schema.errors import GitFailed, RemoteUnavailable

Settings = Iterable[tuple[str, str]]
Env = Mapping[str, str] | None

#: Even plumbing could otherwise start a monitor, a hook or a lazy fetch.
INERT = (("core.fsmonitor", "false"), ("core.hooksPath", os.devnull))
QUIET = {
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}

_CHATTER = re.compile(
    r"^hint:|, done\.$|^(remote: )?(Total \d|Delta compression)|^error: failed to push"
)

_DEADLINE_SECONDS = 3
_OUTPUT_BYTES = 32 * 1024 * 1024
_AT_ONCE = trio.Semaphore(8)


def configured(settings: Settings) -> dict[str, str]:
    """Git's settings as variables, which unlike `-c` are on no command line."""
    listed = list(settings)
    env = {"GIT_CONFIG_COUNT": str(len(listed))}
    for number, (key, value) in enumerate(listed):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def listed_settings(listed: str | None) -> list[tuple[str, str]]:
    """From the output of `git config -z`. A key with no value is true."""
    entries = (entry.partition("\n") for entry in (listed or "").split("\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def is_true(setting: str) -> bool:
    return setting.lower() not in ("", "false", "no", "off", "0")


def environment(*settings: tuple[str, str]) -> dict[str, str]:
    return QUIET | {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_CONFIG_NOSYSTEM": "1",
        **configured([*INERT, *settings]),
    }


@dataclass(frozen=True)
class Git:
    """Git in one repository. `run` raises GitFailed where `ask` gives None."""

    where: tuple[str, str]
    env: Mapping[str, str] = field(repr=False)
    umask: int = -1

    @classmethod
    def at(cls, folder: str | Path = "/", env: Env = None, umask: int = -1) -> "Git":
        return cls(("-C", str(folder)), env or environment(), umask)

    @classmethod
    def bare(cls, path: Path, env: Env = None) -> "Git":
        return cls(("--git-dir", str(path)), env or environment())

    def command(self, *arguments: object) -> list[str]:
        return ["git", *self.where, *map(str, arguments)]

    async def attempt(self, *arguments: object, **limits: Any) -> children.Ran:
        """The `limits` are those of `children.run`.

        Raises only if git is killed, since that is no answer, and its output may be cut short.
        """
        ran = await children.run(self.command(*arguments), self.env, umask=self.umask, **limits)
        # With SIGPIPE, git ends itself when a remote hangs up.
        if ran.status and ran.status < 0 and ran.status != -signal.SIGPIPE:
            raise GitFailed("git was killed, perhaps for lack of memory. Try again.")
        return ran

    async def reach(self, *arguments: object, silence: float) -> children.Ran:
        """`attempt`, for a command that talks to a remote, which may have acted all the same."""
        try:
            return await self.attempt(*arguments, silence=silence)
        except GitFailed as killed:
            raise RemoteUnavailable(f"The remote's answer is unknown: {killed.message}") from None

    async def read(self, *arguments: object, **limits: Any) -> bytes:
        ran = await self.attempt(*arguments, **limits)
        if ran.status != 0:
            raise GitFailed(f"git {arguments[0]} failed in {self.where[1]}: {last_words(ran.err)}")
        return ran.out

    async def run(self, *arguments: object, **limits: Any) -> str:
        return os.fsdecode(await self.read(*arguments, **limits)).rstrip("\n")

    async def ask(self, *arguments: object, **limits: Any) -> str | None:
        ran = await self.attempt(*arguments, **limits)
        return os.fsdecode(ran.out).rstrip("\n") if ran.status == 0 else None

    def run_blocking(
        self, *arguments: object, seconds: float | None = None, terminal: bool = False
    ) -> str:
        """For a command line, or a thread. With the `terminal`, git may ask the person there."""
        try:
            done = subprocess.run(
                self.command(*arguments),
                env=self.env,
                stdin=None if terminal else subprocess.DEVNULL,
                capture_output=True,
                timeout=seconds,
                start_new_session=not terminal,
            )
        except subprocess.TimeoutExpired:
            raise GitFailed(f"git gave no answer within {seconds:g} s.") from None
        except FileNotFoundError:
            raise GitFailed("git is not installed. Install it.") from None
        if done.returncode:
            said = done.stdout + done.stderr if terminal else done.stderr or done.stdout
            raise GitFailed(last_words(said.decode(errors="replace")))
        return os.fsdecode(done.stdout).rstrip("\n")

    def ask_blocking(self, *arguments: object) -> str | None:
        with suppress(GitFailed):
            return self.run_blocking(*arguments)
        return None


def last_words(errors: str) -> str:
    """What git said of a failure, on one line and without its progress."""
    lines = (
        " ".join(line.rpartition("\r")[2].split())
        for line in errors.replace("\r\n", "\n").split("\n")
    )
    said = [line for line in lines if line not in ("", "remote:") and not _CHATTER.search(line)]
    return " ".join(said)[-1000:] or "git failed, and did not say why."


async def query(folder: str | Path, *arguments: str, input: bytes = b"") -> str | None:
    """What git prints, or None if it fails, is slow or says too much."""
    env = environment() | {"GIT_ALLOW_PROTOCOL": "none", "GIT_CONFIG_NOSYSTEM": "0"}
    with trio.move_on_after(_DEADLINE_SECONDS):
        async with _AT_ONCE:
            with suppress(OSError, ValueError, GitFailed):
                ran = await Git.at(folder, env).attempt(
                    *arguments, input=input, limit=_OUTPUT_BYTES
                )
                return ran.out.decode(errors="replace").rstrip("\n") if ran.status == 0 else None
    return None


async def head(folder: str) -> str | None:
    return await query(folder, "rev-parse", "--verify", "--quiet", "HEAD")


async def branch(folder: str) -> str | None:
    name = await query(folder, "symbolic-ref", "--quiet", "HEAD")
    return name and name.removeprefix(HEADS)


async def settings(top: Path) -> list[tuple[str, str]]:
    """A clone's own. No link or include is followed, since it could lead out of the sandbox."""
    text = await trio.to_thread.run_sync(files.read_below, top, ".git/config")
    asked = ("config", "--file", "-", "--no-includes", "--list", "-z")
    return listed_settings(await query("/", *asked, input=text or b""))
