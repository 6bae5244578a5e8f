import itertools
import signal
from fnmatch import fnmatchcase

import pytest

from mosaic_broker.reservations import globs
from mosaic_schema import errors
from tests.support.hooks import tool_event


@pytest.mark.parametrize(
    ("one", "other", "overlapping"),
    [
        ("src/**", "src/cart/total.py", True),
        ("src/*.py", "*/cart*", True),
        ("**/test_*.py", "tests/", True),
        ("./src//a.py", "src/a.py", True),
        (".", "docs/a.md", True),
        ("src/[ab].py", "src/a.*", True),
        ("**/*.py", "**/*.md", False),
        ("src/*", "src/cart/total.py", False),
        ("src/cart.py", "**/*.md", False),
        ("src/[!a].py", "src/a.py", False),
        ("src/", "src2/a.py", False),
    ],
)
def test_globs_overlap_when_a_path_could_match_both(one, other, overlapping):
    one, other = globs.normal(one), globs.normal(other)
    assert globs.overlap(one, other) == globs.overlap(other, one) == overlapping


def test_overlap_agrees_with_trying_every_name():
    def words(letters, longest):
        return [
            "".join(w) for n in range(1, longest + 1) for w in itertools.product(letters, repeat=n)
        ]

    names = words("ab", 6)
    matched = {glob: {n for n in names if fnmatchcase(n, glob)} for glob in words("ab*?", 3)}
    for one, other in itertools.product(matched, repeat=2):
        assert globs.overlap(one, other) == bool(matched[one] & matched[other]), (one, other)


def test_an_overlap_is_refused_with_the_holder_and_reserves_nothing(world, coder, cto):
    (world.project / "src").mkdir()
    coder.reserve(["src"])
    coder.reserve(["docs/*.md"], shared=True)
    for wanted, shared in ((["lib/**", "**/cart.py"], True), (["docs/a.md"], False)):
        with pytest.raises(errors.PathReserved) as refused:
            cto.reserve(wanted, shared)
        assert refused.value.details == {"role": "coder"}
    for glob in ("/etc/passwd", "../other", "*.{js,ts}"):
        with pytest.raises(errors.InvalidParameter):
            cto.reserve([glob])
    held = cto.reserve(["docs/a.md"], shared=True).reservations
    assert [(r.role, r.glob) for r in held] == [
        *(("cto", "docs/a.md"), ("coder", "docs/*.md"), ("coder", "src/**"))
    ]
    assert coder.mosaic("unreserve", "src").returncode == 0
    assert cto.mosaic("reserve", "src/cart.py").returncode == 0


def test_reservations_outlast_the_daemon_and_end_with_the_run(world, coder, cto):
    coder.reserve(["src/"])
    world.restart()
    assert "src/**" in world.busctl("tasks").stdout
    coder.launcher.send_signal(signal.SIGKILL)
    world.wait_for("session.ended")
    cto.reserve(["src/"])
    cto.release()
    cto.claim()
    assert cto.list_reservations().reservations == []


def test_an_edit_in_any_clone_stops_at_another_roles_path(world, cto):
    world.commit_project()
    world.set_variables({"command": ["mosaic", "hook", "claude"]})
    clone = world.places.data / "workspaces/acme/coder/shop"
    cto.reserve(["src/", "app/[[]id].tsx"])
    cto.reserve(["docs/"], shared=True)

    def edit(tool, **given):
        event = tool_event(clone / "lib", tool, **given)
        return world.busctl("launch", "coder", "--unconfined", input=event)

    assert edit("Write", file_path=f"{clone}/lib/a.py", content="x" * 2_000_000).returncode == 0
    (clone / "link").symlink_to("src")
    for blocked in (
        edit("Edit", file_path=f"{clone}/src/cart.py"),
        edit("Edit", file_path=f"{clone}/app/[id].tsx"),
        edit("Write", file_path="../link/new.py"),
        edit("NotebookEdit", notebook_path=f"{world.project}/docs/a.ipynb"),
        edit("apply_patch", command="*** Update File: a.py\n*** Move to: ../src/a.py\n"),
    ):
        assert (blocked.returncode, "cto has reserved" in blocked.stderr) == (2, True)

    pm = world.launch("pm")
    pm.reserve(["docs/a.md"], shared=True)
    for run in (pm, cto):
        run.check_tool(paths=["docs/a.md"])
