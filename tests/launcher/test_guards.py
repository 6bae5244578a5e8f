"""The limits of a confined run. `make test-systemd` tries those that need a scope."""

import sys

import pytest

pytestmark = pytest.mark.boundary

PROBE = """
import ctypes, errno, fcntl, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall(425, 0, 0)  # io_uring_setup
print(errno.errorcode[ctypes.get_errno()])
typing = lambda: fcntl.ioctl(0, termios.TIOCSTI, b"x")
for attempt in typing, lambda: socket.socket(socket.AF_VSOCK, 99):
    try:
        attempt()
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


def test_the_seccomp_list_follows_enforcement_unless_it_is_set(world, sealed):
    run = sealed()
    assert run.execute(sys.executable, "-c", PROBE).stdout.split() == ["EPERM"] * 3
    assert "coder in acme" in run.must("git --version; mosaic whoami")
    assert "In force for coder: seccomp" in world.busctl("status").stdout
    plain = sealed({"sandbox.seccomp": False}, "cto")
    assert plain.execute(sys.executable, "-c", PROBE).stdout.split()[1:].count("EPERM") == 0


def test_temporary_folders_are_bounded_and_status_names_only_what_holds(world, sealed):
    run = sealed({"limits.tmpMegabytes": 1, "limits.memoryMegabytes": 500})
    for folder in ("/tmp", "/var/tmp", "/dev/shm"):
        run.must(f"head -c 500000 /dev/zero > {folder}/fits")
        assert "No space" in run.sh(f"head -c 2000000 /dev/zero > {folder}/big").stderr
    assert run.sh("touch /dev/big").returncode
    shown = world.busctl("status").stdout
    assert ("1 MB in /tmp" in shown, "of memory" in shown) == (True, False)
