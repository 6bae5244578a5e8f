"""What makes a change more than an ordinary one, so that the human is asked despite a grant.

It also finds the tests that a change has altered. The check then runs the branch's own versions of
those against it, which shows a test that was weakened to let the change pass.
"""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import NamedTuple

from mosaic_broker.config.variables import Settings
from mosaic_broker.git.mirror import REMOVED
from mosaic_broker.git.screening import CI_DEFINITIONS, matcher, some
from mosaic_broker.repositories.git import Git
from mosaic_schema.git import Concern

GUARDED = (
    *(".mosaic", *CI_DEFINITIONS, ".claude", ".codex", ".pi", ".agents", ".mcp.json"),
    *("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md"),
)
_TEST_FOLDERS = ("test", "tests", "spec", "__tests__", "__snapshots__", "testdata", "e2e")
_TEST_NAMES = ("test_*.py", "*_test.*", "*_spec.rb", "*.test.*", "*.spec.*", "test.*", "tests.*")
_MANIFESTS = (
    *("package.json", "pyproject.toml", "setup.cfg", "Cargo.toml", "bunfig.toml", "pom.xml"),
    *("build.gradle", "build.gradle.kts"),
)
#: The parts of a manifest that can switch tests off, where it is not worth parsing.
_TEST_PARTS = {
    ".cfg": r"(?ms)^\[(?:tool:pytest|tox:|testenv|coverage:).*?(?=^\[|\Z)",
    ".xml": r"(?s)-(?:surefire|failsafe)-plugin.*?</plugin>|<[\w.]*(?:skip|[tT]estFail)[^/]*",
    ".gradle": r"(?m)^.*\b(?:enabled|onlyIf|ignoreFailures|(?:ex|in)clude\w*)\b.*",
}
#: These decide which tests run, so a new one can weaken the others too.
_RUNNERS = (
    *("/Makefile", "/GNUmakefile", "/justfile", "/Rakefile", "conftest.py", "pytest.ini"),
    *(".pytest.ini", "pytest.toml", "tox.ini", "noxfile.py", "jest.config.*", "vitest.config.*"),
    *("playwright.config.*", ".mocharc*", ".rspec", "phpunit.xml*", *_MANIFESTS),
)
_LARGE_BYTES = 5 * 10**6
_REMOVED_COMMITS = 200
#: The program of a command, or the script that it gives to an interpreter.
_SCRIPT = re.compile(
    r"(?:^|[;&|]\s*)(?:(?:\w*sh|python[\d.]*|node|ruby|perl) +|(?=\S*/))([\w./-]+)"
)

DENIED = Concern("denied", "A person has denied its last landing, or closed its pull request.")


class Entry(NamedTuple):
    """One path of a change, with git's names for its content before and after."""

    path: str
    status: str
    old_mode: str
    old: str
    new: str
    #: Where git takes a deleted file to have gone.
    moved_to: str | None = None


async def entries(git: Git, base: str, commit: str) -> list[Entry]:
    asked = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", base, commit)
    found = _entries(await git.run(*asked))
    if all(each.status != "D" for each in found):
        return found
    renames = ("diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", base, commit)
    fields = (await git.run(*renames)).split("\0")
    moves = dict(zip(fields[1::3], fields[2::3], strict=False))
    return [each._replace(moved_to=moves.get(each.path)) for each in found]


async def altered_tests(
    git: Git, changed: list[Entry], settings: Settings, folder: str
) -> list[Entry]:
    """All that it has done under `tests.paths`. Empty if it has only added tests."""
    is_test, is_runner = _tests(settings, folder), _matcher(_RUNNERS, folder)
    found = [each for each in changed if is_test(each.path) and await _bears_on_tests(git, each)]
    return found if any(each.status != "A" or is_runner(each.path) for each in found) else []


async def of(
    git: Git, changed: list[Entry], settings: Settings, folder: str, head: str | None
) -> list[Concern]:
    """`folder` is the project's, within its repository."""
    is_guarded = _matcher((*GUARDED, *settings.landing_guarded), folder)
    is_test = _tests(settings, folder)
    deleted = (each for each in changed if each.status == "D" and is_test(each.path))
    removed = [
        each.path
        for each in deleted
        if not _is_still_a_test(each, is_test) and posixpath.basename(each.path) not in _MANIFESTS
    ]
    found = []
    if guarded := [each.path for each in changed if is_guarded(each.path)]:
        found.append(Concern("guarded", f"It touches a guarded path: {some(guarded)}."))
    if large := await _grown_large(git, changed):
        found.append(Concern("large", f"It adds a file of over 5 MB: {some(large)}."))
    if restored := await _restored(git, changed, head):
        words = f"It brings back what a person has taken off the branch: {some(restored)}."
        found.append(Concern("restored", words))
    if removed:
        found.append(Concern("changed-tests", f"It removes a test file: {some(removed)}."))
    if not settings.suites:
        found.append(Concern("untested", "It has no suite to pass (`suites`)."))
    return found


