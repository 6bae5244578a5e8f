"""One night, for the seed given. It mounts a small disk, so it needs a mount namespace."""

import subprocess
import sys
import time
from contextlib import ExitStack

from mosaic_broker.host.places import private_folder
from tests.faults.night import misfortunes, morning
from tests.faults.night.evening import ROLES, Night
from tests.support.world import World, until

MISFORTUNES = 8


def suffer(night):
    """Up to three at a time. The pauses are the schedule, and synchronise nothing."""
    dice, left = night.dice, MISFORTUNES
    while left > 0:
        time.sleep(dice.uniform(0, 1))
        with ExitStack() as going_on:
            for misfortune in dice.sample(misfortunes.ALL, dice.randint(1, 3)):
                print(f"{time.time() + night.clock[0]:.2f} {misfortune.__name__}")
                going_on.enter_context(misfortune(night))
                time.sleep(dice.uniform(0, 0.8))
                left -= 1


def is_settled(night):
    desk = night.world.desk
    return len(desk.list_tasks().tasks) == len(night.plan) and not morning.unexplained(night.world)


def await_morning(night):
    """A role that has reached its cap may still act on its last answer, and so wake the others."""
    while True:
        until(lambda: is_settled(night), 90, 0.3)
        night.world.busctl("down").check_returncode()
        if is_settled(night):
            return
        night.world.busctl("up", *ROLES).check_returncode()


with World() as world, ExitStack() as stack:
    data = private_folder(world.places.data)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m,mode=700", "disk", data], check=True)
    stack.callback(subprocess.run, ["umount", "--lazy", data], check=True)
    night = Night(world, int(sys.argv[1]))
    stack.enter_context(night.model)
    stack.callback(world.stop_daemon)
    stack.callback(world.busctl, "down")
    try:
        night.begin()
        suffer(night)
        await_morning(night)
        print(f"Landed {morning.check(night)} of {len(night.plan)}.")
    except BaseException:
        logs = [("logs", role) for role in ROLES]
        for verb in (("log", "--all"), *logs, ("status",), ("tasks",), ("inbox",)):
            print(world.busctl(*verb).stdout)
        print(night.plan, night.served, world.log.read_text())
        raise
