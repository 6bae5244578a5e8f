"""Judges a script's git commands in order, each in the light of those before it."""

import re
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from mosaic_broker.gating.merges import judge_merge, judge_pull, merge_options, pull_options
from mosaic_broker.gating.programs import MERGE
from mosaic_broker.gating.pushes import PROTECTED, judge_push, push_options
from mosaic_broker.gating.repository import (
    Repositories,
    Repository,
    Unresolved,
    setting_name,
)
from mosaic_broker.gating.shell import calls_in, enter
from mosaic_broker.gating.syntax import Budget, Unreadable
from mosaic_broker.gating.verdicts import Finding, Surroundings
from mosaic_broker.gating.words import (
    Call,
    Options,
    asks_branch,
    digest,
    known,
    names,
    output_of,
    read_options,
    without_secrets,
)
from mosaic_broker.host.remotes import HEADS

_ALIASES = 16
_GLOBAL_VALUED = names("-C -c --git-dir --work-tree --namespace --config-env --attr-source")
_ROUTING = re.compile(r"(remote|push|branch|url|alias|include|includeif)(\.|$)", re.IGNORECASE)
_REDIRECTING = re.compile(r"GIT_(CONFIG|NAMESPACE|COMMON_DIR)|XDG_CONFIG_HOME")
_CREATES = ("-b", "-B", "-c", "-C", "--create", "--force-create", "--orphan")

#: An alias cannot hide a built-in, so these need no question put to git.
_ROUTINE = names(
    "add apply archive blame bundle cat-file check-ignore clean count-objects describe diff"
    " diff-files diff-index diff-tree difftool for-each-ref format-patch fsck gc grep hash-object"
    " help log ls-files ls-remote ls-tree merge-base merge-file merge-tree mergetool mv name-rev"
    " notes push range-diff reflog restore rev-list rev-parse rm shortlog show show-ref"
    " sparse-checkout stash status submodule var version whatchanged"
)
_CHANGING = names(
    "am bisect branch checkout cherry-pick clone commit config fetch filter-branch init merge pull"
    " rebase remote reset revert switch symbolic-ref tag update-ref worktree"
)
#: Ways to push whose refs cannot be worked out, by their first words.
_OPAQUE = ("send-pack ", "http-push ", "subtree push ", "svn dcommit ")


class _Verb(NamedTuple):
    options: Callable[[list[str]], Options | None]
    judge: Callable[[Options, Repository, Surroundings], Awaitable[list[Finding]]]
    unresolved: str


_VERBS = {
    "push": _Verb(push_options, judge_push, PROTECTED),
    "merge": _Verb(merge_options, judge_merge, MERGE),
    "pull": _Verb(pull_options, judge_pull, MERGE),
}


class _Git(NamedTuple):
    """A call, split at its subcommand."""

    call: Call
    before: Options
    verb: str
    arguments: list[str]

    def place(self) -> tuple[str | None, str | None]:
        cwd = self.call.cwd
        for path in self.before.values("-C"):
            cwd = enter(cwd, path)
        git_dir = self.before.last("--git-dir") or self.call.environment.get("GIT_DIR")
        return (cwd if known(git_dir or "") else None), git_dir


