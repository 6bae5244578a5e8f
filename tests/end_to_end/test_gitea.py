"""A real forge: a role's own token, the push gate and landing, with and without protection."""

import shutil
from contextlib import suppress

import httpx
import pytest

from tests.support import gitea as real
from tests.support.packages import need
from tests.support.teams import LANDING, Team, decision_in
from tests.support.world import until

pytestmark = pytest.mark.gitea


@pytest.fixture
def gitea(world):
    with real.serving() as forge:
        # The operator's checkout has the owner's token in its remote, as many do.
        address = forge.url.replace("//", f"//owner:{forge.tokens['owner']}@")
        world.git("clone", f"{address}/owner/shop.git", ".")
        world.give_credential("gitea", forge.tokens["coder"], "coder")
        yield forge
        stored = world.log.read_text() + repr(world.events())
        assert not any(token in stored for token in forge.tokens.values())


def protect(gitea, *pushers):
    rule = {"rule_name": "main", "enable_push": bool(pushers), "enable_push_whitelist": True}
    rule["push_whitelist_usernames"] = pushers
    gitea.api.post("/repos/owner/shop/branch_protections", json=rule)


@pytest.mark.parametrize("protected", [False, True])
def test_the_gate_pushes_with_the_roles_token_which_the_run_never_has(world, gitea, protected):
    if protected:
        protect(gitea, "owner")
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
        protect(gitea, "bus")
    world.give_credential("git", gitea.tokens["bus"])
    team = Team(world, LANDING)
    ref = team.land(team.approved("cart"))
    assert team.tip("main") == world.desk.get_task(ref).landing.commit


def test_a_landing_that_the_forge_refuses_closes_when_a_person_squashes_it_in(world, gitea):
    protect(gitea)
    team = Team(world, LANDING)
    team.answer(ref := team.approved("cart"))
    world.wait_for("landing.refused", subject=ref)
    assert 'of the branch "cart" into main' in world.desk.get_task(ref).landing.note

    pulls = "/repos/owner/shop/pulls"
    gitea.api.post(pulls, json={"title": "Cart", "head": "cart", "base": "main"})

    def merged():
        with suppress(httpx.HTTPStatusError):  # Gitea is still checking it.
            return gitea.api.post(f"{pulls}/1/merge", json={"Do": "squash"})

    until(merged, pause=0.2)
    world.wait_for("task.closed", subject=ref)
    assert team.files("main") == ["README.md", "cart"]


def test_large_files_travel_with_the_roles_token_and_land(world, gitea):
    need("git-lfs")
    world.give_credential("git", gitea.tokens["bus"])
    team = Team(world, LANDING | {"suites": ["test ! -e a.bin || grep -x one a.bin"]})
    team.land(team.approved("art", "git lfs track '*.bin'; printf one > a.bin"))
    assert gitea.api.get("/repos/owner/shop/media/a.bin").text == "one"

    world.git("lfs", "install", "--local")
    for name in ("b.bin", "c.bin"):
        team.person_pushes(name)
    shutil.rmtree(world.project / ".git" / "lfs")
    assert team.coder.must("git switch -q main; git pull -q; cat b.bin") == "by hand"
    assert team.launch("reviewer").must("cat a.bin c.bin") == "oneby hand"

    gitea.api.put("/repos/owner/shop/collaborators/coder", json={"permission": "read"})
    team.coder.must("printf two > d.bin; git add d.bin; git commit -qm Two")
    refused = team.coder.sh("git push origin HEAD:refs/heads/late").stderr
    assert "did not take the content of d.bin" in refused
    lost = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5\n"
    said = team.coder.sh(f"printf '{lost}' | git lfs smudge").stderr
    assert "store lacks this content" in said
