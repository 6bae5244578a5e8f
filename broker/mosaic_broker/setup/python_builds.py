"""The commands for a Python project, with pip, uv or Poetry.

Python has no one place for the packages that tests need. They may be an extra, a dependency
group, a requirements file or tox's list. Each such list is read as a `Source`, and `_for_tests`
picks among them by name. The commands name the lists and not their contents, so they stay right
when a change adds a package.
"""

import ast
import re
import shlex
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

from mosaic_broker.setup.project_files import Folder, Recipe, at, strings, table

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_TESTS = ("test", "tests", "testing", "unittest", "unittests", "pytest", "hatch-test")
_DEVELOPMENT = ("dev", "devel", "develop", "development", "default", "ci", "local")
_ALWAYS = ("", "base", "common", "main")
_PYTEST = re.compile(r"""(?im)(^|["'])\s*pytest(?![\w.-])""")
_SECONDS = 20
_PIP = ".venv/bin/python -m pip install --quiet"
#: Prints lists of pyproject.toml. Only pip 25.1 and later can read a group by itself.
_PRINT = (
    "import sys; t = __import__('tomllib' if sys.version_info >= (3, 11) else 'pip._vendor.tomli',"
    " fromlist='_').load(open('pyproject.toml', 'rb')); [print(r) for r in {} if str(r) == r]"
)


class Source(NamedTuple):
    kind: Literal["extra", "group", "list", "file", "packages"]
    #: What it is for, such as `test`.
    label: str
    requirements: list[str]
    #: A file's name, or the keys of a list in pyproject.toml.
    place: tuple[str, ...] = ()


def uv(folder: Folder) -> Recipe | None:
    pyproject = folder.toml("pyproject.toml")
    locked = folder.has("uv.lock")
    wanted = "project" in pyproject and (folder.has("uv.toml") or "uv" in table(pyproject, "tool"))
    if not (locked or (wanted and shutil.which("uv"))):
        return None
    # Without --frozen, uv would write the addresses of the operator's mirror into the lock file.
    frozen = ["--frozen"] if locked else []
    sync = ["uv", "sync", *frozen]
    if table(pyproject, "tool", "uv", "workspace"):
        sync.append("--all-packages")
    declared = [*_extras(pyproject), *_groups(pyproject)]
    chosen = _for_tests(declared)
    for source in chosen:
        if (source.kind, source.label) != ("group", "dev"):
            sync += [f"--{source.kind}", source.label]
    setup = [shlex.join(sync)]
    runner = _runner(folder)
    if "pytest" in runner and not _brings_pytest(folder, chosen, "uv.lock"):
        setup.append("uv pip install pytest")
    return _recipe(setup, runner, shlex.join(["uv", "run", *frozen]) + " ")


def poetry(folder: Folder) -> Recipe | None:
    pyproject = folder.toml("pyproject.toml")
    own = table(pyproject, "tool", "poetry")
    backend = str(at(pyproject, "build-system", "build-backend"))
    wanted = own or (backend.startswith("poetry") and shutil.which("poetry"))
    if not (wanted or folder.has("poetry.lock")):
        return None
    groups = table(own, "group")
    declared = [*_extras(pyproject), *_groups(pyproject)]
    declared += (
        Source("extra", name, strings(own, "extras", name)) for name in table(own, "extras")
    )
    declared += (Source("group", name, [*table(groups, name, "dependencies")]) for name in groups)
    chosen = _for_tests(declared)
    install = ["poetry", "install", "--no-interaction"]
    for kind, label in dict.fromkeys((source.kind, source.label) for source in chosen):
        if kind == "extra":
            install += ["--extras", label]
        elif at(groups, label, "optional"):
            install += ["--with", label]
    if not _has_poetrys_package(folder, pyproject):
        install.append("--no-root")
    setup = [shlex.join(install)]
    runner = _runner(folder)
    if "pytest" in runner and not _brings_pytest(folder, chosen, "poetry.lock"):
        setup.append("poetry run python -m pip install --quiet pytest")
    return _recipe(setup, runner, "poetry run ")