class GitCalls:
    """Lasts for one classification."""

    def __init__(self, where: Surroundings) -> None:
        self._where = where
        self._repositories = Repositories(where)
        self._earlier: list[_Git] = []
        self._aliases = 0
        self._outputs: dict[str, str] = {}

    async def judge(self, call: Call) -> tuple[list[Finding], list[Call]]:
        """Its findings, and the calls it stands for if it is an alias. Raises Unreadable."""
        for mark, branch in self._outputs.items():
            call = call._replace(arguments=[word.replace(mark, branch) for word in call.arguments])
        before = read_options(call.arguments, _GLOBAL_VALUED, stop=True)
        if not before.operands or before.has("--help", "-h", "--version"):
            return [], []
        git = _Git(call, before, before.operands[0], before.operands[1:])
        if call.bit and asks_branch(call):
            with suppress(Unresolved):
                branches = await self._branches(git, await self._repository(git))
                if len(branches) == 1 and branches[0]:
                    self._outputs[output_of(call)] = branches[0]
        verb = _VERBS.get(git.verb)
        findings = []
        try:
            if verb and (options := verb.options(git.arguments)):
                findings = await self._findings(git, verb, options)
            elif f"{' '.join(before.operands[:2])} ".startswith(_OPAQUE) or not known(git.verb):
                raise Unresolved("subcommand")
            elif git.verb not in _ROUTINE and git.verb not in _CHANGING:
                return [], await self._alias(git)
        except Unresolved as why:
            shown = read_options(git.arguments, ("-o", "--push-option", "-m")).operands
            words = " ".join(map(without_secrets, [git.verb, *shown]))
            cwd, _ = git.place()
            target = f"unresolved {why}: git {words} in {cwd or '?'} <{digest(repr(call[1]))}>"
            alone = bool(self._earlier) or cwd is None or not known(*call.arguments)
            findings = [Finding(verb.unresolved if verb else PROTECTED, target, alone)]
        if (carried := self._where.carried) is not None:
            # Only a push that is known to go to some other remote is still the hook's to judge.
            ours = ("unresolved ", *(f"{without_secrets(url)} " for url in carried))
            findings = [f for f in findings if git.verb == "push" and not f.target.startswith(ours)]
        if git.verb in _CHANGING and _changes(git):
            self._earlier.append(git)
        return findings, []

    def note_checkout(self, call: Call) -> None:
        """Another program switches to a branch that cannot be named."""
        self._earlier.append(_Git(call, Options([], []), "switch", ["-"]))

    async def _repository(self, git: _Git) -> Repository:
        repo = await self._repositories.at(*git.place())
        environment, home = git.call.environment, self._where.home
        rehomed = environment.get("HOME") != (home and str(home))
        if rehomed or any(map(_REDIRECTING.match, environment)):
            raise Unresolved("settings")
        if git.before.has("--config-env", "--namespace"):
            raise Unresolved("settings")
        settings = dict(repo.settings)
        # Applied here and never handed to git, which would obey them.
        for entry in git.before.values("-c"):
            key, equals, value = entry.partition("=")
            if not known(key) or key.lower().startswith("include"):
                raise Unresolved("settings")
            if _ROUTING.match(key) and not known(value):
                raise Unresolved("settings")
            key = setting_name(key)
            settings[key] = [*settings.get(key, []), value if equals else "true"]
        return replace(repo, settings=settings, refs=dict(repo.refs))

    async def _alias(self, git: _Git) -> list[Call]:
        if any(earlier.verb == "config" for earlier in self._earlier):
            raise Unresolved("alias")
        alias = (await self._repository(git)).get(f"alias.{git.verb.lower()}")
        if alias is None:
            return []
        self._aliases += 1
        if self._aliases > _ALIASES:
            raise Unreadable
        call = git.call
        if not alias.startswith("!"):
            before = call.arguments[: -len(git.before.operands)]
            try:
                return [call._replace(arguments=[*before, *shlex.split(alias), *git.arguments])]
            except ValueError:  # A quote is left open.
                raise Unreadable from None
        script = f"{alias[1:]} {shlex.join(git.arguments)}"
        # Bits of another script mean nothing in this one, so nothing in it counts as certain.
        return [
            inner._replace(
                bit=0, given=call.given, environment=call.environment | inner.environment
            )
            for inner in calls_in(script, git.place()[0], self._where.home, Budget())
        ]

    async def _findings(self, git: _Git, verb: _Verb, options: Options) -> list[Finding]:
        if git.verb == "push" and not known(*options.operands, *(n for n, _ in options.flags)):
            raise Unresolved("ref")
        repo = await self._repository(git)
        branches = await self._branches(git, repo)
        alone = bool(self._earlier)  # A commit in another worktree moves these branches too.
        findings = []
        for branch in branches:
            if branch == "" and git.verb != "push":
                raise Unresolved("branch")
            if branch == "" and not options.operands[1:]:
                raise Unresolved("branch")
            findings += await verb.judge(options, replace(repo, branch=branch or None), self._where)
        return [finding._replace(alone=alone or finding.alone) for finding in findings]

    async def _branches(self, git: _Git, repo: Repository) -> list[str | None]:
        """Those that may be checked out when the call runs."""
        branches = [repo.branch]
        for earlier in self._earlier:
            if _reroutes(earlier):
                raise Unresolved("settings")
            if not await self._elsewhere(earlier, repo) and (switched := _switches(earlier, repo)):
                certain = earlier.call.bit & git.call.given
                branches = switched if certain else list(dict.fromkeys(branches + switched))
        return branches

    async def _elsewhere(self, earlier: _Git, repo: Repository) -> bool:
        if earlier.verb not in ("switch", "checkout", "branch", "rebase", "symbolic-ref"):
            return True
        return (await self._repositories.at(*earlier.place())).git_dir != repo.git_dir


