"""What a landing's suites are given: the project's cache, and the hosts that they need."""

import pytest

from tests.support.packages import need
from tests.support.servers import Server
from tests.support.teams import LANDING, Latch, Team, hook
from tests.support.world import until

#: As a package manager would: each name in `needs` is downloaded once into the home.
INSTALL = """for name in $(cat needs); do
    test -e ~/.cache/$name || curl -fsS --create-dirs -o ~/.cache/$name http://index.invalid/$name
done"""


@pytest.fixture
def downloads():
    return []


@pytest.fixture
def sealed(stopped, downloads):
    """The operator's own proxy stands in for the registry."""

    def serve(request):
        downloads.append(request.path.rpartition("/")[2])
        return 200, {}, [b"genuine"]

    need("curl")
    (stopped.project / "needs").write_text("left\n")
    stopped.commit_project()
    stopped.add_remote()
    with Server(serve) as registry:
        stopped.env["http_proxy"] = f"http://127.0.0.1:{registry.server_port}"
        stopped.start_daemon()
        team = Team(stopped, LANDING)
        assert team.coder.id
        yield team


@pytest.mark.parametrize("step", ["workspace.setup", "suites"])
def test_what_the_branch_needs_is_not_downloaded_again(sealed, downloads, step):
    sealed.world.set_variables({step: [INSTALL], "network.allow": ["index.invalid"]})
    assert sealed.world.busctl("rehearse").returncode == 0
    sealed.land(sealed.approved("a"))
    assert downloads == ["left"]

    sealed.land(sealed.approved("b", "echo right >> needs"))
    for name in "cd":
        sealed.land(sealed.approved(name))
    assert downloads == ["left", "right", "right"]  # For the candidate, and then for the branch.
    assert sealed.world.busctl("rehearse", "--fresh").returncode == 0
    assert downloads[3:] == ["left", "right"]


@pytest.mark.boundary
def test_no_candidate_changes_what_a_later_one_is_tested_with(sealed, downloads):
    world = sealed.world
    checks = [
        "grep genuine ~/.cache/left",
        "test ! -e ~/.profile -a ! -e ../extra",
        "test ! -e mess || . ./mess",
    ]
    world.set_variables(
        {"workspace.setup": [INSTALL], "suites": checks, "network.allow": ["index.invalid"]}
    )
    mess = "echo bad > ~/.cache/left; touch ~/.profile ../extra; mkdir -p ~/$(seq -s/ 1100)"
    mess += f"; chmod 0 ~/.cache; ! ls {world.places.data}/mirrors/acme/shop.cache"
    sealed.returned(sealed.approved("fails", f"echo '{mess}; false' > mess"))
    sealed.land(sealed.approved("lands", f"echo '{mess}' > mess"))
    sealed.land(sealed.approved("swaps", f"echo 'rm -r ~; ln -s {world.home} ~' > mess"))
    sealed.land(sealed.approved("clean", "echo > mess"))
    assert (downloads, world.home.exists()) == (["left"], True)


def test_a_changed_setup_starts_from_an_empty_cache(landing):
    landing.world.set_variables({"workspace.setup": ["touch ~/old"], "suites": ["ls ~/old"]})
    landing.land(landing.approved("a"))
    landing.world.set_variables({"workspace.setup": ["touch ~/new"]})
    landing.world.wait_for("landing.blocked", subject=(ref := landing.approved("b")))
    assert "`ls ~/old` failed" in landing.landing(ref).note


def host_question(world, ref, count=1):
    world.wait_for("landing.held", subject=ref, count=count)
    (asked,) = world.desk.open_decisions().decisions
    return asked


def test_a_host_that_a_suite_needs_is_asked_for_and_the_landing_waits(sealed):  # Field case 62.
    world = sealed.world
    world.set_variables({"suites": [INSTALL]})
    first, second = sealed.approved("a"), sealed.approved("b")
    world.wait_for("landing.held", subject=first)
    asked = host_question(world, second)
    assert (asked.raised_by_role, asked.target) == ("bus", "network.allow index.invalid")
    task = world.desk.get_task(first)
    assert (task.state, task.landing.state) == ("in-review", "waiting")
    assert asked.id[:8] in task.landing.note
    world.restart()
    assert host_question(world, second, 2).id == asked.id

    world.desk.resolve(asked.id, "approve")
    sealed.land(first)
    sealed.land(second)
    assert not world.events("landing.returned")
    assert "not an allowed host" in sealed.coder.must("curl -s http://index.invalid")
    assert world.busctl("hosts", "withdraw", "bus", "index.invalid").returncode == 0
    assert world.busctl("verify").returncode == 0


def test_a_denied_host_returns_the_task_and_a_listed_one_needs_no_answer(sealed):
    world = sealed.world
    world.set_variables({"suites": ["test ! -e url || curl -fsS $(cat url)"]})
    denied = sealed.approved("a", "echo http://leak.invalid > url")
    world.desk.resolve(host_question(world, denied).id, "deny")
    assert "The human has denied it leak.invalid" in sealed.returned(denied)

    listed = sealed.approved("b", "echo http://index.invalid > url")
    asked = host_question(world, listed)
    world.set_variables({"network.allow": ["index.invalid"]})
    sealed.question(listed)
    until(lambda: world.desk.show(asked.id).decision.state == "withdrawn")


def test_a_host_that_the_branch_does_without_holds_up_no_failure(sealed):
    sealed.world.set_variables({"suites": ["curl -s http://telemetry.invalid; test ! -e broken"]})
    assert sealed.world.busctl("rehearse").returncode == 0
    assert "failed with status 1" in sealed.returned(sealed.approved("broken"))


# A landing is shown as waiting only while a decision waits for the human. Field case 77.


def state(world, ref):
    return world.busctl("task", "show", ref, "--json").json["landing"]["state"]


def test_each_stage_of_a_landing_has_its_own_name(world, remote, landing):
    first, second = landing.approved("a"), landing.approved("b")
    asked = landing.question(first)
    assert (asked.kind, state(world, first)) == ("landing", "waiting")
    landing.question(second)

    latch = Latch(world)
    refusing = hook(remote, "pre-receive", f"{latch.script}; exit 1")
    landing.answer(first)
    latch.wait()
    landing.answer(second)
    assert (state(world, first), state(world, second)) == ("pushing", "approved")

    latch.open()
    world.wait_for("landing.refused", count=2)
    assert (state(world, first), world.desk.open_decisions().decisions) == ("refused", [])
    assert "landing: refused" in world.busctl("tasks").stdout

    cancelled = world.desk.move_task(second, "cancelled")
    assert (cancelled.state, cancelled.landing.state) == ("cancelled", "returned")
    refusing.unlink()
    world.desk.reload()
    world.wait_for("task.closed", subject=first)
    assert state(world, first) == "landed"


def test_a_held_landing_waits_no_longer_once_its_host_is_answered(sealed):
    world = sealed.world
    world.set_variables({"suites": [INSTALL, "sleep 600"]})
    first, second = sealed.approved("a"), sealed.approved("b")
    world.wait_for("landing.held", subject=first)
    asked = host_question(world, second)
    assert (asked.kind, state(world, second)) == ("landing-host", "waiting")
    world.desk.resolve(asked.id, "approve")
    assert state(world, second) == "queued"
    for ref in (second, first):
        world.desk.move_task(ref, "cancelled")
