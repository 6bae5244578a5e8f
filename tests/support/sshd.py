"""A real sshd on loopback, which lets this user in with a key of the test's own."""

import os
import pwd
import subprocess

from tests.support.packages import missing, need
from tests.support.ports import free_port

SSHD = "/usr/sbin/sshd"


def serve(world, remote):
    """Makes `remote`, a bare repository, the project's origin by way of SSH."""
    os.path.exists(SSHD) or missing("needs sshd, from the package openssh-server")
    (keys := world.home / "ssh").mkdir()
    for name in ("host", "user"):
        keygen = need("ssh-keygen", "openssh-client")
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", keys / name], check=True)
    port = free_port()
    (keys / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {keys}/host\nAuthorizedKeysFile {keys}/user.pub\n"
        "StrictModes no\nPidFile none\nPasswordAuthentication no\nPermitUserRC no\nLogLevel INFO\n"
    )
    (keys / "known").write_text(f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    (keys / "config").write_text(
        f"IdentityFile {keys}/user\nIdentitiesOnly yes\nUserKnownHostsFile {keys}/known\n"
    )
    user = pwd.getpwuid(os.geteuid())
    # A login there sees neither the real home nor the machine's /run.
    apart = (
        "--dev-bind",
        "/",
        "/",
        "--tmpfs",
        user.pw_dir,
        "--tmpfs",
        "/run",
        "--dir",
        "/run/sshd",
    )
    server = world.spawn(
        *(need("bwrap", "bubblewrap"), *apart, "--die-with-parent"),
        *(SSHD, "-D", "-e", "-f", keys / "sshd"),
    )
    assert b"listening" in (said := server.stderr.readline()), said
    world.git("config", "core.sshCommand", f"ssh -F {keys}/config")
    world.git("remote", "set-url", "origin", f"ssh://{user.pw_name}@127.0.0.1:{port}{remote}")