def _changes(git: _Git) -> bool:
    """False for the forms that only list."""
    if asks_branch(git.call):
        return False
    if git.verb in ("config", "remote"):
        return _reroutes(git)
    if git.verb in ("branch", "tag", "worktree"):
        options = read_options(git.arguments, ("--contains", "--sort"))
        lists = options.has("-l", "--list") or options.operands == ["list"]
        return _reroutes(git) or (bool(options.operands) and not lists)
    return True


def _reroutes(git: _Git) -> bool:
    options = read_options(git.arguments, ("-f", "--file") if git.verb == "config" else ())
    words = options.operands
    if git.verb == "config":
        reads = options.has("--get", "--get-all", "--get-regexp") or words[:1] == ["get"]
        writes = len(words) > 1 or options.has("--unset", "--unset-all", "--remove-section")
        return writes and not reads and any(_ROUTING.match(w) or not known(w) for w in words[:2])
    if git.verb == "remote":
        return bool(words) and words[0] not in ("show", "get-url", "update", "prune")
    return git.verb == "branch" and options.has("-u", "--set-upstream-to", "--unset-upstream")


def _switches(git: _Git, repo: Repository) -> list[str | None]:
    """The branch it would leave checked out, if it changes that; "" if there is no telling.

    Adds any branch it would create to the repository's refs.
    """
    options = read_options(git.arguments, _CREATES if git.verb != "branch" else ())
    words = options.operands
    if git.verb == "symbolic-ref":
        return [""] if len(words) > 1 else []
    if git.verb == "branch":
        if not words or not known(*words):
            return [""] if words else []
        if not options.has("-m", "-M", "--move"):
            repo.refs.setdefault(HEADS + words[0], "new")
            return []
        repo.refs.setdefault(HEADS + words[-1], "new")
        return [words[-1]] if len(words) == 1 or words[0] == repo.branch else [""]
    if git.verb == "rebase":
        words = read_options(git.arguments, names("--onto -s -X -x --exec")).operands[1:]
    elif (created := options.last(*_CREATES)) is not None:
        repo.refs.setdefault(HEADS + created, "new")
        return [created if known(created) else ""]
    elif git.verb == "checkout" and (len(words) > 1 or "--" in git.arguments[:-1]):
        return []
    if not words or words[0] == ".":
        return []
    name = words[0].partition("/")[2] if options.has("-t", "--track") else words[0]
    commit = repo.refs.get(HEADS + name) or repo.refs.get(f"refs/remotes/origin/{name}")
    if commit is None or name == "HEAD" or options.has("-d", "--detach"):
        return [""]
    repo.refs[HEADS + name] = commit
    return [name]
