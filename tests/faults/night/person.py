"""What a person does to the project during the night. Each is a context, like a misfortune.

They work in the remote itself, with git's plumbing, so nothing of the bus's stands in their way.
"""

from contextlib import contextmanager, suppress

from mosaic_schema.errors import Refusal


def _commit(night, message, change):
    """`change` edits the list of the tree's entries. False if the remote is away, or has moved."""
    with suppress(AssertionError):
        head = night.git("rev-parse", "main")
        entries = change(night.git("ls-tree", head).splitlines())
        tree = night.world.git("-C", night.remote, "mktree", input="\n".join(entries) + "\n")
        night.by_hand.add(commit := night.git("commit-tree", tree, "-p", head, "-m", message))
        night.git("update-ref", "refs/heads/main", commit, head)
        return True
    return False


def _adding(night, name):
    def change(entries):
        blob = night.world.git(
            "-C", night.remote, "hash-object", "-w", "--stdin", input=f"{name}\n"
        )
        return [*_without(name)(entries), f"100644 blob {blob}\t{name}"]

    return change


def _without(name):
    return lambda entries: [each for each in entries if not each.endswith(f"\t{name}")]


def _force_back(night, commit):
    """Main loses that commit, and all that came after it."""
    with suppress(AssertionError):
        head = night.git("rev-parse", "main")
        lost = night.git("rev-list", f"{commit}~1..{head}").split()
        night.git("update-ref", "refs/heads/main", f"{commit}~1", head)
        night.forced_off.update(lost)


def _last_landed(night):
    with suppress(AssertionError):
        commit, _, name = night.git("log", "-1", "--format=%H %s", "main").partition(" ")
        if commit not in night.by_hand | {night.start}:
            return commit, name.split()[0]
    return None, None


@contextmanager
def main_turns_red(night):
    _commit(night, "Break it", _adding(night, "red"))
    yield
    mend(night)


def mend(night):
    """In the morning too, since the remote may have been away."""
    with suppress(AssertionError):
        if night.git("ls-tree", "main", "red"):
            _commit(night, "Mend it", _without("red"))


@contextmanager
def a_test_flakes(night):
    (night.shared / "flake").touch()
    yield


@contextmanager
def a_task_is_reverted(night):
    commit, name = _last_landed(night)
    if commit and _commit(night, f"Revert\n\nThis reverts commit {commit}.", _without(name)):
        night.removed.add(commit)
    yield


@contextmanager
def a_task_is_forced_off(night):
    if commit := _last_landed(night)[0]:
        _force_back(night, commit)
    yield


@contextmanager
def the_grant_is_withdrawn(night):
    if night.dice.random() < 0.3 and night.withdrawn_at is None:
        with suppress(Refusal):
            night.world.desk.withdraw_standing(night.standing)
            night.withdrawn_at = len(night.world.events("landing.pushing"))
    yield


ALL = (
    main_turns_red,
    a_test_flakes,
    a_task_is_reverted,
    a_task_is_forced_off,
    the_grant_is_withdrawn,
)
