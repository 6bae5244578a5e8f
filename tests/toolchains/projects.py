"""A small project for each build system. Each has a test that uses a real dependency."""

import hashlib
import json
import shutil
from collections.abc import Callable
from typing import NamedTuple

from tests.toolchains.machine import lay
from tests.toolchains.registry import DEBIAN, GO_MODULE, GO_VERSION, TOOLS


class Project(NamedTuple):
    #: Writes its files, and locks its packages as its developer would.
    write: Callable
    #: How its suite starts.
    suite: str
    #: For the `Machine`.
    named: bool = True
    old: bool = False


#: Each project has this in one file of its source, and its test fails if it changes.
ANSWER = "40 + 2"
_PYTHON = {
    "src/shop/__init__.py": f"import six\n\nTOTAL = six.text_type({ANSWER})\n",
    "tests/test_shop.py": "import shop\n\n\ndef test_total():\n    assert shop.TOTAL == '42'\n",
}
_PYPROJECT = """
[build-system]
requires = ["{0}"]
build-backend = "{1}"
[project]
name = "shop"
version = "1"
requires-python = ">=3.11"
dependencies = ["six"]
"""
_HATCH = _PYPROJECT.format("hatchling", "hatchling.build")
_NODE = {
    "index.js": f"module.exports = require('is-number')('1') && {ANSWER};\n",
    "test.js": "require('assert').strictEqual(require('./index.js'), 42);\n",
}
#: These halve the work of a short-lived JVM.
_JVM_FLAGS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
_JAVA = {
    ".mvn/jvm.config": _JVM_FLAGS,
    "gradle.properties": f"org.gradle.jvmargs={_JVM_FLAGS}",
    "src/main/java/Shop.java": f"""
        import org.apache.commons.lang3.math.NumberUtils;
        class Shop {{ static int total() {{ return NumberUtils.max(0, {ANSWER}); }} }}
    """,
    "src/test/java/ShopTest.java": """
        public class ShopTest {
            @org.junit.Test public void total() { org.junit.Assert.assertEquals(42, Shop.total()); }
        }
    """,
}


def pip_with_a_group(machine):
    pyproject = _HATCH + "[dependency-groups]\ntest = ['pytest']\n"
    lay(machine.project, _PYTHON | {"pyproject.toml": pyproject})


def pip_with_setup_py(machine):
    setup = "from setuptools import setup\nsetup(name='shop', extras_require={'test': ['six']})\n"
    lay(machine.project, _PYTHON | {"setup.py": setup})


def pip_without_a_package(machine):
    case = (
        "import unittest, shop\nclass Total(unittest.TestCase):\n"
        "    def test_it(self): self.assertEqual(shop.TOTAL, '42')\n"
    )
    files = {"shop.py": _PYTHON["src/shop/__init__.py"], "tests/test_shop.py": case}
    lay(machine.project, files | {"requirements.txt": "\ufeffsix\r\n"})


def uv(machine):
    pyproject = _HATCH + "[dependency-groups]\ntest = ['pytest']\n"
    lay(machine.project, _PYTHON | {"pyproject.toml": pyproject})
    machine.must("uv lock")


def _poetry(machine, start):
    rest = f"""
        [tool.poetry.group.test]
        optional = true
        dependencies.pytest = "*"
        [[tool.poetry.source]]
        name = "ours"
        url = "{machine.registry.url}/pypi"
    """
    lay(machine.project, _PYTHON | {"pyproject.toml": start + rest})
    machine.must("poetry lock")


def poetry_2(machine):
    _poetry(machine, _PYPROJECT.format("poetry-core", "poetry.core.masonry.api"))


def poetry_1(machine):
    start = """
        [tool.poetry]
        name = "shop"
        version = "1"
        description = ""
        authors = []
        dependencies = {python = "^3.11", six = "*"}
    """
    _poetry(machine, start)


def _node(machine, locking, **more):
    package = {"name": "shop", "scripts": {"test": "node test.js"}}
    package |= {"dependencies": {"is-number": "7.0.0"}} | more
    lay(machine.project, _NODE | {"package.json": json.dumps(package, indent=2) + "\n"})
    machine.must(f"{locking}; rm -rf node_modules .pnp.* .yarn")


def npm(machine):
    _node(machine, "npm install --no-audit")


def pnpm(machine):
    _node(machine, "pnpm install")


def pnpm_workspace(machine):
    member = {"name": "a", "scripts": {"test": "node test.js"}}
    member["dependencies"] = {"is-number": "7.0.0"}
    lay(machine.project / "packages/a", _NODE | {"package.json": json.dumps(member)})
    lay(machine.project, {"package.json": "{}", "pnpm-workspace.yaml": "packages: [packages/*]\n"})


def yarn_classic(machine):
    _node(machine, "yarn install")


def _berry():
    return TOOLS / "node_packages/node_modules/@yarnpkg/cli-dist"


def yarn_by_corepack(machine):
    version = json.loads((_berry() / "package.json").read_text())["version"]
    digest = hashlib.sha512((_berry() / "bin/yarn.js").read_bytes()).hexdigest()
    _node(machine, "corepack yarn install", packageManager=f"yarn@{version}+sha512.{digest}")


def yarn_in_the_project(machine):
    lay(machine.project, {".yarnrc.yml": "yarnPath: tools/yarn.cjs\n", "tools/yarn.cjs": ""})
    shutil.copy(_berry() / "bin/yarn.js", machine.project / "tools/yarn.cjs")
    _node(machine, "yarn install")


def bun(machine):
    _node(machine, "bun install", scripts={})
    (machine.project / "test.js").unlink()
    test = "import {test, expect} from 'bun:test';\nimport total from './index.js';\n"
    lay(machine.project, {"shop.test.ts": test + "test('it', () => expect(total).toBe(42));"})