def _is_still_a_test(entry: Entry, is_test: Callable[[str], object]) -> bool:
    """After a move. No runner would find `test_cart.py` as `cart.py` or `test_cart.off`."""
    if not entry.moved_to or not is_test(entry.moved_to):
        return False
    old, new = PurePosixPath(entry.path), PurePosixPath(entry.moved_to)
    is_named = matcher(_TEST_NAMES)
    return old.suffix == new.suffix and bool(is_named(new.name) or not is_named(old.name))


def failing_own_tests(altered: list[Entry]) -> Concern:
    paths = [each.path for each in altered if each.status != "A"] or [altered[0].path]
    return Concern("changed-tests", f"It fails the branch's own tests, and changes {some(paths)}.")


def _matcher(globs: tuple[str, ...], folder: str) -> Callable[[str], object]:
    """A glob counts from the repository's top, and from the project's folder."""
    matches = matcher(globs)
    return lambda path: matches(path) or matches(path.removeprefix(f"{folder}/"))


def _tests(settings: Settings, folder: str) -> Callable[[str], object]:
    scripts = (name for command in settings.suites for name in _SCRIPT.findall(command))
    named = (
        (*_TEST_FOLDERS, *_TEST_NAMES, *_RUNNERS)
        if settings.tests_paths is None
        else settings.tests_paths
    )
    return _matcher((*named, *(f"/{posixpath.normpath(name)}" for name in scripts)), folder)


async def _bears_on_tests(git: Git, entry: Entry) -> bool:
    """Of a package's manifest only some parts do. A new dependency alters no test."""
    name = posixpath.basename(entry.path)
    if name not in _MANIFESTS:
        return True
    before, after = [await git.ask("cat-file", "blob", blob) for blob in (entry.old, entry.new)]
    try:
        return _test_settings(name, before) != _test_settings(name, after)
    except (ValueError, AttributeError, RecursionError):
        return True


def _test_settings(name: str, text: str | None) -> list[object]:
    text = (text or "").removeprefix("\ufeff")
    if pattern := _TEST_PARTS.get(PurePosixPath(name.removesuffix(".kts")).suffix):
        return re.findall(pattern, text)
    if name == "package.json":
        keys = ("scripts", "jest", "mocha", "ava", "tap", "c8", "nyc", "workspaces")
        return [json.loads(text or "{}").get(key) for key in keys]
    content = tomllib.loads(text)
    if name == "Cargo.toml":
        workspace, library = content.get("workspace", {}), content.get("lib", {})
        switches = [content.get("package", {}).get("autotests"), content.get("test")]
        switches += [library.get("test"), library.get("doctest"), library.get("harness")]
        return [*switches, workspace.get("default-members"), workspace.get("exclude")]
    if name == "bunfig.toml":
        return [content.get("test")]
    tools = content.get("tool", {})
    return [tools.get(key) for key in ("pytest", "tox", "coverage", "poe")]


async def _grown_large(git: Git, changed: list[Entry]) -> list[str]:
    given = "".join(f"{each.old}\n{each.new}\n" for each in changed).encode()
    listed = await git.run("cat-file", "--batch-check=%(objectsize)", input=given)
    large = [size.isdigit() and int(size) > _LARGE_BYTES for size in listed.splitlines()]
    sizes = zip(changed, large[::2], large[1::2], strict=True)
    return [each.path for each, was_large, is_large in sizes if is_large and not was_large]


async def _restored(git: Git, changed: list[Entry], head: str | None) -> list[str]:
    """The files that are as a removed commit had them, as after the author has squashed that."""
    removed = (f"-{_REMOVED_COMMITS}", f"--glob={REMOVED}*", *([f"^{head}"] if head else []))
    commits = await git.run("rev-list", "--no-merges", *removed, "--")
    if not commits:
        return []
    asked = ("diff-tree", "--stdin", "--root", "--no-commit-id", "-r", "-z", "--no-renames")
    written = _entries(await git.run(*asked, input=f"{commits}\n".encode()))
    gone = {(each.path, each.new) for each in written if each.status != "D"}
    return [each.path for each in changed if (each.path, each.new) in gone]


def _entries(raw: str) -> list[Entry]:
    fields = raw.split("\0")
    rows = zip((facts.split() for facts in fields[::2]), fields[1::2], strict=False)
    return [Entry(path, how, mode[1:], old, new) for (mode, _, old, new, how), path in rows]
