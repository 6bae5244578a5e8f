"""One night, for a seed. It mounts a small disk, so it needs a mount namespace.

After the seed may come `forge`, or the name of a defect and whether it is `planted` or `absent`.
"""

import subprocess
import sys
import time
from contextlib import ExitStack

from mosaic_broker.host.places import private_folder
from mosaic_broker.host.processes import module_command
from tests.faults.night import judge, misfortunes, person
from tests.faults.night.defects import DEFECTS
from tests.faults.night.evening import ROLES, Night
from tests.support.world import World, until

MISFORTUNES, _MORNING_SECONDS = 10, 240


def pause(night, seconds):
    """The pauses are the schedule, and synchronise nothing."""
    time.sleep(seconds)
    night.run_checks()


def suffer(night):
    """Up to three at a time."""
    dice, left = night.dice, MISFORTUNES
    while left > 0:
        pause(night, dice.uniform(0, 3))
        with ExitStack() as going_on:
            for misfortune in dice.sample(misfortunes.ALL + person.ALL, dice.randint(1, 3)):
                print(f"{time.time() + night.clock[0]:.2f} {misfortune.__name__}")
                going_on.enter_context(misfortune(night))
                pause(night, dice.uniform(0, 1.2))
                left -= 1


def await_morning(night):
    """The judge's complaints, once the team has had the time to leave none.

    A role that has reached its cap may still act on its last answer, and so wake the others.
    """
    deadline = time.monotonic() + _MORNING_SECONDS
    while True:
        person.mend(night)
        if not (judge.complaints(night, judge.CHECKS[:1]) or judge.complaints(night)):
            night.world.busctl("down").check_returncode()
            if not judge.complaints(night):
                return {}
            night.world.busctl("up", *ROLES).check_returncode()
        elif time.monotonic() > deadline:
            return judge.complaints(night)
        pause(night, 1.5)


def live_through(night):
    night.begin()
    suffer(night)
    assert not (found := await_morning(night)), found
    assert night.world.busctl("verify").returncode == 0
    assert "Traceback" not in night.world.log.read_text()
    print(f"Landed {len(judge.Judge(night).landings)} of {len(night.plan)}.")


def catch(night, name, is_planted):
    """A quiet night, with only what the defect needs. Without the defect it has to pass."""
    defect, plain = (
        DEFECTS[name],
        {"coder": "coder", "after": [], "flaws": [], "reviewer": [], "pm": []},
    )
    night.plan = {f"REQ-{number}": plain | wish for number, wish in enumerate(defect.wishes)}
    night.uses, night.cap = 9, 10**6
    night.program = [*module_command("tests.faults.night.defects"), name if is_planted else ""]
    night.world.env["PYTHONPATH"] += f":{sys.path[0]}"
    night.begin()
    defect.act(night)
    if not is_planted:
        assert not (found := await_morning(night)), found
        return
    seen = []

    def is_caught():
        """In ten looks in a row, since a sound bus can also be a moment behind."""
        seen.append(defect.words in str(judge.complaints(night).get(defect.check)))
        return seen[-10:] == [True] * 10

    until(is_caught, _MORNING_SECONDS, 1.5)


seed, *more = sys.argv[1:]
with World() as world, ExitStack() as stack:
    data = private_folder(world.places.data)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m,mode=700", "disk", data], check=True)
    stack.callback(subprocess.run, ["umount", "--lazy", data], check=True)
    night = Night(world, int(seed), on_forge=more == ["forge"])
    stack.enter_context(night.model)
    if night.forge:
        stack.callback(night.forge.close)
    stack.callback(world.stop_daemon)
    stack.callback(world.busctl, "down")
    try:
        if more and not night.forge:
            catch(night, more[0], is_planted=more[1] == "planted")
        else:
            live_through(night)
    except BaseException:
        logs = [("logs", role) for role in ROLES]
        for verb in (("log", "--all"), *logs, ("status",), ("tasks",), ("brief",)):
            print(world.busctl(*verb).stdout)
        print(
            night.plan, night.served, (night.shared / "journal").read_text(), world.log.read_text()
        )
        raise