def _has_poetrys_package(folder: Folder, pyproject: dict[str, Any]) -> bool:
    """Poetry 2 fails on an application that has no module of the project's name."""
    own = table(pyproject, "tool", "poetry")
    name = at(pyproject, "project", "name") or own.get("name")
    backend = str(at(pyproject, "build-system", "build-backend") or "poetry")
    if not name or own.keys() & {"packages", "package-mode"} or not backend.startswith("poetry"):
        return True
    module = re.sub(r"[-_.]+", "_", str(name)).lower()
    places = (module, f"src/{module}")
    return any(folder.has(f"{place}.py") or folder.below(place).names for place in places)


def pip(folder: Folder) -> Recipe | None:
    """Always in a virtual environment, since a system's Python may refuse to install anything."""
    pyproject = folder.toml("pyproject.toml")
    runner = _runner(folder)
    is_package = _is_package(folder, pyproject)
    declared = [*_extras(pyproject), *_groups(pyproject), *_lists(pyproject), *_files(folder)]
    if is_package:
        declared += _setuptools_extras(folder)
    elif needed := strings(pyproject, "project", "dependencies"):
        declared.append(Source("list", "", needed, ("project", "dependencies")))
    chosen = _for_tests(declared, list(_of_tox(folder, pyproject, declared)))
    if not (is_package or chosen or runner):
        return None

    setup = [f"{_interpreter(pyproject)} -m venv .venv"]
    install = []
    lists: list[tuple[str, ...]] = []
    extras = dict.fromkeys(source.label for source in chosen if source.kind == "extra")
    if is_package:
        install += ["--editable", f".[{','.join(extras)}]" if extras else "."]
    for source in chosen:
        if source.kind == "packages":
            install += source.requirements
        elif source.kind == "file" and "--hash" in "".join(source.requirements):
            # One hash makes pip ask for the hash of everything else in the command.
            setup.append(f"{_PIP} -r {shlex.quote(source.place[0])}")
        elif source.kind == "file":
            install += ["-r", source.place[0]]
        elif source.kind == "group":
            lists += (("dependency-groups", name) for name in _included(pyproject, source.label))
        elif source.kind == "list" or not is_package:
            lists.append(source.place)
    if lists:
        keys = ("t" + "".join(f"['{key}']" for key in place) for place in dict.fromkeys(lists))
        script = _PRINT.format(" + ".join(keys))
        setup.append(f'.venv/bin/python -c "{script}" > .venv/listed.txt')
        install += ["-r", ".venv/listed.txt"]
    if "pytest" in runner and not _names_pytest(chosen):
        install.append("pytest")
    if install:
        setup.append(f"{_PIP} {shlex.join(install)}")
    prefix = ". .venv/bin/activate && "
    if not is_package and any(name.startswith("src/") for name in folder.named("*.py")):
        prefix += "PYTHONPATH=src "
    return _recipe(setup, runner, prefix)


def _interpreter(pyproject: dict[str, Any]) -> str:
    """`python3`, unless the project needs a later one and PATH has that."""
    required = str(at(pyproject, "project", "requires-python"))
    wanted = re.search(r"(?:>=|~=|==)\s*3\.(\d\d?)", required)
    if not wanted:
        return "python3"
    oldest = int(wanted[1])

    def fits(name: str) -> bool:
        asking = [name, "-ISc", f"import sys; sys.exit(sys.version_info < (3, {oldest}))"]
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(asking, capture_output=True, timeout=_SECONDS).returncode == 0
        return False

    names = ("python3", *(f"python3.{minor}" for minor in range(oldest, oldest + 10)))
    return next(filter(fits, names), "python3")


def _recipe(setup: list[str], runner: str, prefix: str) -> Recipe:
    return Recipe(setup, [prefix + runner] if runner else [], prefix)


def _is_package(folder: Folder, pyproject: dict[str, Any]) -> bool:
    """An application may list what it needs under `project`, and still not be one to install."""
    if folder.has("setup.py"):
        return True
    if "project" not in pyproject:
        described = "metadata" in folder.ini("setup.cfg") or at(pyproject, "tool", "flit")
        return "build-system" in pyproject and bool(described)
    return bool(
        "build-system" in pyproject
        or at(pyproject, "tool", "setuptools")
        or any(name.startswith("src/") for name in folder.named("__init__.py"))
    )


