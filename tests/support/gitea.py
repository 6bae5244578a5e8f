"""A real Gitea on loopback, with the repository owner/shop."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.packages import need
from tests.support.ports import free_port

SETTINGS = """
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
LFS_START_SERVER = true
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
        port = free_port()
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


@contextmanager
def serving():
    """Its `api` acts as the owner. `tokens` are the owner's, and those of two who may write."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        forge = Gitea(Path(folder))
        forge.tokens = {"owner": forge.account("owner", "all")}
        forge.tokens |= {name: forge.account(name, "write:repository") for name in ("coder", "bus")}
        forge.api = httpx.Client(
            base_url=f"{forge.url}/api/v1",
            headers={"Authorization": f"token {forge.tokens['owner']}"},
            transport=httpx.HTTPTransport(retries=8),  # Until it listens.
            event_hooks={"response": [httpx.Response.raise_for_status]},
            timeout=60,
        )
        with forge.serve() as server, forge.api as api:
            try:
                shop = {"name": "shop", "private": True, "auto_init": True}
                api.post("/user/repos", json=shop | {"default_branch": "main"})
                for name in ("coder", "bus"):
                    api.put(f"/repos/owner/shop/collaborators/{name}", json={"permission": "write"})
                yield forge
            finally:
                server.terminate()