def cargo(machine):
    """The top package has no test, so only `--workspace` finds the one there is."""
    package = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    test = f'#[test]\nfn total() {{ assert_eq!(itoa::Buffer::new().format({ANSWER}), "42"); }}\n'
    files = {
        "Cargo.toml": package.format("shop") + '[workspace]\nmembers = ["till"]\n',
        "till/Cargo.toml": package.format("till") + '[dev-dependencies]\nitoa = "1"\n',
    }
    lay(machine.project, files | {"src/lib.rs": "", "till/src/lib.rs": test})


def _go_module(folder):
    test = f"""package shop
        import ("testing"; "{GO_MODULE}/cmp")
        func TestTotal(t *testing.T) {{ if !cmp.Equal(Total, 42) {{ t.Fail() }} }}
    """
    files = {"go.mod": f"module shop.test/shop\ngo 1.22\nrequire {GO_MODULE} {GO_VERSION}\n"}
    lay(folder, files | {"shop.go": f"package shop\nconst Total = {ANSWER}\n", "a_test.go": test})


def go(machine):
    _go_module(machine.project)
    machine.must("go mod tidy")


def go_workspace_beside_npm(machine):
    _go_module(machine.project / "api")
    machine.must("(cd api && go mod tidy); go work init api")
    package = {"scripts": {"test": "node test.js"}, "dependencies": {"is-number": "7.0.0"}}
    lay(machine.project / "web", _NODE | {"package.json": json.dumps(package)})


def _newest(artifact):
    versions = [path.name for path in (DEBIAN / "maven-repo" / artifact).glob("*[0-9]")]
    return max(versions, key=lambda version: [*map(int, version.split("."))])


def maven(machine):
    def named(artifact):
        group, _, name = artifact.rpartition("/")
        return (
            f"<groupId>{group.replace('/', '.')}</groupId><artifactId>{name}</artifactId>"
            f"<version>{_newest(artifact)}</version>"
        )

    plugins = "".join(
        f"<plugin>{named(f'org/apache/maven/plugins/maven-{name}-plugin')}</plugin>"
        for name in ("resources", "compiler", "surefire")
    )
    pom = f"""<project><modelVersion>4.0.0</modelVersion>
        <groupId>test</groupId><artifactId>shop</artifactId><version>1</version>
        <properties><maven.compiler.release>17</maven.compiler.release></properties>
        <dependencies>
          <dependency>{named("org/apache/commons/commons-lang3")}</dependency>
          <dependency>{named("junit/junit")}<scope>test</scope></dependency>
        </dependencies>
        <build><plugins>{plugins}</plugins></build>
    </project>"""
    lay(machine.project, _JAVA | {"pom.xml": pom})


def gradle(machine):
    lang = _newest("org/apache/commons/commons-lang3")
    build = f"""
        plugins {{ id 'java' }}
        repositories {{ maven {{ url = '{machine.registry.url}/maven' }} }}
        dependencies {{
            implementation 'org.apache.commons:commons-lang3:{lang}'
            testImplementation 'junit:junit:{_newest("junit/junit")}'
        }}
    """
    lay(machine.project, _JAVA | {"build.gradle": build, "settings.gradle": ""})


def gradle_wrapper(machine):
    gradle(machine)
    shutil.copytree(TOOLS / "jvm/wrapper/gradle", machine.project / "gradle")
    shutil.copy(TOOLS / "jvm/wrapper/gradlew", machine.project)
    address = f"{machine.registry.url}/gradle/gradle-bin.zip".replace(":", "\\:")
    lay(machine.project, {"gradle/wrapper/gradle-wrapper.properties": f"distributionUrl={address}"})


def make(machine):
    """Its target calls a program that only pip's step installs, and builds one in C."""
    files = {
        "Makefile": "test:\n\tcc -o /tmp/total total.c && /tmp/total\n\tpytest\n",
        "total.c": f"int main(void) {{ return {ANSWER} != 42; }}\n",
        "requirements-dev.txt": "pytest\nsix\n",
        "test_six.py": "import six\n\n\ndef test_it():\n    assert six.PY3\n",
    }
    lay(machine.project, files)


_VENV = ". .venv/bin/activate && "
PROJECTS = {
    "gradle": Project(gradle, "gradle "),
    "gradle-wrapper": Project(gradle_wrapper, "./gradlew "),
    "pip": Project(pip_with_a_group, _VENV + "python -m pytest"),
    "pip-setup.py": Project(pip_with_setup_py, _VENV + "python -m pytest", named=False),
    "pip-no-package": Project(pip_without_a_package, _VENV + "python -m unittest", named=False),
    "uv": Project(uv, "uv run"),
    "poetry-1": Project(poetry_1, "poetry run", named=False, old=True),
    "poetry-2": Project(poetry_2, "poetry run"),
    "npm": Project(npm, "npm test"),
    "pnpm-10": Project(pnpm_workspace, "pnpm --recursive", old=True),
    "pnpm-12": Project(pnpm, "pnpm test"),
    "yarn-classic": Project(yarn_classic, "yarn test"),
    "yarn-corepack": Project(yarn_by_corepack, "corepack yarn test"),
    "yarn-berry": Project(yarn_in_the_project, "yarn test", named=False),
    "bun": Project(bun, "bun test"),
    "cargo": Project(cargo, "cargo test"),
    "go": Project(go, "go test"),
    "go-and-npm": Project(go_workspace_beside_npm, "go list", named=False),
    "maven": Project(maven, "mvn "),
    "make": Project(make, _VENV + "make test"),
}
