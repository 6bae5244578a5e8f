"""What a sandbox's package managers are told, and that no secret comes along."""

import configparser
import os
import shlex
import subprocess
import tomllib
from xml.etree import ElementTree

import pytest
import yaml

from mosaic_broker.launcher import package_managers
from mosaic_broker.launcher.package_managers import is_mirror_variable, variables, write_settings
from mosaic_broker.launcher.proxy.policies import PORT

SETTINGS = {
    ".pip/pip.conf": "[install]\nextra_index_url =\n  http://127.0.0.1:81/s\n  https://b.test/s\n",
    ".config/pip/pip.conf": (
        "\ufeff[global]\r\nindex-url = https://me:SECRET@a.test/s\r\n"
        "proxy = http://me:SECRET@p.test\r\nclient-cert = /SECRET.pem\r\n"
    ),
    ".config/uv/uv.toml": """
        publish-url = "https://SECRET.test"
        [[index]]
        url = "https://SECRET@a.test/s?key=SECRET"
        default = true
    """,
    ".npmrc": "registry=https://a.test/\n@my:registry = 'https://b.test/'\n//a.test/:_auth=SECRET",
    ".config/pnpm/rc": "registry=https://c.test/\n_authToken=SECRET\n",
    ".yarnrc": 'registry "https://a.test/"\n"//a.test/:_authToken" SECRET\n',
    ".yarnrc.yml": """
        npmAuthToken: SECRET
        npmScopes:
          my: {npmRegistryServer: "https://b.test", npmAuthIdent: "me:SECRET"}
    """,
    ".bunfig.toml": """
        [install]
        registry = {url = "https://a.test/", token = "SECRET"}
        scopes."@my" = "https://me:SECRET@b.test/"
    """,
    ".cargo/config.toml": """
        source.crates-io.replace-with = "mine"
        registries.mine = {index = "sparse+https://a.test/", token = "SECRET"}
        registry.token = "SECRET"
        env.KEY = "SECRET"
    """,
    ".config/go/env": "GOPROXY=https://me:SECRET@a.test,direct\nGOAUTH=echo SECRET\n",
    ".m2/settings.xml": """<settings xmlns="urn:maven">
        <servers><server><id>a</id><password>SECRET</password></server></servers>
        <mirrors><mirror><id>a</id><mirrorOf>*,!b</mirrorOf><url>https://a.test/</url></mirror></mirrors>
        <profiles>
          <profile><id>on</id><properties><key>SECRET</key></properties><repositories>
            <repository><id>b</id><url>https://me:SECRET@b.test/</url></repository>
          </repositories></profile>
          <profile><id>off</id><repositories>
            <repository><id>c</id><url>https://c.test/</url></repository>
          </repositories></profile>
        </profiles>
        <activeProfiles><activeProfile>on</activeProfile></activeProfiles>
    </settings>""",
}


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The operator's home, a role's, and its packages."""
    for name in [*os.environ]:
        if name not in ("PATH", "PYTEST_CURRENT_TEST"):
            monkeypatch.delenv(name)
    folders = [tmp_path / name for name in ("operator", "home", "packages")]
    for folder in folders:
        folder.mkdir()
    monkeypatch.setenv("HOME", str(folders[0]))
    return folders


def lay(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PIP_INDEX_URL", "http://127.0.0.1:3141/root/pypi/+simple/"),
        ("UV_INDEX", "mine=https://a.test/artifactory/api/pypi/python-remote-2024/simple"),
        ("NPM_CONFIG_REGISTRY", "http://[::1]:4873/"),
        ("npm_config_@my:registry", "https://a.test/@my/"),
        ("GOPROXY", "https://a.test:8443|https://b.test,direct"),
        ("CARGO_REGISTRIES_MINE_INDEX", "sparse+https://a.test/repository/CratesProxyInternal/"),
        ("PIP_CERT", "/etc/ssl/ours.pem"),
    ],
)
def test_a_mirrors_variable_is_inherited(name, value):
    assert is_mirror_variable(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PIP_INDEX_URL", "https://me:SECRET@a.test/"),
        ("PIP_INDEX_URL", "https://me:SEC/RET@a.test/"),
        ("PIP_INDEX_URL", "https://me:SEC@RET@a.test/"),
        ("PIP_INDEX_URL", "https://me:SEC RET@a.test/"),
        ("PIP_INDEX_URL", "https://me:SEC?RET@a.test/"),
        ("PIP_INDEX_URL", "https://me:12#SEC@a.test/"),
        ("PIP_EXTRA_INDEX_URL", "https://a.test/ https://SECRET@b.test/"),
        ("UV_DEFAULT_INDEX", "https://a.test/simple?token=SECRET"),
        ("npm_config_registry", "https://a.test/x7SEC9q2RETk4Lm8Zp1w/npm/"),
        ("GOPROXY", "direct,me:SECRET@a.test"),
        ("NPM_CONFIG__AUTH", "SECRET"),
        ("CARGO_REGISTRIES_MINE_TOKEN", "SECRET"),
        ("UV_INDEX_MINE_PASSWORD", "SECRET"),
        ("PIP_CLIENT_CERT", "/SECRET.pem"),
    ],
)
def test_no_variable_brings_a_secret(folders, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert not is_mirror_variable(name, value)
    given = variables(folders[2], sealed=True).get(name, "")
    assert "SEC" not in given
    assert "RET" not in given
    assert "me:" not in given


def test_a_private_index_is_not_exchanged_for_the_public_one(folders, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:SECRET@a.test/simple")
    assert variables(folders[2], sealed=True)["PIP_INDEX_URL"] == "https://a.test/simple"


def test_java_is_told_its_home_and_only_a_sealed_sandboxs_proxy(folders):
    packages = folders[2] / "the user's"
    told = shlex.split(variables(packages, sealed=True)["JAVA_TOOL_OPTIONS"])
    assert {f"-Duser.home={packages}", f"-Dhttps.proxyPort={PORT}"} <= set(told)
    assert shlex.split(variables(packages, sealed=False)["JAVA_TOOL_OPTIONS"]) == told[:1]


def test_the_operators_mirrors_come_along_and_their_secrets_do_not(folders):
    operator, home, packages = folders
    lay(operator, SETTINGS)
    write_settings(home, packages, sealed=True)
    written = texts(packages)
    assert texts(home).items() <= written.items()
    assert "SECRET" not in "".join(written.values())

    (pip := configparser.ConfigParser()).read_string(written[".config/pip/pip.conf"])
    assert dict(pip["global"]) == {
        "index-url": "https://a.test/s",
        "extra-index-url": "http://127.0.0.1:81/s https://b.test/s",
        "trusted-host": "127.0.0.1:81",
    }
    index = {"url": "https://a.test/s", "default": True}
    assert tomllib.loads(written[".config/uv/uv.toml"]) == {"index": [index]}
    assert written[".npmrc"].endswith("\nregistry=https://a.test/\n@my:registry=https://b.test/\n")
    assert "\nregistry=https://c.test/\n" in written[".config/pnpm/rc"]
    assert '\n"registry" "https://a.test/"\n' in written[".yarnrc"]
    berry = yaml.safe_load(written[".yarnrc.yml"])
    assert berry["npmScopes"] == {"my": {"npmRegistryServer": "https://b.test"}}
    assert tomllib.loads(written[".bunfig.toml"]) == {
        "install": {"registry": "https://a.test/", "scopes": {"@my": "https://b.test/"}}
    }
    assert tomllib.loads(written[".cargo/config.toml"]) == {
        "source": {"crates-io": {"replace-with": "mine"}},
        "registries": {"mine": {"index": "sparse+https://a.test/"}},
    }
    assert written[".config/go/env"].endswith("\nGOPROXY=https://a.test,direct\n")
    maven = ElementTree.fromstring(written[".m2/settings.xml"])
    assert [url.text for url in maven.iter("url")] == ["https://a.test/", "https://b.test/"]
    assert maven.findtext("mirrors/mirror/mirrorOf") == "*,!b"
    assert maven.findtext("proxies/proxy/port") == str(PORT)


@pytest.mark.parametrize("broken", ["\0[<", "[]", "a: [", "index = 1\nsource = 1\ninstall = []"])
def test_broken_settings_count_as_none(folders, broken):
    operator, home, packages = folders
    lay(operator, dict.fromkeys(SETTINGS, broken))
    write_settings(home, packages, sealed=False)
    assert texts(packages).keys() == {".config/pnpm/rc", ".yarnrc"}


def test_only_the_buss_own_files_are_replaced_or_removed(folders):
    operator, home, packages = folders
    lay(operator, SETTINGS)
    lay(home, {".npmrc": "the role's own\n"})
    write_settings(home, packages, sealed=True)
    assert (home / ".npmrc").read_text() == "the role's own\n"
    for name in SETTINGS:
        (operator / name).unlink()
    write_settings(home, packages, sealed=False)
    assert texts(home).keys() == {".npmrc", ".config/pnpm/rc", ".yarnrc"}
    assert texts(packages).keys() == {".config/pnpm/rc", ".yarnrc"}


def test_links_and_fifos_that_a_run_has_left_lead_nowhere(folders, tmp_path):
    operator, home, packages = folders
    lay(operator, SETTINGS)
    (outside := tmp_path / "outside").mkdir()
    write_settings(outside, outside, sealed=False)
    before = texts(outside)
    (operator / ".npmrc").write_text("registry=https://new.test/")
    for name in (".config", ".m2", ".npmrc"):
        (packages / name).symlink_to(outside / name)
    (packages / ".yarnrc").symlink_to(outside / "new")
    for name in (".npmrc", ".config"):
        os.mkfifo(home / name)
    (home / ".yarnrc").mkdir()
    write_settings(home, packages, sealed=True)
    assert texts(outside) == before
    assert (packages / ".cargo/config.toml").exists()
    assert (home / ".npmrc").is_fifo()


def test_certificates_and_folders_of_packages_are_named_but_no_key(folders, monkeypatch):
    operator = folders[0]
    lay(operator, {"ca.pem": "CERTIFICATE", "both.pem": "PRIVATE KEY", "wheels/a.whl": ""})
    lay(operator, {".npmrc": f"cafile={operator}/both.pem"})
    monkeypatch.setenv("PIP_CERT", f"{operator}/ca.pem")
    monkeypatch.setenv("PIP_FIND_LINKS", f"https://a.test/ file://{operator}/wheels {operator} /")
    assert sorted(package_managers.mirror_paths()) == [operator / "ca.pem", operator / "wheels"]


def test_the_ignored_leavings_hide_no_source(folders):
    sources = ["build/make.py", "src/main/java/target/Aim.java", "web/package-lock.json"]
    leavings = ["api/.venv/bin/python", "a/target/classes/A.class", "target/debug/a", "Cargo.lock"]
    lay(project := folders[1], dict.fromkeys(sources + leavings, ""))
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    lay(project, {".git/info/exclude": "\n".join(package_managers.LEAVINGS)})
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=project)
    assert listed.decode().split() == sources