def _for_tests(declared: list[Source], given: list[Source] | None = None) -> list[Source]:
    """The lists for development are often large, so they count only if pytest is still lacking."""
    chosen = [source for source in declared if source.label.lower() in (*_ALWAYS, *_TESTS)]
    chosen += (source for source in given or () if source not in chosen)
    if not _names_pytest(chosen):
        chosen += (source for source in declared if source.label.lower() in _DEVELOPMENT)
    if not _names_pytest(chosen):
        chosen += [source for source in declared if _names_pytest([source])][:1]
    return chosen


def _names_pytest(sources: list[Source]) -> bool:
    return any(_PYTEST.search(line) for source in sources for line in source.requirements)


def _brings_pytest(folder: Folder, chosen: list[Source], lock: str) -> bool:
    return _names_pytest(chosen) or 'name = "pytest"' in folder.text(lock)


def _named(pyproject: dict[str, Any], *keys: str) -> list[str]:
    """The keys of a table, but for any that could not stand in a command."""
    return [name for name in table(pyproject, *keys) if re.fullmatch(r"\w[\w.-]*", name)]


def _extras(pyproject: dict[str, Any]) -> Iterator[Source]:
    for name in _named(pyproject, "project", "optional-dependencies"):
        place = ("project", "optional-dependencies", name)
        yield Source("extra", name, strings(pyproject, *place), place)


def _groups(pyproject: dict[str, Any]) -> Iterator[Source]:
    for name in _named(pyproject, "dependency-groups"):
        lists = (strings(pyproject, "dependency-groups", one) for one in _included(pyproject, name))
        yield Source("group", name, [line for lines in lists for line in lines])


def _included(pyproject: dict[str, Any], group: str) -> list[str]:
    """The group and all that it includes."""

    def normal(name: object) -> str:
        return re.sub(r"[-_.]+", "-", str(name)).lower()

    names = {normal(name): name for name in _named(pyproject, "dependency-groups")}
    found = [group]
    for name in found:  # It grows with each group that is included.
        items = at(pyproject, "dependency-groups", name)
        for item in items if isinstance(items, list) else ():
            other = names.get(normal(at(item, "include-group")))
            if other and other not in found:
                found.append(other)
    return found


def _lists(pyproject: dict[str, Any]) -> Iterator[Source]:
    """Those of Hatch, PDM and uv, for a project that pip installs."""
    labelled: list[tuple[str, tuple[str, ...]]] = [("dev", ("tool", "uv", "dev-dependencies"))]
    for name in _named(pyproject, "tool", "pdm", "dev-dependencies"):
        labelled.append((name, ("tool", "pdm", "dev-dependencies", name)))
    for name in _named(pyproject, "tool", "hatch", "envs"):
        for key in ("dependencies", "extra-dependencies"):
            labelled.append((name, ("tool", "hatch", "envs", name, key)))
    for label, place in labelled:
        if found := strings(pyproject, *place):
            yield Source("list", label, found, place)


def _files(folder: Folder) -> Iterator[Source]:
    """Such as requirements-dev.txt, requirements/test.txt and tests/requirements.txt."""
    for name in folder.named("*.txt"):
        words = re.split(r"[-_./]", name.removesuffix(".txt").lower())
        if "requirements" not in words or name.count("/") > 1:
            continue
        label = "-".join(word for word in words if word != "requirements")
        if "/" not in name or label in (*_ALWAYS, *_TESTS, *_DEVELOPMENT):
            yield Source("file", label, strings(folder.text(name)), (name,))


