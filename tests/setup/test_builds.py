"""The commands that `setup` finds from a project's files. tests/toolchains runs them for real."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from mosaic_broker.setup.builds import find
from mosaic_broker.setup.survey import _registry_addresses

VENV, PIP = "python3 -m venv .venv", ".venv/bin/python -m pip install --quiet"
INSIDE = ". .venv/bin/activate && "
PYTEST = {"tests/test_a.py": "def test_a(): pass\n"}
CASE = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
PACKAGE = "[build-system]\nrequires = []\n[project]\nname = 'a'\n"
SCRIPT = {"scripts": {"test": "jest"}}
NPM = "npm install --no-package-lock --no-audit --no-fund"


@pytest.fixture
def found(tmp_path, monkeypatch):
    """With a home of its own, and a PATH that has only git and Python."""
    git = shutil.which("git")
    for name in [*os.environ]:
        if name not in ("PATH", "PYTEST_CURRENT_TEST"):
            monkeypatch.delenv(name)
    (programs := tmp_path / "bin").mkdir()
    (programs / "git").symlink_to(git)
    (programs / "python3").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("HOME", str(tmp_path))

    def found(files):
        for name, content in files.items():
            (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return find(tmp_path / "project")

    return found


@pytest.mark.parametrize(
    ("files", "installed"),
    [
        ({}, "pytest"),
        ({"requirements.txt": "six\n"}, "-r requirements.txt pytest"),
        (
            {"requirements/base.txt": "", "requirements/test.txt": "pytest==8\n"}
            | {"requirements/docs.txt": "", "requirements-dev.txt": "ipython\n"},
            "-r requirements/base.txt -r requirements/test.txt",
        ),
        ({"dev-requirements.txt": "\ufeffpytest\r\n"}, "-r dev-requirements.txt"),
        ({"tests/requirements.txt": "pytest-cov\n"}, "-r tests/requirements.txt pytest"),
        (
            {"pyproject.toml": PACKAGE + "optional-dependencies = {tests=['pytest>=9'], dev=[]}"},
            "--editable '.[tests]'",
        ),
        (
            {"pyproject.toml": PACKAGE + "optional-dependencies = {qa=['pytest'], docs=[]}"},
            "--editable '.[qa]'",
        ),
        (
            {"setup.py": "", "setup.cfg": "[options.extras_require]\r\ntesting =\r\n  pytest\r\n"},
            "--editable '.[testing]'",
        ),
        (
            {"setup.py": "T = ['pytest']\nsetup(extras_require=dict(test=T, docs=['sphinx']))"},
            "--editable '.[test]'",
        ),
        ({"setup.py": "setup(tests_require=['mock>=1'])"}, "--editable . 'mock>=1' pytest"),
        (
            {"pyproject.toml": PACKAGE + "optional-dependencies.yaml = []", "pins.txt": "pytest"}
            | {"tox.ini": "[testenv]\nextras=yaml\ndeps=\n six\n py2: a\n -r{toxinidir}/pins.txt"},
            "--editable '.[yaml]' -r pins.txt six",
        ),
    ],
)
def test_pip_installs_what_the_tests_need_wherever_it_is_listed(found, files, installed):
    suite = INSIDE + "python -m pytest"
    assert found(PYTEST | files) == ([VENV, f"{PIP} {installed}"], [suite], ["pip"])


def test_a_file_with_hashes_is_installed_alone(found):
    setup = found(PYTEST | {"requirements.txt": "six==1 \\\n --hash=sha256:00\n"}).setup
    assert setup == [VENV, f"{PIP} -r requirements.txt", f"{PIP} pytest"]


def test_groups_and_an_applications_packages_are_listed_without_pips_help(found, tmp_path):
    pyproject = """
        project = {name = "a", dependencies = ["six"]}
        [dependency-groups]
        test = ["pytest", {include-group = "Time_Travel"}]
        time-travel = ["freezegun; python_version > '3'", {include-group = "test"}]
        docs = ["sphinx"]
    """
    _, listing, install = found(PYTEST | {"pyproject.toml": pyproject}).setup
    (programs := tmp_path / "project/.venv/bin").mkdir(parents=True)
    (programs / "python").symlink_to(sys.executable)
    subprocess.run(listing, shell=True, cwd=tmp_path / "project", check=True)
    listed = (programs.parent / "listed.txt").read_text().splitlines()
    assert sorted(listed) == ["freezegun; python_version > '3'", "pytest", "six"]
    assert install == f"{PIP} -r .venv/listed.txt"


@pytest.mark.parametrize(
    ("files", "suite"),
    [
        ({"test_a.py": CASE}, "python -m unittest discover"),
        ({"tests/test_a.py": CASE, "tests/__init__.py": ""}, "python -m unittest discover"),
        ({"tests/test_a.py": CASE}, "python -m unittest discover -s tests"),
        ({"tests/test_a.py": CASE, "tests/deep/test_b.py": CASE}, "python -m pytest"),
        ({"test_a.py": CASE, "test_b.py": "def test_b(): pass"}, "python -m pytest"),
        ({"a_test.py": CASE}, "python -m pytest"),
        ({"tests.py": "def test_b(): pass"}, "python -m pytest tests.py"),
        ({"manage.py": "", "shop/tests.py": CASE}, "python manage.py test"),
        (PYTEST | {"src/a.py": ""}, "PYTHONPATH=src python -m pytest"),
    ],
)
def test_unittest_is_chosen_only_where_it_would_find_every_test(found, files, suite):
    assert found(files).suites == [INSIDE + suite]


@pytest.mark.parametrize(
    ("files", "setup", "suites"),
    [
        (
            PYTEST | {"uv.lock": "", "pyproject.toml": "dependency-groups.dev = ['pytest']"},
            ["uv sync --frozen"],
            ["uv run --frozen python -m pytest"],
        ),
        (
            PYTEST | {"uv.lock": "", "pyproject.toml": "dependency-groups.test = ['six']"},
            ["uv sync --frozen --group test", "uv pip install pytest"],
            ["uv run --frozen python -m pytest"],
        ),
        (
            PYTEST
            | {
                "pyproject.toml": "[tool.poetry.group.test]\noptional=true\ndependencies.pytest='*'"
            },
            ["poetry install --no-interaction --with test"],
            ["poetry run python -m pytest"],
        ),
        (
            PYTEST
            | {
                "poetry.lock": "",
                "pyproject.toml": "project.optional-dependencies.test=['pytest']",
            },
            ["poetry install --no-interaction --extras test"],
            ["poetry run python -m pytest"],
        ),
        (
            {"package.json": "\ufeff" + json.dumps(SCRIPT), "package-lock.json": ""},
            ["npm ci --no-audit --no-fund"],
            ["npm test"],
        ),
        ({"package.json": {"scripts": {"test": "echo no test specified"}}}, [NPM], []),
        (
            {"package.json": {"main": "dist/a.js", "scripts": {"test": "jest", "build": "tsc"}}},
            [NPM],
            ["npm run build", "npm test"],
        ),
        (
            {"package.json": {}, "pnpm-workspace.yaml": "", "packages/a/package.json": SCRIPT},
            ["pnpm install --no-lockfile"],
            ["pnpm --recursive --if-present run test"],
        ),
        (
            {"package.json": SCRIPT | {"packageManager": "pnpm@9.1.0"}}
            | {"pnpm-lock.yaml": "", "package-lock.json": ""},
            ["pnpm install --frozen-lockfile"],
            ["pnpm test"],
        ),
        (
            {"package.json": SCRIPT, "yarn.lock": "# yarn lockfile v1\n"},
            ["yarn install --frozen-lockfile"],
            ["yarn test"],
        ),
        (
            {"package.json": SCRIPT, "yarn.lock": "#\r\n\r\n__metadata:\r\n"},
            ["yarn install --immutable"],
            ["yarn test"],
        ),
        (
            {"package.json": SCRIPT, "bun.lockb": b"\xff"},
            ["bun install --frozen-lockfile"],
            ["bun run test"],
        ),
        (
            {"package.json": {}, "bunfig.toml": "", "a.test.ts": ""},
            ["bun install --no-save"],
            ["bun test"],
        ),
        (
            {"Cargo.toml": "[workspace]", "a/Cargo.toml": ""},
            ["cargo fetch"],
            ["cargo test --workspace"],
        ),
        ({"go.mod": "", "vendor/modules.txt": ""}, [], ["go test ./..."]),
        (
            {"pom.xml": "", "mvnw": "", ".mvn/wrapper/maven-wrapper.properties": ""},
            ["sh mvnw --batch-mode --quiet --fail-never -DskipTests test"],
            ["sh mvnw --batch-mode test"],
        ),
        (
            {"build.gradle.kts": "", "gradlew": ""},
            ["gradle --no-daemon --quiet testClasses || true"],
            ["gradle --no-daemon test"],
        ),
    ],
)
def test_each_system_has_its_install_step_and_its_suite(found, files, setup, suites):
    assert found(files)[:2] == (setup, suites)


def test_a_later_python_is_taken_only_where_the_project_needs_it(found, tmp_path):
    (tmp_path / "bin/python3.91").write_text("#!/bin/sh\n")
    (tmp_path / "bin/python3.91").chmod(0o755)
    for wanted, python in {"3.9": "python3", "3.90": "python3.91", "3.70": "python3"}.items():
        pyproject = f"{PACKAGE}requires-python = '>= {wanted}, <4'"
        assert found({"pyproject.toml": pyproject}).setup[0] == f"{python} -m venv .venv"


def test_poetry_installs_the_project_itself_only_if_it_is_a_package(found):
    files = PYTEST | {"pyproject.toml": "tool.poetry.name = 'My-Shop'", "app/main.py": ""}
    assert found(files).setup[0] == "poetry install --no-interaction --no-root"
    assert found({"src/my_shop/__init__.py": ""}).setup[0] == "poetry install --no-interaction"


def test_corepack_stands_in_for_a_program_that_is_not_installed(found, tmp_path):
    (tmp_path / "bin/corepack").touch(0o755)
    files = {"package.json": SCRIPT | {"packageManager": "yarn@4.1.0"}, "yarn.lock": ""}
    assert found(files)[:2] == (["corepack yarn install --immutable"], ["corepack yarn test"])


@pytest.mark.parametrize(
    ("files", "suites"),
    [
        ({"Makefile": "all test: a\r\n\t./a\r\n"}, ["make test"]),
        ({"GNUmakefile": "include rules.mk\n", "rules.mk": "check::\n"}, ["make check"]),
        ({"Makefile": "test:\n\tsh test/a\n", "test/a": ""}, ["make --always-make test"]),
        ({"Makefile": ".PHONY: a \\\n test\ntest:\n", "test/a": ""}, ["make test"]),
        ({"Makefile": "test := 1\ntest ::= 2\n# test:\ncheck:\n", "go.mod": ""}, ["go test ./..."]),
        (PYTEST | {"Makefile": "test:\n\tpytest\n"}, [INSIDE + "make test"]),
        (PYTEST | {"Makefile": "test:\n", "uv.lock": ""}, ["uv run --frozen make test"]),
    ],
)
def test_a_makefiles_test_target_is_the_suite(found, files, suites):
    assert found(files).suites == suites


def test_make_keeps_the_install_step_of_a_language_without_tests(found):
    assert found({"Makefile": "test:", "package.json": {}}) == (
        [NPM],
        ["make test"],
        ["npm", "make"],
    )


def test_a_mixed_project_gets_the_commands_of_each_part(found):
    files = {"go.mod": "", "package.json": {}, "web ui/package.json": SCRIPT}
    files |= {"services/api/requirements.txt": "", "services/api/test_a.py": CASE}
    files |= {"examples/Cargo.toml": "", "tests/fixtures/a/pom.xml": "", "tools/go.mod": ""}
    commands = found(files)
    assert commands.systems == ["Go", "pip in services/api", "npm in web ui"]
    assert commands.setup[-1] == f"cd 'web ui' && {NPM}"
    assert commands.suites[1] == f"cd services/api && {INSIDE}python -m unittest discover"


def test_a_lock_file_that_git_does_not_have_is_not_relied_on(found, tmp_path):
    found({"package.json": SCRIPT, "package-lock.json": ""})
    for words in (["init", "-q"], ["add", "package.json"]):
        subprocess.run(["git", *words], cwd=tmp_path / "project", check=True)
    assert found({}).setup == [NPM]


@pytest.mark.parametrize("files", [{}, {"README.md": ""}, {"pyproject.toml": "[tool.ruff]"}])
def test_a_project_that_fits_no_system_has_no_commands(found, files):
    assert found(files) == ([], [], [])


@pytest.mark.parametrize(
    "content",
    [
        *(b"\xff\xfe\0[", "[" * 5000, "[]", "null", '{"scripts": [], "packageManager": 1}'),
        "project = 1\ntool.poetry.group = [1]\ndependency-groups = {test = 1, dev = [[1]]}",
    ],
    ids=range(6),
)
def test_broken_files_give_no_traceback(found, tmp_path, content):
    names = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "requirements.txt", "Makefile")
    names += ("package.json", "Cargo.toml", "pom.xml", ".npmrc", ".yarnrc.yml", "bunfig.toml")
    files = PYTEST | dict.fromkeys(names, content)
    for lock in ("README", "poetry.lock", "uv.lock"):
        assert "cargo test" in found(files | {lock: content}).suites
    assert not [
        url for url in _registry_addresses(tmp_path / "project") if not url.startswith("http")
    ]


def test_registries_come_from_the_tools_and_from_all_settings(found, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:secret@pip.test/simple")
    (tmp_path / ".npmrc").write_text("@a:registry=https://scope.test/\n")
    (tmp_path / "bin/npm").write_text("#!/bin/sh\necho http://127.0.0.1:81/\n")
    (tmp_path / "bin/npm").chmod(0o755)
    repository = (
        "<repositories><repository><url>https://pom.test/m2</url></repository></repositories>"
    )
    found(
        {"pyproject.toml": "[[tool.poetry.source]]\nurl = 'https://poetry.test/s'"}
        | {".cargo/config.toml": "source.a.registry = 'sparse+https://cargo.test/'"}
        | {"pom.xml": f"<url>https://homepage.test</url>{repository}"}
        | {"build.gradle": "repositories { maven { url 'https://gradle.test/m2' } }"}
    )
    urls = _registry_addresses(tmp_path / "project")
    assert {url for url in urls if ".test" in url or "127." in url} == {
        *("https://pip.test/simple", "https://scope.test/", "http://127.0.0.1:81/"),
        *("https://poetry.test/s", "https://cargo.test/"),
        *("https://pom.test/m2", "https://gradle.test/m2"),
    }
