"""Finds the git commands that push to a remote other than the project's.

Only the address counts: the one that the command spells out, or the one that a remote's name has in
the workspace's settings. Which refs go there is not worked out. A push to the project's remote
reaches the push gate, which judges the refs as they really are.
"""

import re
from collections import ChainMap
from collections.abc import Mapping

from mosaic_broker.commands.programs import PUSH, Finding, Surroundings, target_of
from mosaic_broker.commands.words import (
    Call,
    Options,
    is_git_output,
    known,
    names,
    read_options,
    unknown,
    unquoted,
    without_secrets,
)

#: Text with none of these pushes nothing.
VERBS = re.compile(r"push|send-pack|dcommit")

#: The subcommands that take a remote, and those that connect by themselves and so miss the gate.
_BY_REMOTE = (["push"], ["subtree", "push"], ["lfs", "push"])
_DIRECT = (["send-pack"], ["http-push"], ["svn", "dcommit"])
_GLOBAL_VALUED = names("-C -c --git-dir --work-tree --namespace --config-env --attr-source")
_VALUED = names(
    "-o --push-option --repo --receive-pack --exec --recurse-submodules"
    " -P --prefix -b --branch -m --message --annotate --onto"
)
_LONGS = _VALUED | names("--dry-run --no-dry-run --delete --mirror --prune --progress --porcelain")
_GIT_WORDS = re.compile(r"\bgit[ \t]([^;&|()<>`\n]*)")
_ADDRESS = re.compile(r"/|:\S")


class Remotes:
    """Judges the commands of one call in order, since one may change where a remote leads."""

    def __init__(self, where: Surroundings) -> None:
        self._where = where
        self._settings = dict(where.git_settings)

    def judge(self, call: Call) -> list[Finding]:
        git = _as_git(call)
        addresses = [without_secrets(address) for address in self.elsewhere(git)]
        if not addresses:
            return []
        target = target_of(Call("git", git.operands), _VALUED)
        if unsaid := [address for address in addresses if address not in target.split()]:
            target += f" (to {', '.join(unsaid)})"
        return [Finding(PUSH, target, alone=not known(*addresses))]

    def elsewhere(self, git: Options) -> list[str]:
        """The addresses that a git command pushes to, other than the push gate's."""
        if git.operands[:1] in (["remote"], ["config"]):
            self._note_change(*git.operands)
            return []
        options = read_options(git.operands, _VALUED, longs=_LONGS)
        words = options.operands
        verb = next((v for v in (*_BY_REMOTE, *_DIRECT) if words[: len(v)] == v), None)
        if verb is None or git.has("-h", "--help") or _is_dry_run(options):
            return []
        operands = words[len(verb) :]
        if verb in _DIRECT:
            return operands[:1] or ["its own remote"]
        settings = self._settings_for(git)
        # In `git push $FLAGS origin`, the word that is not known is no remote.
        if "origin" in operands[1:2] and not known(operands[0]):
            operands = operands[1:]
        remote = operands[0] if operands else options.last("--repo") or self._default(settings)
        if is_git_output(remote):  # As in `$(git remote)`, which could be any of them.
            keys = (key.removeprefix("remote.") for key in settings if key.startswith("remote."))
            every = {key.rpartition(".")[0] for key in keys}
            is_safe = not any(self._addresses(name, settings) for name in every - {""})
            return [] if is_safe else [remote]
        return self._addresses(remote, settings)

    def _addresses(self, remote: str, settings: Mapping[str, list[str]]) -> list[str]:
        """Those of the remote's that are not the push gate's."""
        addresses = settings.get(f"remote.{remote}.pushurl") or settings.get(f"remote.{remote}.url")
        if not addresses and remote in ("origin", "."):
            return []
        ours = self._where.gate_addresses
        return [url for url in addresses or [remote] if ours.isdisjoint([url, url.rstrip("/")])]

    def _settings_for(self, git: Options) -> Mapping[str, list[str]]:
        own: dict[str, list[str]] = {}
        for entry in git.values("-c"):
            key, _, value = entry.partition("=")
            key = _canonical_key(key)
            own.setdefault(key, list(self._settings.get(key, []))).append(value)
        for entry in git.values("--config-env"):
            key, _, variable = entry.partition("=")
            own[_canonical_key(key)] = [unknown(variable)]
        return ChainMap(own, self._settings)

    def _default(self, settings: Mapping[str, list[str]]) -> str:
        branch = f"branch.{self._where.branch}"
        for key in (f"{branch}.pushremote", "remote.pushdefault", f"{branch}.remote"):
            if settings.get(key):
                return settings[key][-1]
        return "origin"

    def _note_change(self, verb: str, *arguments: str) -> None:
        options = read_options(arguments, names("-t -m --file --type"))
        match [verb, *options.operands]:
            case ["remote", "add" | "set-url", remote, value, *_]:
                key = f"remote.{remote}.{'pushurl' if options.has('--push') else 'url'}"
            case ["remote", "rename", old, new]:
                for name in ("url", "pushurl"):
                    moved = self._settings.pop(f"remote.{old}.{name}", [])
                    self._settings[f"remote.{new}.{name}"] = moved
                return
            case ["config", "set", key, value] | ["config", key, value]:
                key = _canonical_key(key)
            case _:
                return
        if not options.has("--delete", "--unset", "--get"):
            kept = self._settings.get(key, []) if options.has("--add", "--append") else []
            self._settings[key] = [*kept, value]


def seems_to_push_elsewhere(text: str, where: Surroundings) -> bool:
    """For text that cannot be parsed. Prose, such as "git push works now", names no address."""
    remotes = Remotes(where)
    for words in _GIT_WORDS.findall(unquoted(text).replace("$", unknown("value"))):
        for address in remotes.elsewhere(_as_git(Call("git", words.split()))):
            if _ADDRESS.search(address) or not known(address):
                return True
    return False


def _as_git(call: Call) -> Options:
    """Git's own options, and as operands the subcommand with its words. Empty if it is not git."""
    if call.program.startswith("git-"):
        return Options([], [call.program.removeprefix("git-"), *call.arguments])
    return read_options(call.arguments if call.program == "git" else [], _GLOBAL_VALUED, stop=True)


def _is_dry_run(options: Options) -> bool:
    dry = options.has("-n", "--dry-run") and not options.has("--no-dry-run")
    return dry or options.has("-h", "--help")


def _canonical_key(key: str) -> str:
    """Git ignores case in a setting's name, except in its middle."""
    section, _, rest = key.partition(".")
    middle, dot, name = rest.rpartition(".")
    return f"{section.lower()}.{middle}{dot}{name.lower()}"
