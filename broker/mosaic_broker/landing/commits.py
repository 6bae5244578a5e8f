"""Makes the commit that lands: with the operator's git identity, and signed as they sign."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import trio

from mosaic_broker.forges.text import without_commands
from mosaic_broker.git.origins import Origin
from mosaic_broker.host import children
from mosaic_broker.repositories.git import (
    INERT,
    QUIET,
    Git,
    configured,
    is_true,
    last_words,
    listed_settings,
)
from mosaic_schema.errors import SigningFailed
from mosaic_schema.inert import one_line

_SETTINGS = r"^(user|author|committer|gpg)\.|^commit\.gpgsign$"
#: With any of these, a signing program could wait for a passphrase that nobody is there to type.
_PROMPTING = ("DISPLAY", "WAYLAND_DISPLAY", "GPG_TTY", "SSH_ASKPASS")
_SIGNING_SECONDS = 20
_LISTED = 30


def message(subject: str, lines: list[str], trailers: Sequence[tuple[str, str | None]]) -> str:
    """Each text stays on its one line, so that none can pose as a trailer."""
    body = "\n".join(one_line(line) for line in lines[:_LISTED])
    footer = "\n".join(f"{key}: {one_line(value)}" for key, value in trailers if value)
    parts = map(without_commands, [one_line(subject), body, footer])
    return "\n\n".join(filter(None, parts)) + "\n"


@dataclass(frozen=True)
class Committer:
    git: Git
    settings: dict[str, str]

    @classmethod
    async def of(cls, origin: Origin, shell: Mapping[str, str]) -> "Committer":
        """As git is set in the operator's checkout. `shell` is the daemon's environment."""
        env = {
            name: value
            for name, value in shell.items()
            if name not in _PROMPTING and not re.match(r"GIT_(?!CONFIG_(GLOBAL|SYSTEM|NOS))", name)
        }
        env |= QUIET | {"SSH_ASKPASS_REQUIRE": "never"}
        # A run that shared the checkout may have left a redirect to settings of its own.
        own = Git.bare(
            origin.checkout.git_dir, env | {"GIT_COMMON_DIR": str(origin.checkout.common_dir)}
        )
        listed = await own.ask("config", "-z", "--get-regexp", _SETTINGS)
        settings = {
            "user.name": origin.business.human,
            "user.email": shell.get("EMAIL") or f"operator@{origin.business.id}.invalid",
        }
        settings.update(listed_settings(listed))
        env |= configured([*settings.items(), *INERT, ("core.fsync", "committed")])
        return cls(Git.bare(origin.mirror.path, env), settings)

    @property
    def signs(self) -> bool:
        return is_true(self.settings.get("commit.gpgsign", ""))

    async def commit(self, tree: str, parents: list[str], text: str) -> str:
        """Raises SigningFailed, so that nothing lands unsigned."""
        asked = ["commit-tree", tree, *(word for parent in parents for word in ("-p", parent))]
        if not self.signs:
            return await self.git.run(*asked, input=text.encode())
        deadline = trio.current_time() + _SIGNING_SECONDS
        ran = await self.git.attempt(*asked, "-S", input=text.encode(), deadline=deadline)
        if ran.status != 0:
            said = "it waits for a person." if ran.status is None else last_words(ran.err)
            raise SigningFailed(
                f"Your git signs commits, and its key cannot sign unattended: {said} Use a key "
                "with no passphrase, or one in an agent that the daemon can reach, or set "
                "`commit.gpgSign` to false in the project's checkout."
            )
        return ran.out.decode().strip()

    async def needs_passphrase(self) -> bool:
        """Whether a GPG key signs only for as long as its agent remembers the passphrase."""
        if not self.signs or self.settings.get("gpg.format", "openpgp") != "openpgp":
            return False
        key = self.settings.get("user.signingkey") or self.settings["user.email"]
        program = self.settings.get("gpg.program", "gpg")
        asked = [program, "--batch", "--dry-run", "--pinentry-mode=error", "--passwd", "--", key]
        deadline = trio.current_time() + _SIGNING_SECONDS
        ran = await children.run(asked, self.git.env, deadline=deadline)
        return "pinentry" in ran.err.lower()
