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
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mosaic_broker.setup import python_builds
from mosaic_broker.setup.project_files import Folder, Recipe, at, table

#: The files that tell which program a project uses, if package.json does not.
_SIGNS = {
    "pnpm": ("pnpm-lock.yaml", "pnpm-workspace.yaml"),
    "bun": ("bun.lock", "bun.lockb", "bunfig.toml"),
    "yarn": ("yarn.lock", ".yarnrc.yml"),
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
}
_TEST_FILES = ("*[._]test.*[jt]s", "*[._]spec.*[jt]s", "*.test.[jt]sx", "test*.*js")

_GRADLE_FILES = ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")
_MANIFESTS = (
    *python_builds.MANIFESTS,
    *("package.json", "Cargo.toml", "go.mod", "pom.xml"),
    *_GRADLE_FILES,
)
#: Their projects are not what the repository is about.
_ASIDE = re.compile(r"(?i)(tests?|e2e|bench(es|marks?)?|fuzz|demos?|scripts|website)(/.*)?")
#: Each of their folders may be a project.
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
    for name in names:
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


def npm(folder: Folder) -> Recipe | None:
    if _program(folder)[0] != "npm":
        return None
    install = "npm ci" if folder.has(*_SIGNS["npm"]) else "npm install --no-package-lock"
    members = "npm test --workspaces --if-present"
    return Recipe([f"{install} --no-audit --no-fund"], _suites(folder, "npm", members))


def pnpm(folder: Folder) -> Recipe | None:
    if _program(folder)[0] != "pnpm":
        return None
    program = _through_corepack("pnpm", folder, needed=not shutil.which("pnpm"))
    lock = "--frozen-lockfile" if folder.has("pnpm-lock.yaml") else "--no-lockfile"
    members = f"{program} --recursive --if-present run test"
    return Recipe([f"{program} install {lock}"], _suites(folder, program, members))


def yarn(folder: Folder) -> Recipe | None:
    name, version = _program(folder)
    if name != "yarn":
        return None
    locked = folder.has("yarn.lock")
    found = shutil.which("yarn")
    if version:
        is_berry = not version.startswith("1.")
    else:
        is_berry = folder.has(".yarnrc.yml") or "\n__metadata:" in folder.text("yarn.lock")
    # Yarn 1 starts a later Yarn only if the project carries a copy of it.
    is_classic = found and (Path(found).resolve().parents[1] / "lib/v8-compile-cache.js").exists()
    too_old = is_berry and is_classic and "yarnPath" not in folder.text(".yarnrc.yml")
    program = _through_corepack("yarn", folder, needed=bool(too_old or not found))
    if is_berry:
        lock = "--immutable" if locked else "--no-immutable"
        every = "" if version.startswith(("2.", "3.")) else " --all"
        members = f"{program} workspaces foreach{every} run test"
    else:
        lock = "--frozen-lockfile" if locked else "--no-lockfile"
        members = f"{program} workspaces run test"
    return Recipe([f"{program} install {lock}"], _suites(folder, program, members))


def bun(folder: Folder) -> Recipe | None:
    if _program(folder)[0] != "bun":
        return None
    lock = "--frozen-lockfile" if folder.has("bun.lock", "bun.lockb") else "--no-save"
    # `bun test` is Bun's own runner, and not the project's script.
    suites = _suites(folder, "bun run", "bun run --filter '*' test")
    if not suites and folder.named(*_TEST_FILES):
        suites = ["bun test"]
    return Recipe([f"bun install {lock}"], suites)


def _program(folder: Folder) -> tuple[str, str]:
    """Its name, and the version if the project gives one."""
    if not folder.has("package.json"):
        return "", ""
    package = folder.json("package.json")
    name, _, version = str(package.get("packageManager")).partition("@")
    if name in _SIGNS:
        return name, version
    name = str(at(package, "devEngines", "packageManager", "name"))
    if name in _SIGNS:
        return name, ""
    for name, signs in _SIGNS.items():
        if folder.has(*signs):
            return name, ""
    return "bun" if _script(folder, "test").startswith("bun ") else "npm", ""


def _through_corepack(program: str, folder: Folder, *, needed: bool) -> str:
    if needed and _program(folder)[1] and shutil.which("corepack"):
        return f"corepack {program}"
    return program


def _script(folder: Folder, name: str, file: str = "package.json") -> str:
    script = table(folder.json(file), "scripts").get(name)
    return script if isinstance(script, str) and "no test specified" not in script else ""


def _suites(folder: Folder, program: str, members: str) -> list[str]:
    """`members` runs the tests of each package of a workspace."""
    package, script = folder.json("package.json"), _script(folder, "test")
    if script:
        # Without CI, this one waits for a file to change.
        suites = [f"CI=true {program} test" if "react-scripts" in script else f"{program} test"]
    elif ("workspaces" in package or folder.has("pnpm-workspace.yaml")) and any(
        _script(folder, "test", name) for name in folder.named("package.json")
    ):
        suites = [members]
    elif any("node:test" in folder.text(name) for name in folder.named(*_TEST_FILES)):
        return ["node --test"]
    else:
        return []
    if _needs_building(folder):
        suites.insert(0, f"{program.removesuffix(' run')} run build")
    return suites


def _needs_building(folder: Folder) -> bool:
    """Whether the package or its tests start in a folder that only its `build` script makes."""
    package, script = folder.json("package.json"), _script(folder, "test")
    if not _script(folder, "build") or _script(folder, "pretest") or "run build" in script:
        return False
    starts = f"{script} {[package.get(key) for key in ('main', 'exports', 'bin')]}"
    outputs = re.findall(r"\b(?:dist|build|lib|out)/", starts)
    return any(not folder.below(output.rstrip("/")).names for output in outputs)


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
    System("pnpm", "JavaScript", pnpm),
    System("Yarn", "JavaScript", yarn),
    System("Bun", "JavaScript", bun),
    System("npm", "JavaScript", npm),
    System("Cargo", "Rust", _cargo),
    System("Go", "Go", _go),
    System("Maven", "Java", _maven),
    System("Gradle", "Java", _gradle),
)
