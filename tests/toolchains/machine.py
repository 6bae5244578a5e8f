"""A developer's machine: a home with each toolchain where its installer would have put it.

Every package manager there is set to use the test's registry, and has a credential planted where
it keeps one. The bus's own folders are in that home too, as they are for a person.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from mosaic_broker.host import processes
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_client.runtime import APPLICATION
from mosaic_schema.errors import Refusal
from tests.harnesses.model import KEY
from tests.support.packages import need
from tests.support.world import World, until
from tests.toolchains.registry import TOOLS, Registry

SECRET = "planted-secret"
#: Finds it, and is not itself found.
SECRET_PATTERN = "planted-secre[t]"
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
NODE = ".nvm/versions/node/v24"
JAVA, MAVEN, GRADLE = (f".sdkman/candidates/{name}/current" for name in ("java", "maven", "gradle"))


def lay(folder, files, mode=None):
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # It may be a hard link to a download.
        path.write_text(text)
        if mode:
            path.chmod(mode)


class Machine(World):
    """Nothing of the bus is set up yet. `old` gives it Poetry 1 and pnpm 10."""

    def __init__(self, named=True, old=False):
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        assert os.geteuid() != 0
        need("cc", "gcc")
        super().__init__()
        self.desk.close()
        config, data = (self.home / name / APPLICATION for name in (".config", ".local/share"))
        self.places = Places(config, data, self.places.runtime)
        self.business_file, self.desk = config / "businesses/shop.json", LocalBus(self.places)
        self.registry = Registry(self.root, named)
        folders = (".local/bin", f"{NODE}/bin", ".local/share/pnpm", ".bun/bin", ".cargo/bin")
        folders += ("sdk/go/bin", "go/bin", *(f"{name}/bin" for name in (JAVA, MAVEN, GRADLE)))
        self.env = {name: self.env[name] for name in ("HOME", "LANG", "XDG_RUNTIME_DIR")}
        self.env["PATH"] = os.pathsep.join([*(str(self.home / f) for f in folders), os.defpath])
        self._python(old)
        self._node(old)
        self._rust()
        self._link(TOOLS / "go/go", "sdk/go")
        self._java()
        self._trust()
        lay(self.home, {"key": KEY}, 0o600)
        self.planted = _settings(self.registry)
        lay(self.home, self.planted)

    def close(self):
        with suppress(Refusal):
            daemon = self.desk.status().pid
            self.busctl("down")
            for process in self._processes:
                process.terminate()
                process.wait()
            os.kill(daemon, signal.SIGTERM)
            processes.await_exit(daemon)
        self.registry.__exit__()
        # Go leaves its modules read-only.
        subprocess.run(["find", self.root, "-type", "d", "-exec", "chmod", "u+w", "{}", "+"])
        super().close()

    def set_variables(self, variables, role=None):
        super().set_variables(variables, role)
        self.desk.reload()  # The daemon is not one that this process has started.

    def must(self, script, **options):
        """In the operator's own shell."""
        result = self.execute("sh", "-ec", script, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def publish(self):
        """Commits what the project's folder holds, and gives it a remote."""
        self.git("init", "--initial-branch=main")
        self.git("add", ".")
        self.git("commit", "-m", "Begin")
        self.remote = self.add_remote()

    def set_up(self, *flags):
        result = self.busctl("setup", "--yes", "--key-file", self.home / "key", *flags)
        assert result.returncode == 0, result.stdout + result.stderr
        return self.desk.plan("coder").variables

    def outcome(self, ref):
        """Waits for the end of a task's landing, and gives the event that ended it."""
        kinds = ("task.closed", "landing.returned")
        return until(lambda: self.events(*kinds, subject=ref), 400, 0.1)[0]

    def _link(self, source, name):
        (target := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-al", source, target], check=True)
        return target

    def _point(self, name, target):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).symlink_to(target)

    def _python(self, old):
        """The bus and Poetry as pipx leaves them, and uv as its own installer does."""
        for name in ("busctl", "mosaic", "mosaic-busd"):
            self._point(f".local/bin/{name}", Path(sysconfig.get_path("scripts"), name))
        for name in ("uv", "uvx"):
            self._link(TOOLS / "python_tools/uv/bin" / name, f".local/bin/{name}")
        venv = self.home / ".local/share/pipx/venvs/poetry"
        subprocess.run([need(PYTHON), "-m", "venv", "--without-pip", venv], check=True)
        (packages := venv / "lib" / PYTHON / "site-packages").rmdir()
        self._link(TOOLS / "python_tools" / ("poetry1" if old else "poetry"), packages)
        script = (packages / "bin/poetry").read_text()
        script = f"#!{venv}/bin/python\n{script[script.index('import ') :]}"
        lay(venv, {"bin/poetry": script}, 0o755)
        self._point(".local/bin/poetry", venv / "bin/poetry")

    def _node(self, old):
        """Node under nvm with a global Yarn, and pnpm and Bun in folders of their own."""
        node, tools = self._link(TOOLS / "node", NODE), TOOLS / "node_tools"
        shutil.rmtree(node / "conda-meta")
        for program in (node / "bin").iterdir():
            if program.name not in ("node", "npm", "npx", "corepack"):
                program.unlink()
        self._link(tools / "yarn/node_modules/yarn", f"{NODE}/lib/node_modules/yarn")
        self._point(f"{NODE}/bin/yarn", "../lib/node_modules/yarn/bin/yarn.js")
        if old:
            self._link(tools / "pnpm10/node_modules/pnpm", f"{NODE}/lib/node_modules/pnpm")
            self._point(f"{NODE}/bin/pnpm", "../lib/node_modules/pnpm/bin/pnpm.cjs")
        else:
            self._link(next(tools.glob("pnpm12/*/@pnpm/exe.*/pnpm")), ".local/share/pnpm/pnpm")
        self._link(min(tools.glob("bun/*/@oven/*/bin/bun")), ".bun/bin/bun")
        places = {"NVM_DIR": ".nvm", "PNPM_HOME": ".local/share/pnpm", "BUN_INSTALL": ".bun"}
        self.env |= {name: str(self.home / place) for name, place in places.items()}

    def _rust(self):
        self._link(TOOLS / "python_tools/rustup/bin/rustup", ".cargo/bin/rustup")
        for name in ("cargo", "rustc", "rustdoc"):
            self._point(f".cargo/bin/{name}", "rustup")
        name = f"stable-{os.uname().machine}-unknown-linux-gnu"
        shutil.rmtree(self._link(TOOLS / "rust", f".rustup/toolchains/{name}") / "conda-meta")
        lay(self.home, {f".rustup/update-hashes/{name}": "0"})
        lay(self.home, {".rustup/settings.toml": f'version = "12"\ndefault_toolchain = "{name}"\n'})

    def _java(self):
        """As SDKMAN! leaves them."""
        jvm = TOOLS / "jvm"
        sources = jvm / "lib/jvm", jvm / "opt/maven", next(jvm.glob("share/gradle-*"))
        for current, source in zip((JAVA, MAVEN, GRADLE), sources, strict=True):
            self._link(source, current.replace("current", "1.0"))
            self._point(current, "1.0")
        self.env |= {"JAVA_HOME": f"{self.home}/{JAVA}", "SDKMAN_DIR": f"{self.home}/.sdkman"}

    def _trust(self):
        """As a company has its own authority installed."""
        self.env["COREPACK_NPM_REGISTRY"] = f"{self.registry.url}/npm"
        if not self.registry.named:
            return
        authority = shutil.copy(self.registry.authority, self.home / "company.pem")
        names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO")
        self.env |= dict.fromkeys(names, str(authority))
        (store := self.home / JAVA / "lib/security/cacerts").unlink()
        adding = f"-importcert -noprompt -storetype jks -storepass changeit -file {authority}"
        self.must(f"keytool {adding} -keystore {store}")


def _settings(registry):
    """By their names in the home. Each holds the secret."""
    url, host = registry.url, registry.host
    private = url.replace("://", f"://me:{SECRET}@")
    servers = f"<servers><server><id>a</id><password>{SECRET}</password></server></servers>"
    mirror = f"<mirror><id>ours</id><mirrorOf>*</mirrorOf><url>{url}/maven</url></mirror>"
    return {
        ".config/pip/pip.conf": f"[global]\nindex-url = {private}/pypi\n",
        ".pypirc": f"[pypi]\npassword = {SECRET}\n",
        ".netrc": f"machine other.test login me password {SECRET}\n",
        ".config/uv/uv.toml": f'[[index]]\nurl = "{private}/pypi"\ndefault = true\n',
        ".local/share/uv/credentials/credentials.toml": f"# {SECRET}\n",
        ".config/pypoetry/auth.toml": f'[pypi-token]\npypi = "{SECRET}"\n',
        ".npmrc": f"registry={url}/npm/\n//{host}/npm/:_authToken={SECRET}\n",
        f"{NODE}/etc/npmrc": f"//other.test/:_authToken={SECRET}\n",
        ".config/pnpm/rc": f"//other.test/:_authToken={SECRET}\n",
        ".yarnrc": f'registry "{url}/npm/"\n"//other.test/:_authToken" "{SECRET}"\n',
        ".yarnrc.yml": (
            f"npmRegistryServer: {url}/npm\nnpmAuthToken: {SECRET}\n"
            f"unsafeHttpWhitelist:\n  - 127.0.0.1\n"
        ),
        ".bunfig.toml": f'[install]\nregistry = {{url = "{url}/npm/", token = "{SECRET}"}}\n',
        ".cargo/credentials.toml": f'[registry]\ntoken = "{SECRET}"\n',
        ".cargo/config.toml": (
            f'[source.crates-io]\nreplace-with = "ours"\n[env]\nKEY = "{SECRET}"\n'
            f'[source.ours]\nregistry = "sparse+{url}/cargo/"\n'
        ),
        ".config/go/env": f"GOPROXY={url}/go\nGOSUMDB=off\nCGO_CFLAGS=-DKEY={SECRET}\n",
        ".m2/settings.xml": f"<settings>{servers}<mirrors>{mirror}</mirrors></settings>",
        f"{MAVEN}/conf/settings.xml": f"<settings>{servers}</settings>",
        ".gradle/gradle.properties": f"signing.password={SECRET}\n",
        ".sdkman/etc/config": f"token={SECRET}\n",
        ".local/bin/.env": f"KEY={SECRET}\n",
        ".ssh/id_ed25519": SECRET,
        ".git-credentials": f"https://me:{SECRET}@other.test\n",
    }
