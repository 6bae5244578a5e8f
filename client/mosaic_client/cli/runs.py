"""The verbs about the caller's own role."""

from argparse import Namespace

from mosaic_client.blocking import Client
from mosaic_client.cli.verbs import Output, argument, verb


@verb("whoami", "--json")
def whoami(bus: Client, _: Namespace) -> Output:
    """Show your role, your run, and what you may do."""
    me = bus.who_am_i()
    lines = [
        f"{me.role} in {me.business}, project {me.project}{'' if me.holder else ' (not held)'}",
        f"Run:          {me.run} ({'confined' if me.confined else 'advisory'})",
        f"Team:         {', '.join(me.team)}, human",
        f"Within role:  {', '.join(me.within_role) or 'nothing'}",
        f"With arbiter: {', '.join(me.cross_role) or 'nothing'}",
    ]
    return me, "\n".join(lines)


@verb("release", "--reason 'Handing over'", argument("--reason", metavar="TEXT"))
def release(bus: Client, options: Namespace) -> Output:
    """Give up your role, so that another run can take it."""
    return bus.release(options.reason), "Released."


@verb("claim", "")
def claim(bus: Client, _: Namespace) -> Output:
    """Take your role back after releasing it."""
    return bus.claim(), "Claimed."
