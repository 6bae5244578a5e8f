"""The hard line: what a role's own token cannot do, it cannot do, with or without a hook."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.support.packages import need

pytestmark = pytest.mark.gitea

SETTINGS = """
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
"""


class Gitea:
    def __init__(self, root):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        (root / "app.ini").write_text(SETTINGS.format(port=port))
        # Gitea refuses to run as root, and another user may be unable to reach the original.
        self._command = [shutil.copy(need("gitea"), root), "-w", root, "-c", root / "app.ini"]
        self._options = {"cwd": root, "env": {"HOME": str(root), "PATH": os.defpath}, "text": True}
        if os.geteuid() == 0:
            shutil.chown(root, "nobody")
            shutil.chown(root / "app.ini", "nobody")
            self._options["user"] = "nobody"
            self._options["env"]["USER"] = "nobody"
        self._run("migrate")

    def serve(self):
        return subprocess.Popen([*self._command, "web"], stdout=subprocess.DEVNULL, **self._options)

    def account(self, name, scopes):
        """A new user's token."""
        user = ("admin", "user")
        self._run(
            *(*user, "create", "--username", name, "--email", f"{name}@example.invalid"),
            *("--random-password", "--must-change-password=false"),
        )
        return self._run(*user, "generate-access-token", "-u", name, "--scopes", scopes, "--raw")

    def _run(self, *arguments):
        return subprocess.check_output([*self._command, *arguments], **self._options).strip()


@pytest.fixture
def gitea():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        forge = Gitea(Path(folder))
        with forge.serve() as server:
            yield forge
            server.terminate()


def test_the_coder_pushes_the_working_branch_and_cannot_push_the_protected_one(world, gitea):
    owner, coder = gitea.account("owner", "all"), gitea.account("coder", "write:repository")
    with httpx.Client(
        base_url=f"{gitea.url}/api/v1",
        headers={"Authorization": f"token {owner}"},
        transport=httpx.HTTPTransport(retries=8),  # Until it listens.
        timeout=60,
    ) as api:
        repository = {"name": "shop", "private": True, "auto_init": True, "default_branch": "main"}
        for method, path, body in (
            ("POST", "/user/repos", repository),
            ("PUT", "/repos/owner/shop/collaborators/coder", {"permission": "write"}),
            ("POST", "/repos/owner/shop/branch_protections", {"rule_name": "main"}),
        ):
            api.request(method, path, json=body).raise_for_status()
        # The operator's checkout has the owner's token in its remote, as many do.
        world.git("clone", gitea.url.replace("//", f"//owner:{owner}@") + "/owner/shop.git", ".")
        main = world.git("rev-parse", "main")
        token = world.home / "coder.token"
        token.write_text(coder + "\n")
        token.chmod(0o600)
        with world.editing() as business:
            business["roles"]["coder"]["vars"]["command"] = ["sh", "-e"]
            business["roles"]["coder"]["credentials"] = {"gitea": {"file": str(token)}}

        work = "git pull -q; git switch -qc cart; git commit -q --allow-empty -m Cart"
        pushed = world.busctl("launch", "coder", input=f"{work}; git push -q origin cart")
        assert pushed.returncode == 0, pushed.stderr
        refused = world.busctl(
            "launch", "coder", input="cat .git/config; git push origin cart:main"
        )
        assert refused.returncode == 1
        assert "protected branch" in refused.stderr
        assert owner not in refused.stdout

        heads = {b["name"]: b["commit"] for b in api.get("/repos/owner/shop/branches").json()}
    assert heads["main"]["id"] == main
    assert heads["cart"]["author"]["name"] == "coder"
    assert world.events("action") == []
