"""Boots a virtual machine with no network, in which `guest.py` tries a real user manager."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.ordinary import CHECKOUT

SYSTEM = CHECKOUT / ".tools" / "machine"
UNIT = """\
[Unit]
After=multi-user.target systemd-logind.service
[Service]
ExecStart=/usr/bin/python3 -u /opt/guest.py
ExecStopPost=/bin/sh -c 'test -e /run/again && systemctl reboot || systemctl poweroff'
StandardOutput=file:/dev/ttyS1
StandardError=inherit
"""
_SECONDS = 3600


def build(root):
    subprocess.run(["cp", "-al", SYSTEM, root], check=True)
    subprocess.run(["chroot", root, "useradd", "--create-home", "--uid=1000", "op"], check=True)
    subprocess.run(
        ["chroot", root, "python3", "-m", "venv", "--without-pip", "/opt/bus"], check=True
    )
    python, packages = root / "opt/bus/bin", root / "opt/bus/lib/python3.11/site-packages"
    install = ["--python-version=3.11", "--only-binary=:all:", f"--target={packages}"]
    install += ["--quiet", f"--constraint={CHECKOUT}/constraints.txt", CHECKOUT]
    subprocess.run([sys.executable, "-m", "pip", "install", *install], check=True)
    for name in ("mosaic", "busctl", "mosaic-busctl", "mosaic-busd"):
        script = (packages / "bin" / name).read_text().partition("\n")[2]
        (python / name).write_text(f"#!/opt/bus/bin/python\n{script}")
        (python / name).chmod(0o755)
    (record,) = packages.glob("mosaic_bus-*/RECORD")  # The scripts have moved.
    record.write_text(record.read_text().replace("../../bin/", "../../../bin/"))
    shutil.copy(Path(__file__).with_name("guest.py"), root / "opt")
    (wants := root / "etc/systemd/system/graphical.target.wants").mkdir(exist_ok=True)
    (wants.parent / "trial.service").write_text(UNIT)
    (wants / "trial.service").symlink_to("../trial.service")
    # As on a desktop, a logout ends whatever is left in the session's scope.
    (settings := root / "etc/systemd/logind.conf.d").mkdir()
    (settings / "trial.conf").write_text("[Login]\nKillUserProcesses=yes\nUserStopDelaySec=0\n")


def main():
    with tempfile.TemporaryDirectory(dir=SYSTEM.parent) as folder:
        root, disk = Path(folder, "root"), Path(folder, "disk")
        build(root)
        subprocess.run(
            ["mkfs.ext4", "-q", "-d", root, disk, "3G"], check=True, stdout=subprocess.DEVNULL
        )
        qemu = ["timeout", str(_SECONDS), "qemu-system-x86_64", "-accel", "tcg", "-nic", "none"]
        qemu += [
            "-m",
            "1500",
            "-smp",
            "2",
            "-display",
            "none",
            "-serial",
            "null",
            "-serial",
            "stdio",
        ]
        qemu += ["-drive", f"file={disk},format=raw,if=virtio", "-append", "root=/dev/vda rw quiet"]
        qemu += [
            "-kernel",
            *root.glob("boot/vmlinuz-*"),
            "-initrd",
            *root.glob("boot/initrd.img-*"),
        ]
        last = ""
        with subprocess.Popen(
            qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace"
        ) as machine:
            for line in machine.stdout:
                print(last := line.rstrip(), flush=True)
    return last != "All passed."


if __name__ == "__main__":
    sys.exit(main())
