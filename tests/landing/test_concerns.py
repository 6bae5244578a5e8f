"""Which changes count as altering tests, or as more than ordinary."""

import os
import subprocess

import pytest

from mosaic_broker.config.variables import settings_of
from mosaic_broker.landing import concerns
from mosaic_broker.repositories.git import Git

BEFORE = {
    "src/cart.py": "total = 0",
    "tests/test_cart.py": "assert True",
    "web/cart.test.ts": "it()",
    "check.sh": "exit 0",
    "package.json": '{"scripts": {"test": "jest"}}',
    "pyproject.toml": "[project]\nname = 'shop'\n",
}


@pytest.fixture
def judge(tmp_path):
    def git(*words):
        who = ("-c", "user.name=A", "-c", "user.email=a@example.invalid")
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(
            ["git", *who, *words], cwd=tmp_path, env=env, check=True, capture_output=True
        )

    async def of(change, variables=(), folder="."):
        git("init")
        for files in (BEFORE, change):
            for name, text in files.items():
                (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
                path.unlink() if text is None else path.write_text(text)
            git("add", "-A")
            git("commit", "-m", "Change")
        settings = settings_of(
            {"suites": ["sh ./check.sh && grep -q total src/cart.py"], **dict(variables)}
        )
        changed = await concerns.entries(repository := Git.at(tmp_path), "HEAD^", "HEAD")
        altered = await concerns.altered_tests(repository, changed, settings, folder)
        found = await concerns.of(repository, changed, settings, folder, None)
        return bool(altered), [each.kind for each in found]

    return of


@pytest.mark.parametrize(
    ("change", "alters", "kinds"),
    [
        ({"src/cart.py": "total = 1", "tests/test_new.py": ""}, False, []),
        ({"tests/test_cart.py": ""}, True, []),
        ({"web/cart.test.ts": None}, True, ["changed-tests"]),
        ({"tests/test_cart.py": None, "tests/unit/test_cart.py": "assert True"}, True, []),
        ({"tests/test_cart.py": None, "tests/cart.off": "assert True"}, True, ["changed-tests"]),
        ({"tests/test_cart.py": None, "tests/test_basket.py": "assert True"}, True, []),
        ({"tests/test_cart.py": None, "tests/cart.py": "assert True"}, True, ["changed-tests"]),
        ({"conftest.py": "collect_ignore_glob = ['*']"}, True, []),
        ({"GNUmakefile": "test:"}, True, []),
        ({"check.sh": "true"}, True, []),
        ({"package.json": '{"scripts": {"test": "true"}}'}, True, []),
        ({"package.json": '\ufeff{"scripts": {"test": "jest"}, "dependencies": {}}'}, False, []),
        ({"package.json": "{"}, True, []),
        ({"pyproject.toml": "[project]\nname = 'shop'\nversion = '2'\n"}, False, []),
        ({"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--co'\n"}, True, []),
        ({"Cargo.toml": "[package]\nname = 'shop'\n[dependencies]\nitoa = '1'\n"}, False, []),
        ({"Cargo.toml": "[package]\nautotests = false\n"}, True, []),
        ({"pom.xml": "<project><version>2</version></project>"}, False, []),
        ({"pom.xml": "<properties><maven.test.skip>true</maven.test.skip>"}, True, []),
        ({"app/build.gradle.kts": 'dependencies { testImplementation("a:b") }'}, False, []),
        ({"app/build.gradle.kts": "tasks.test { enabled = false }"}, True, []),
        ({"docs/claude.MD": ""}, False, ["guarded"]),
        ({"part/.claude/settings.json": "{}"}, False, ["guarded"]),
        ({".github/workflows/ci.yml": ""}, False, ["guarded"]),
        ({".github/FUNDING.yml": "", "docs/agents.txt": ""}, False, []),
    ],
)
async def test_a_change_is_judged_by_its_paths(judge, change, alters, kinds):
    assert await judge(change) == (alters, kinds)


async def test_the_globs_count_from_a_projects_folder_too(judge):
    variables = {"tests.paths": ["./src/**/*.py"], "landing.guarded": ["web/*.ts"]}
    change = {"src/cart.py": "", "web/cart.test.ts": None}
    assert await judge(change, variables, "shop") == (True, ["guarded"])
