"""This installation's own programs, and the command lines that start its modules."""

import site
import sys
import sysconfig
from pathlib import Path

import msgspec


def module(name: str) -> tuple[str, ...]:
    """With -P, so that nothing in the working folder can pass for one of them."""
    return sys.executable, "-P", "-m", name


def mosaic() -> Path:
    in_user_site = Path(msgspec.__file__).is_relative_to(site.getusersitepackages())
    scheme = "posix_user" if in_user_site else "posix_prefix"
    return Path(sysconfig.get_path("scripts", scheme), "mosaic")


DAEMON, BUSCTL = module("mosaic_broker.daemon.entry"), module("mosaic_broker.busctl.entry")
