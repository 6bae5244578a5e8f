"""The commands for a JavaScript project, with npm, pnpm, Yarn or Bun.

All four read the same package.json. `_package_manager` tells which one a project uses, and
`_suites` finds its tests in the same way for each.
"""

import re
import shutil
from pathlib import Path

from mosaic_broker.setup.project_files import Folder, Recipe, at, table

#: The files that tell which program a project uses, if package.json does not.
_SIGNS = {
    "pnpm": ("pnpm-lock.yaml", "pnpm-workspace.yaml"),
    "bun": ("bun.lock", "bun.lockb", "bunfig.toml"),
    "yarn": ("yarn.lock", ".yarnrc.yml"),
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
}
_TEST_FILES = ("*[._]test.*[jt]s", "*[._]spec.*[jt]s", "*.test.[jt]sx", "test*.*js")


def npm(folder: Folder) -> Recipe | None:
    if _package_manager(folder)[0] != "npm":
        return None
    install = "npm ci" if folder.has(*_SIGNS["npm"]) else "npm install --no-package-lock"
    members = "npm test --workspaces --if-present"
    return Recipe([f"{install} --no-audit --no-fund"], _suites(folder, "npm", members))


def pnpm(folder: Folder) -> Recipe | None:
    if _package_manager(folder)[0] != "pnpm":
        return None
    program = _through_corepack("pnpm", folder, needed=not shutil.which("pnpm"))
    lock = "--frozen-lockfile" if folder.has("pnpm-lock.yaml") else "--no-lockfile"
    members = f"{program} --recursive --if-present run test"
    return Recipe([f"{program} install {lock}"], _suites(folder, program, members))


def yarn(folder: Folder) -> Recipe | None:
    name, version = _package_manager(folder)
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
    if _package_manager(folder)[0] != "bun":
        return None
    lock = "--frozen-lockfile" if folder.has("bun.lock", "bun.lockb") else "--no-save"
    # `bun test` is Bun's own runner, and not the project's script.
    suites = _suites(folder, "bun run", "bun run --filter '*' test")
    if not suites and folder.named(*_TEST_FILES):
        suites = ["bun test"]
    return Recipe([f"bun install {lock}"], suites)


def _package_manager(folder: Folder) -> tuple[str, str]:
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
    name = "bun" if _script(folder, "test").startswith("bun ") else "npm"
    return name, ""


def _through_corepack(program: str, folder: Folder, *, needed: bool) -> str:
    if needed and _package_manager(folder)[1] and shutil.which("corepack"):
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
