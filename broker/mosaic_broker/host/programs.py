"""The command lines that start this installation's own modules."""

import sys


def module(name: str) -> tuple[str, ...]:
    """With -P, so that nothing in the working folder can pass for one of them."""
    return sys.executable, "-P", "-m", name


DAEMON, BUSCTL = module("mosaic_broker.daemon.entry"), module("mosaic_broker.busctl.entry")
