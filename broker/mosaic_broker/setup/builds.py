"""Finds the commands that install a project's packages and run its tests, from its files.

`SYSTEMS` is the one table. Each row has a function that looks at a folder, and gives a `Recipe`
if the folder is that system's. In each language the first row that fits wins, so a project with
several languages gets the commands of each. A language that the top folder does not use is looked
for in the folders just below. A Makefile's test target takes the place of the other suites,
and keeps their install steps. Nothing of the project is run here: the rehearsal does that.
"""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mosaic_broker.setup import javascript_builds, python_builds
from mosaic_broker.setup.project_files import Folder, Recipe

_GRADLE_FILES = ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")
_MANIFESTS = (
    *python_builds.MANIFESTS,
    *_GRADLE_FILES,
    "package.json",
    "Cargo.toml",
    "go.mod",
    "pom.xml",
)
#: Folders whose projects are not what the repository is about.
_ASIDE = re.compile(r"(?i)(tests?|e2e|bench(es|marks?)?|fuzz|demos?|scripts|website)(/.*)?")
#: Folders in which each subfolder may be a project.
_COLLECTIONS = ("apps", "packages", "services", "libs")


class Commands(NamedTuple):
    setup: list[str]
    suites: list[str]
    #: Their names, for people.
    systems: list[str]


class System(NamedTuple):
    name: str
    language: str
    recipe: Callable[[Folder], Recipe | None]


def find(root: Path) -> Commands:
    top = Folder.of(root)
    recipes = _recipes(top)
    found = {"": recipes}
    # A project with tests is taken to cover what its language has below it, as a workspace does.
    covered = {system.language for system, recipe in recipes.items() if recipe.suites}
    for name in _projects_below(top):
        found[name] = {
            system: recipe
            for system, recipe in _recipes(top.below(name)).items()
            if recipe.suites and system.language not in covered
        }
    has_suites = any(recipe.suites for each in found.values() for recipe in each.values())
    # Beside a language's own tests, `check` is more often a linter.
    make = _make(top, ("test", "tests") if has_suites else ("test", "tests", "check"))

    commands = Commands([], [], [])
    for name, each in found.items():
        enter = f"cd {shlex.quote(name)} && " if name else ""
        for system, recipe in each.items():
            if recipe.suites or make or not has_suites:
                commands.setup.extend(enter + line for line in recipe.setup)
                commands.suites.extend(enter + line for line in recipe.suites)
                commands.systems.append(f"{system.name} in {name}" if name else system.name)
    if make:
        prefix = "".join(recipe.prefix for recipe in recipes.values())
        return Commands(commands.setup, [prefix + make], [*commands.systems, "make"])
    return commands


def _recipes(folder: Folder) -> dict[System, Recipe]:
    found: dict[System, Recipe] = {}
    for system in SYSTEMS:
        if all(system.language != other.language for other in found):
            if recipe := system.recipe(folder):
                found[system] = recipe
    return found


def _projects_below(top: Folder) -> list[str]:
    folders = dict.fromkeys(name.rpartition("/")[0] for name in top.named(*_MANIFESTS))
    return [
        name
        for name in folders
        if name and name.rpartition("/")[0] in ("", *_COLLECTIONS) and not _ASIDE.fullmatch(name)
    ]


def _make(folder: Folder, targets: tuple[str, ...]) -> str | None:
    names = [name for name in ("GNUmakefile", "makefile", "Makefile") if folder.has(name)][:1]
    rules: dict[str, list[str]] = {}
    for name in names:  # It grows with each `include`.
        text = folder.text(name).replace("\\\n", " ")
        for included in re.findall(r"(?m)^[-s]?include +(.*)", text):
            names += (each for each in included.split() if each not in names)
        for left, right in re.findall(r"(?m)^([^\s#:=][^#:=\n]*):(?!:*=)(.*)", text):
            for target in left.split():
                rules.setdefault(target, []).extend(right.split())
    for target in targets:
        if target in rules:
            # A folder of that name would make it "up to date", and no test would run.
            if folder.below(target).names and target not in rules.get(".PHONY", ()):
                return f"make --always-make {target}"
            return f"make {target}"
    return None


def _cargo(folder: Folder) -> Recipe | None:
    if not folder.has("Cargo.toml"):
        return None
    is_workspace = "workspace" in folder.toml("Cargo.toml")
    return Recipe(["cargo fetch"], ["cargo test --workspace" if is_workspace else "cargo test"])


def _go(folder: Folder) -> Recipe | None:
    setup = [] if folder.has("vendor/modules.txt") else ["go mod download"]
    if folder.has("go.work"):
        return Recipe(setup, ["go list -m -f '{{.Path}}/...' | xargs go test"])
    return Recipe(setup, ["go test ./..."]) if folder.has("go.mod") else None


# Maven and Gradle download as they build. Their install steps let a failure pass, so that a branch
# which does not compile still gives a clone to mend it in. The suite meets the same failure.
def _maven(folder: Folder) -> Recipe | None:
    if not folder.has("pom.xml"):
        return None
    program = _wrapper(folder, "mvnw", ".mvn/wrapper/maven-wrapper.properties") or "mvn"
    maven = f"{program} --batch-mode"
    return Recipe([f"{maven} --quiet --fail-never -DskipTests test"], [f"{maven} test"])


def _gradle(folder: Folder) -> Recipe | None:
    if not folder.has(*_GRADLE_FILES):
        return None
    program = _wrapper(folder, "gradlew", "gradle/wrapper/gradle-wrapper.jar") or "gradle"
    gradle = f"{program} --no-daemon"
    return Recipe([f"{gradle} --quiet testClasses || true"], [f"{gradle} test"])


def _wrapper(folder: Folder, script: str, companion: str) -> str | None:
    if not (folder.has(script) and folder.has(companion)):
        return None
    return f"./{script}" if os.access(folder.path / script, os.X_OK) else f"sh {script}"


SYSTEMS = (
    System("uv", "Python", python_builds.uv),
    System("Poetry", "Python", python_builds.poetry),
    System("pip", "Python", python_builds.pip),
    System("pnpm", "JavaScript", javascript_builds.pnpm),
    System("Yarn", "JavaScript", javascript_builds.yarn),
    System("Bun", "JavaScript", javascript_builds.bun),
    System("npm", "JavaScript", javascript_builds.npm),
    System("Cargo", "Rust", _cargo),
    System("Go", "Go", _go),
    System("Maven", "Java", _maven),
    System("Gradle", "Java", _gradle),
)
