"""The daemon dies during a push. It has arrived only if the remote's ref contains it."""

import signal

import pytest

from tests.support.teams import Latch, decision_in, hook
from tests.support.world import until

#: What the coder pushes, whether the remote takes it, and where a person then puts the ref.
#: `main` is the parent of `cart`, which is the parent of `next`. `side` is another child of `main`.
CASES = {
    "a branch, and a person moves it": ("cart:refs/heads/main", False, "side"),
    "a branch, and a person builds on it": ("cart:refs/heads/main", True, "next"),
    "a deletion": (":refs/heads/cart", False, "next"),
    "a tag": ("cart:refs/tags/v1", False, "next"),
    "a branch moved back": ("+main:refs/heads/next", False, "cart"),
    "a ref that is not mirrored": ("cart:refs/other/cart", True, "cart"),
}


def stall(world, remote, *, taken):
    """Stops the next push at the remote, after its ref has moved or before it is refused."""
    latch = Latch(world)
    name = "post-receive" if taken else "pre-receive"
    hook(remote, name, f'rm "$0"; {latch.script}; exit 1')
    return latch


@pytest.mark.parametrize(("spec", "taken", "then"), CASES.values(), ids=CASES)
def test_a_push_has_arrived_only_if_the_ref_contains_it(world, remote, team, spec, taken, then):
    team.coder.must(
        "for step in 'cart main' 'next cart' 'side main'; do\n"
        'git switch -qc $step; git commit -q --allow-empty -m "$step"; done\n'
        "git push -q origin cart next side"
    )
    world.set_variables({"git.workingBranch": "none"})
    decision = decision_in(team.coder.sh(f"git push origin {spec}"))
    world.desk.resolve(decision, "approve")
    latch = stall(world, remote, taken=taken)
    team.coder.start("git", "push", "origin", spec)
    latch.wait()
    world.stop_daemon(signal.SIGKILL)
    latch.open()
    world.git("-C", remote, "update-ref", spec.partition(":")[2], f"refs/heads/{then}")
    world.start_daemon()
    until(lambda: len(world.events("git.pushed") + world.events("git.refused")) == 4)
    assert len(world.events("git.pushed")) == (4 if taken else 3)
    assert (world.desk.show(decision).decision.state == "spent") == taken


def test_a_landing_has_not_arrived_because_a_person_moved_the_branch(world, remote, landing):
    ref = landing.approved("cart")
    landing.question(ref)
    latch = stall(world, remote, taken=False)
    landing.answer(ref)
    latch.wait()
    world.stop_daemon(signal.SIGKILL)
    latch.open()
    landing.person_pushes("notes")
    world.start_daemon()
    world.wait_for("task.closed", subject=ref)
    assert landing.files("main") == ["README.md", "cart", "notes"]
