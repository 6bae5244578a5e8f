"""What is on the operator's PATH works in a sandbox, and what lies beside it stays hidden."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.support.packages import need
from tests.support.teams import LANDING, Team

pytestmark = pytest.mark.boundary

SECRET = "s3cret"
SH = "#!/bin/sh\n"


@pytest.fixture(autouse=True)
def _bubblewrap():
    need("bwrap", "bubblewrap")


def lay(top, files):
    """A text that starts with `#!` is a program, and one that starts with `-> ` a link."""
    for name, text in files.items():
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("-> "):
            path.symlink_to(text[3:])
        else:
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)


def on_path(world, *folders):
    world.env["PATH"] = ":".join([*(str(world.home / f) for f in folders), world.env["PATH"]])


def in_run(world, script):
    done = world.busctl("launch", "coder", "--", "sh", "-c", script)
    return done.stdout + done.stderr


def readable_secrets(world):
    return in_run(world, f"grep -Rls {SECRET} {world.home} $HOME $CARGO_HOME").split()


def test_a_tool_finds_its_own_files_however_it_names_them(world):  # Field case 63.
    here = '"$(dirname "$(readlink -f "$0")")"'
    tools = {
        "bin/beside": SH + 'sh "$(dirname "$0")/lib/cli.sh"',
        "bin/lib/cli.sh": "echo beside",
        "bin/sourcing": SH + f". {here}/shared.sh; . {here}/parts/more.sh",
        "bin/shared.sh": "printf sour",
        "bin/parts/more.sh": "echo cing",
        "bin/calling": SH + "x=pre; ${x}fixed",
        "opt/tool/bin/prefixed": SH + f"cat {here}/../share/tool/words; {here}/../libexec/inner",
        "opt/tool/share/tool/words": "pre",
        "opt/tool/libexec/inner": SH + "echo fixed",
        ".local/bin/linked": "-> ../share/linked/1.0/run",
        ".local/share/linked/1.0/run": SH + f"cat {here}/lib/data",
        ".local/share/linked/1.0/lib/data": "linked\n",
        "bin/interpreted": f"#!{world.home}/lang/bin/lang\n",
        "lang/bin/lang": SH + f"cat {world.home}/lang/lib/prelude",
        "lang/lib/prelude": "interpreted\n",
        "current": "-> releases/2",
        "releases/2/bin/released": SH + 'cat "$(dirname "$0")/../lib/version"',
        "releases/2/lib/version": "released\n",
    }
    lay(world.home, tools)
    on_path(world, "bin", "opt/tool/bin", ".local/bin", "current/bin")
    script = "beside; sourcing; calling; linked; interpreted; released"
    assert in_run(world, script) == world.execute("sh", "-c", script).stdout
    assert len(in_run(world, script).split()) == 6
    for folder in ("bin", "opt/tool/share/tool"):
        assert "Read-only" in in_run(world, f"touch {world.home}/{folder}/planted")


def test_version_managers_find_toolchains_that_are_off_path(world):  # Field case 63.
    """Scripts stand in for the managers here. `make test-toolchains` has real ones."""
    tools = {
        ".cargo/bin/rustup": SH
        + 'h=${RUSTUP_HOME:-~/.rustup}; "$h/toolchains/`cat $h/*.toml`"/bin/*',
        ".cargo/bin/cargo": "-> rustup",
        ".rustup/settings.toml": "stable",
        ".rustup/toolchains/stable/bin/cargo": SH + "echo cargo",
        ".pyenv/.git/HEAD": "",
        ".pyenv/shims/snake": SH + f"exec {world.home}/.pyenv/libexec/pyenv",
        ".pyenv/libexec/pyenv": SH + 'exec "$PYENV_ROOT/versions/$PYENV_VERSION/bin/snake"',
        ".pyenv/versions/3.9/bin/snake": SH + 'cat "$(dirname "$0")/../lib/name"',
        ".pyenv/versions/3.9/lib/name": "snake\n",
        "jdks/21/bin/java": SH + 'cat "$JAVA_HOME/release"',
        "jdks/21/release": "java\n",
        ".cache/ms-playwright/chromium-1200/linux/chrome": SH + "echo chrome",
        ".cache/ms-playwright/mcp-chrome-1a2b/Cookies": SECRET,
        ".pyenv/versions/3.9/pip.conf": SECRET,
    }
    lay(world.home, tools)
    on_path(world, ".cargo/bin", ".pyenv/shims")
    world.env |= {"PYENV_VERSION": "3.9", "JAVA_HOME": str(world.home / "jdks/21")}
    script = "cargo; snake; $JAVA_HOME/bin/java; cd $PLAYWRIGHT_BROWSERS_PATH; chromium-*/linux/*"
    assert in_run(world, f"{script}; mkdir firefox-1").split() == [
        "cargo",
        "snake",
        "java",
        "chrome",
    ]
    assert readable_secrets(world) == []


def test_packages_of_pip_install_user_are_found_and_more_can_be_added(world):
    world.env["PYTHONUSERBASE"] = str(world.home / ".local")
    python = shutil.which("python3", path=os.defpath) or need("/usr/bin/python3", "python3")
    lay(
        world.home / world.execute(python, "-m", "site", "--user-site").stdout.strip(), {"a.py": ""}
    )
    own = f"echo 'import a; print(2)' > $({python} -m site --user-site)/b.py"
    assert in_run(world, f"{own}; {python} -c 'import b'") == "2\n"


BESIDE_TOOLS = (
    *(".cargo/credentials.toml", ".cargo/registry/src/own/lib.rs", ".docker/config.json"),
    *(".local/share/keyrings/login", ".local/share/tool/auth.json", ".local/state/history"),
    *(".local/bin/.env", ".local/bin/notes.txt", ".local/bin/secrets.sh", ".local/bin/old/id_rsa"),
    *("node/etc/npmrc", "node/.npmrc", "node/lib/credentials.json", "node/share/cli/token"),
    *("node/lib/cli/deploy.key", "node/lib/.git/config", "node/notes.md", "node/data/people.csv"),
    *("maven/conf/settings.xml", "go/src/ours/main.go", "go/pkg/mod/ours/main.go"),
    *("conda/.condarc", "conda/etc/conda/activate.d/env_vars.sh", "conda/ssl/private/host.pem"),
    *("loose/config.yml", "loose/data/people.py", "many/bin/customers.txt", "many/bin/.netrc"),
)


def test_nothing_private_beside_a_tool_is_readable(world):
    folders = [".cargo/bin", ".docker/bin", ".local/bin", "loose"]
    folders += (f"{name}/bin" for name in ("node", "maven", "go", "conda", "many"))
    tools = {f"{folder}/tool{n}": SH + f"echo {n}" for n, folder in enumerate(folders)}
    tools |= {f"many/bin/other{n}": SH for n in range(100)}
    marks = dict.fromkeys(("maven/bin/m2.conf", "conda/conda-meta/history"), "")
    lay(world.home, tools | marks | dict.fromkeys(BESIDE_TOOLS, SECRET))
    links = {".local/bin/aws": "-> ../../.aws/credentials", "node/libexec": "-> ../.aws"}
    unnamed = {"node/lib/server": f"-----BEGIN PRIVATE KEY-----\n{SECRET}", "node/lib/mine": SECRET}
    lay(world.home, links | unnamed | {".aws/credentials": SECRET, "loose/diary.txt": SECRET})
    (world.home / "node/lib").chmod(0o755)
    (world.home / "node/lib/mine").chmod(0o600)
    (world.home / "loose/diary.txt").chmod(0o755)
    on_path(world, *folders)
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(world.home / "node/lib/agent.sock"))
        assert in_run(world, f"test -S {agent.getsockname()} && echo reached") == ""
    ran = in_run(world, "; ".join(f"tool{n}" for n in range(len(folders))))
    assert ran.split() == [str(n) for n in range(len(folders))]
    assert readable_secrets(world) == []
    world.set_variables({"sandbox.readOnly": ["~/loose"]})
    assert len(readable_secrets(world)) == 3


@pytest.mark.parametrize(
    "folder",
    [".", "..", "bin", "Downloads", "src/till", "src/till/bin", "src/till/scripts", "src/plain"],
)
def test_of_the_home_or_another_project_on_path_only_the_programs_are_shown(world, folder):
    private = ["notes.txt", ".env", "app.py", "lib/billing.rb", "share/plan.md", "src/main.c"]
    for top in (".", "Downloads", "src/till", "src/plain"):
        lay(world.home / top, dict.fromkeys(private, SECRET) | {".envrc": SH + SECRET})
    lay(world.home, {"src/till/.git/config": SECRET, "src/till/scripts/load.py": SECRET})
    lay(world.home, {".ssh/id_ed25519": SECRET, "src/plain/pyproject.toml": SECRET})
    lay(world.home / folder, {"tool": SH + "echo works"})
    on_path(world, folder)
    assert in_run(world, "tool") == "works\n"
    assert readable_secrets(world) == []
    assert in_run(world, f"ls {world.places.data}/bus {world.places.config}").count("No such") == 2


def test_a_secret_that_is_saved_during_a_run_stays_hidden(world):
    lay(world.home, {"bin/tool": SH, "bin/.env": "old"})
    on_path(world, "bin")
    coder = world.launch("coder")
    (world.home / "bin/.env").unlink()
    lay(world.home, {"bin/.env": SECRET, "bin/token": SECRET})
    assert coder.must(f"tool; ls -A {world.home}/bin") == "tool"


def test_another_projects_virtual_environment_works_without_that_project(world):
    venv = world.home / "src/till/.venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    lay(next(venv.glob("lib/*/site-packages")), {"tool.py": "print('works')"})
    lay(venv, {"bin/tool": f"#!{venv}/bin/python\nimport tool", "pip.conf": SECRET})
    lay(venv.parent, {".git/config": SECRET, "app.py": SECRET})
    on_path(world, "src/till/.venv/bin")
    assert (in_run(world, "tool"), readable_secrets(world)) == ("works\n", [])


def test_what_a_run_plants_on_path_widens_no_later_sandbox(world):
    theirs = {"private/bin/deploy": SH + SECRET, "private/lib/code": SECRET}
    lay(world.home, theirs | {"bin/hop": f"-> {world.project}/bin/link"})
    private = world.home / "private"
    plant = f"mkdir bin; ln -s {private}/bin tools; ln -s {private}/bin/deploy bin/link"
    plant += f"; echo '#!{private}/bin/deploy' > bin/script; chmod +x bin/script"
    assert in_run(world, plant) == ""
    on_path(world, world.project / "bin", world.project / "tools", "bin")
    assert readable_secrets(world) == []


def test_a_landing_has_the_tools_of_the_shell_and_the_candidates_own_come_first(world):
    lay(world.project, {"bin/check": SH + "echo old"})
    world.commit_project()
    world.add_remote()
    lay(world.home, {"bin/outer": SH + "check", "bin/token": SECRET})
    on_path(world, "bin", world.project / "bin")  # The daemon has started without them.
    suites = ["outer | grep new", f"! grep -Rs {SECRET} {world.home}"]
    team = Team(world, LANDING | {"suites": suites})
    team.land(team.approved("cart", "sed -i s/old/new/ bin/check; outer | grep new"))