def _setuptools_extras(folder: Folder) -> Iterator[Source]:
    """setup.py is read and never run. pip only warns of an extra that turns out not to exist."""
    settings = folder.ini("setup.cfg")
    for name in _named(settings, "options.extras_require"):
        yield Source("extra", name, strings(settings, "options.extras_require", name))
    if needed := strings(settings, "options", "tests_require"):
        yield Source("packages", "test", needed)
    source = folder.text("setup.py")
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    # By each key of a dict and each keyword. A variable's name has `=` before it.
    values: dict[object, ast.AST] = {}
    for node in nodes:
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            values |= {key.value: value for key, value in pairs if isinstance(key, ast.Constant)}
        elif isinstance(node, ast.keyword):
            values.setdefault(node.arg, node.value)
        elif isinstance(node, ast.Assign):
            target = node.targets[0]
            if isinstance(target, ast.Name):
                values[f"={target.id}"] = node.value
            elif isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Constant):
                values[target.slice.value] = node.value

    def listed(value: ast.AST) -> list[str]:
        if isinstance(value, ast.Name):
            value = values.get(f"={value.id}", value)
        items = value.elts if isinstance(value, ast.List | ast.Tuple) else []
        return strings([item.value for item in items if isinstance(item, ast.Constant)])

    for name in (*_TESTS, *_DEVELOPMENT):
        if name in values and "extras_require" in source:
            yield Source("extra", name, listed(values[name]))
    if "tests_require" in values and (needed := listed(values["tests_require"])):
        yield Source("packages", "test", needed)


def _of_tox(folder: Folder, pyproject: dict[str, Any], declared: list[Source]) -> Iterator[Source]:
    """What every environment of tox installs. A line with a condition or a variable is left out."""
    settings = (
        table(folder.ini("tox.ini"), "testenv")
        or table(folder.ini("setup.cfg"), "testenv")
        or table(folder.toml("tox.toml"), "env_run_base")
        or table(pyproject, "tool", "tox", "env_run_base")
    )
    for kind, key in (("extra", "extras"), ("group", "dependency_groups")):
        names = [name.strip() for line in strings(settings, key) for name in line.split(",")]
        yield from (source for source in declared if source.kind == kind and source.label in names)
    packages = []
    for line in strings(settings, "deps"):
        line = re.sub(r"\{tox_?(inidir|root)}/|\s+#.*", "", line)
        name = line.removeprefix("-r").strip()
        if line.startswith("-r") and folder.has(name):
            known = (source for source in declared if source.place == (name,))
            yield next(known, Source("file", "test", strings(folder.text(name)), (name,)))
        elif re.fullmatch(r"\w[^:{}]*", line):
            packages.append(line)
    if packages:
        yield Source("packages", "test", packages)


def _runner(folder: Folder) -> str:
    """Empty for a project without tests. pytest, unless the standard library runs them all."""
    projects = [name.rpartition("/")[0] + "/" for name in folder.named(*MANIFESTS) if "/" in name]
    files = folder.named("test_*.py", "*_test.py", "test.py", "tests.py")
    if not folder.has(*MANIFESTS):  # Then these belong to the projects below.
        others = tuple(start for start in projects if start not in ("test/", "tests/"))
        files = [name for name in files if not name.startswith(others)]
    texts = {name: folder.text(name) for name in files}
    files = [name for name in files if re.search(r"def test|TestCase|import pytest", texts[name])]
    settings = [folder.text(name) for name in (*MANIFESTS, "tox.ini", "tox.toml")]
    settings += (line for source in _files(folder) for line in source.requirements)
    configured = folder.has("pytest.ini", ".pytest.ini", "pytest.toml", "conftest.py")
    if configured or any(re.search(r"\[(tool[.:])?pytest", text) for text in settings):
        return _pytest(files)
    if not files:
        return ""
    if folder.named("conftest.py") or any(
        "pytest" in text for text in (*settings, *texts.values())
    ):
        return _pytest(files)
    if folder.has("manage.py"):
        return "python manage.py test"
    for name in files:
        plain = "TestCase" in texts[name] and not re.search(r"(?m)^(async )?def test", texts[name])
        if not (plain and PurePosixPath(name).name.startswith("test")):
            return _pytest(files)
    # unittest looks only into packages, and says nothing of the tests that it has passed by.
    starts = set()
    for name in files:
        start = PurePosixPath(name).parent
        while start.name and folder.has(str(start / "__init__.py")):
            start = start.parent
        starts.add(str(start))
    if len(starts) > 1:
        return _pytest(files)
    if starts == {"."}:
        return "python -m unittest discover"
    return f"python -m unittest discover -s {shlex.quote(starts.pop())}"


def _pytest(files: list[str]) -> str:
    """By itself it does not find a file that is named just test.py or tests.py."""
    if all(PurePosixPath(name).stem in ("test", "tests") for name in files):
        return shlex.join(["python", "-m", "pytest", *files])
    return "python -m pytest"
