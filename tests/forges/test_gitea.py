"""Git with the real Gitea: a role's own token, the push gate, and a landing that is pushed."""

import shutil

import pytest

from tests.support.packages import need
from tests.support.teams import LANDING, Team, decision_in
from tests.support.world import until

pytestmark = [pytest.mark.gitea, pytest.mark.parametrize("forge", ["gitea"], indirect=True)]


@pytest.fixture
def gitea(forge, world):
    world.give_credential("gitea", forge.tokens["coder"], "coder")
    return forge


@pytest.mark.parametrize("protected", [False, True])
def test_the_gate_pushes_with_the_roles_token_which_the_run_never_has(world, gitea, protected):
    if protected:
        gitea.protect()
    team = Team(world)
    main, cart = team.tip("main"), team.push("cart")
    seen = team.coder.sh("env; cat .git/config /run/mosaic/credentials/*").stdout
    assert not any(token in seen for token in gitea.tokens.values())

    world.desk.resolve(decision_in(team.coder.sh("git push origin cart:main")), "approve")
    pushed = team.coder.sh("git push origin cart:main")
    assert ("protected branch" in pushed.stderr) == protected
    assert (team.tip("main"), team.tip("cart")) == (main if protected else cart, cart)


@pytest.mark.parametrize("protected", [False, True])
def test_a_landing_is_pushed_with_the_businesss_credential(world, gitea, protected):
    if protected:
        gitea.protect(push_whitelist_usernames=["bus"])
    world.give_credential("git", gitea.tokens["bus"])
    team = Team(world, LANDING | ({"landing.via": "push"} if protected else {}))
    ref = team.land(team.approved("cart"))
    assert not gitea.pulls()
    assert team.tip("main") == world.desk.get_task(ref).landing.commit


def test_with_no_token_two_refused_landings_close_when_a_person_squashes_them_in(world, gitea):
    gitea.protect(enable_push=False)
    team = Team(world, LANDING)
    refs = {branch: team.approved(branch) for branch in ("cart", "till")}
    for ref in refs.values():
        team.answer(ref)
        world.wait_for("landing.refused", subject=ref)
    until(lambda: 'of the branch "cart" into main' in (team.landing(refs["cart"]).note or ""))

    for number in [gitea.open_pull(branch) for branch in refs]:
        gitea.merge(number, "squash")
    for ref in refs.values():
        world.wait_for("task.closed", subject=ref)
    assert team.files("main") == ["README.md", "cart", "till"]
    assert team.landing(refs["till"]).commit == team.tip("main")


def test_large_files_travel_with_the_roles_token_and_land(world, gitea):
    need("git-lfs")
    world.give_credential("git", gitea.tokens["bus"])
    team = Team(world, LANDING | {"suites": ["test ! -e a.bin || grep -x one a.bin"]})
    team.land(team.approved("art", "git lfs track '*.bin'; printf one > a.bin"))
    assert gitea.call("GET", "/media/a.bin") == "one"

    world.git("lfs", "install", "--local")
    for name in ("b.bin", "c.bin"):
        team.person_pushes(name)
    shutil.rmtree(world.project / ".git" / "lfs")
    assert team.coder.must("git switch -q main; git pull -q; cat b.bin") == "by hand"
    assert team.launch("reviewer").must("cat a.bin c.bin") == "oneby hand"

    gitea.call("PUT", "/collaborators/coder", permission="read")
    team.coder.must("printf two > d.bin; git add d.bin; git commit -qm Two")
    refused = team.coder.sh("git push origin HEAD:refs/heads/late").stderr
    assert "did not take the content of d.bin" in refused
    lost = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5\n"
    said = team.coder.sh(f"printf '{lost}' | git lfs smudge").stderr
    assert "store lacks this content" in said
