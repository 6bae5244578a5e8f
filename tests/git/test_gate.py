"""Fetches and pushes that the bus carries."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from mosaic_broker.git.mirror import REMOVED
from tests.support import sshd
from tests.support.teams import Latch, Team, decision_in, hook


@pytest.mark.parametrize("way", ["local", "ssh", "none"])
def test_a_push_to_main_passes_once_and_only_for_the_approved_commit(world, way):
    main = world.commit_project()
    if way != "none":
        remote = world.add_remote()
    if way == "ssh":
        sshd.serve(world, remote)
    team = Team(world)
    coder, cart = team.coder, team.push("cart")
    assert team.tip("cart") == cart

    script = "echo 'git push origin HEAD:main' > /tmp/ship; sh /tmp/ship"
    decision = decision_in(coder.sh(script))
    assert decision_in(coder.sh(script)) == decision
    world.desk.resolve(decision, "approve")
    assert decision_in(coder.sh(f"git commit -q --allow-empty -m More; {script}")) != decision
    assert team.tip("main") == main

    coder.must(f"git push origin {cart}:main")
    assert team.tip("main") == cart
    world.git("push", "--force", team.remote, "main")
    assert decision_in(coder.sh(f"git push origin {cart}:main")) != decision
    assert team.tip("main") == main
    assert [each.body["ref"] for each in world.events("git.pushed")] == [
        "refs/heads/cart",
        "refs/heads/main",
    ]


def test_a_held_push_shows_its_change_and_stays_readable(world, team):
    team.push("cart", "printf 'one\\ntwo\\n' > cart; echo '\033[2J' > README.md")
    decision = decision_in(team.coder.sh("git push origin cart:main"))
    team.coder.exit()
    shown = world.busctl("open", decision).stdout
    for words in ("Commits: 1", "coder: Add cart", "Files: 2, +3 -1", "Verdict: ", "Suites: "):
        assert words in shown
    diff = world.busctl("open", decision, "--diff").stdout
    assert "+two" in diff
    assert "\x1b" not in diff


def test_force_deletion_tags_and_other_refs_are_held_and_the_rest_of_a_push_goes(world, team):
    team.push("cart")
    cart, coder = team.person_pushes("notes", "cart"), team.coder
    coder.must("git fetch -q; git tag v1; git commit -q --amend -m Reworded")
    for words in ("-f origin cart", "origin :cart", "origin v1", "origin HEAD:refs/notes/commits"):
        decision_in(coder.sh(f"git push {words}"))
    targets = [each.target for each in world.desk.open_decisions().decisions]
    assert all(any(word in t for t in targets) for word in ("(force", "(delete", "(tag", "notes"))
    assert team.tip("cart") == cart

    decision_in(coder.sh("git push --atomic origin HEAD:main HEAD:refs/heads/side"))
    assert team.tip("side") is None
    decision_in(coder.sh("git push origin HEAD:main HEAD:refs/heads/side"))
    assert team.tip("side") == coder.must("git rev-parse HEAD")

    world.desk.resolve(decision_in(coder.sh("git push origin :cart")), "approve")
    coder.must("git push origin :cart")
    assert team.tip("cart") is None


def test_no_other_name_for_main_gets_past(world, remote, team):
    main = team.tip("main")
    world.git("-C", remote, "symbolic-ref", "refs/heads/alias", "refs/heads/main")
    team.push("cart")
    for ref in ("alias", "Main", "refs/heads/main", "origin/main", "HEAD", main):
        assert team.coder.sh(f"git push origin cart:refs/heads/{ref}").returncode, ref
    assert world.git("-C", remote, "branch", "--format=%(refname:short)").split() == [
        *("alias", "cart", "main")
    ]
    assert team.tip("main") == main


def test_a_denied_push_stays_out_and_a_role_that_may_not_push_is_held(world, team):
    team.push("cart")
    world.desk.resolve(decision_in(team.coder.sh("git push origin cart:main")), "deny")
    assert team.coder.sh("git push origin cart:main").returncode
    decision_in(team.launch("pm").sh("git push origin HEAD:refs/heads/plan"))
    assert (team.files("main"), team.tip("plan")) == (["README.md"], None)


@pytest.mark.boundary
@pytest.mark.parametrize("shared", [False, True])
def test_a_run_reaches_neither_the_remote_nor_the_mirror_nor_a_token(world, remote, team, shared):
    world.give_credential("gitea", "s3cret", "coder")
    world.git("config", "http.extraHeader", "Authorization: s3cret")
    coder = world.launch("coder") if shared else team.coder
    pushed = team.push("cart", run=coder, start="HEAD")
    mirror = world.places.data / "mirrors" / "acme" / "shop.git"
    assert mirror.is_dir()
    for path in (remote, mirror):
        assert coder.sh(f"ls {path}/objects").returncode
    coder.sh(f"rm -rf {remote}/objects")
    assert "s3cret" not in coder.sh("env; git config -l; cat /run/mosaic/credentials/*").stdout
    assert coder.sh(f"env -i git push {remote} HEAD:main").returncode
    assert (team.tip("cart"), team.files("main")) == (pushed, ["README.md"])


def test_a_pull_gives_the_remotes_state_across_a_restart(world, team):
    team.push("cart")
    world.restart()
    moved = team.person_pushes("notes")
    world.git("push", "origin", ":cart")
    assert team.coder.must("git switch -q main; git pull -qp; git rev-parse HEAD") == moved
    assert "cart" not in team.coder.must("git branch -r")
    assert team.push("till") == team.tip("till")


def test_several_roles_push_at_once(world, team):
    with world.editing() as business:
        business["roles"] |= {role: {"definition": "coder", "vars": {}} for role in "abc"}
    runs = [team.launch(role) for role in "abc"]

    def work(run):
        return {f"{run.role}{n}": team.push(f"{run.role}{n}", run=run) for n in range(3)}

    with ThreadPoolExecutor() as pool:
        for pushed in pool.map(work, runs):
            assert pushed == {branch: team.tip(branch) for branch in pushed}


def test_an_oversized_or_corrupt_pack_is_refused_in_plain_words(world, team):
    world.set_variables({"limits.pushMegabytes": 1})
    coder = team.coder
    coder.must("head -c 3000000 /dev/urandom > big; git add big; git commit -qm Big")
    assert "`limits.pushMegabytes`" in coder.sh("git push origin HEAD:refs/heads/big").stderr

    broken = coder.must(
        "printf 'tree %s\\nauthor nobody\\n\\nBroken' $(git rev-parse 'origin/main^{tree}') |"
        "git hash-object -t commit -w --stdin --literally"
    )
    assert "pack is corrupt" in coder.sh(f"git push origin {broken}:refs/heads/broken").stderr
    assert (team.tip("big"), team.tip("broken")) == (None, None)
    assert team.push("cart") == team.tip("cart")


def test_a_refusal_by_the_remote_reaches_the_run_and_spends_no_approval(world, remote, team):
    cart = team.push("cart")
    refusing = hook(remote, "pre-receive", "echo Closed for stocktaking; exit 1")
    world.desk.resolve(decision_in(team.coder.sh("git push origin cart:main")), "approve")
    assert "Closed for stocktaking" in team.coder.sh("git push origin cart:main").stderr
    refusing.unlink()
    team.coder.must("git push origin cart:main")
    assert team.tip("main") == cart


def test_a_remote_that_is_down_or_silent_is_named_and_doctor_finds_it(world, team):
    coder = team.coder
    world.set_variables({"git.timeout": 1})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/shop.git"
        world.git("remote", "set-url", "origin", url)
        fetching = coder.start("git", "fetch")
        with silent.accept()[0]:
            assert coder.send("pm", "Mail goes on.").id
            assert "was silent for 1 s" in fetching.finish().stderr
    failed = coder.sh("git push origin HEAD:refs/heads/cart").stderr
    assert f"The remote {url} cannot be read" in failed
    assert ". Nothing was changed." in failed
    findings = world.busctl("doctor", "--json").json["findings"]
    assert [each["level"] for each in findings if url in each["message"]] == ["fail"]


def test_a_slow_push_holds_up_no_other(world, remote, team):
    latch = Latch(world)
    hook(remote, "update", f'[ "$1" != refs/heads/slow ] || {{ {latch.script}; }}')
    slow = team.coder.start("git", "push", "origin", "HEAD:refs/heads/slow")
    latch.wait()
    assert team.push("cart") == team.tip("cart")
    latch.open()
    assert slow.finish().returncode == 0


def test_a_push_that_arrives_as_the_daemon_dies_spends_its_approval(world, remote, team):
    cart, latch = team.push("cart"), Latch(world)
    decision = decision_in(team.coder.sh("git push origin cart:main"))
    world.desk.resolve(decision, "approve")
    hook(remote, "post-receive", latch.script)
    pushing = team.coder.start("git", "push", "origin", "cart:main")
    latch.wait()
    world.restart()
    latch.open()
    assert pushing.finish().returncode
    assert world.wait_for("git.pushed", count=2).body["new"] == cart == team.tip("main")
    assert world.desk.show(decision).decision.state == "spent"


def test_such_a_push_is_its_roles_own_also_if_the_mirror_fails_for_a_while(world, remote, team):
    start, latch = team.push("other"), Latch(world)
    hook(remote, "post-receive", latch.script)
    pushing = team.coder.start("git", "push", "origin", "other:cart")
    latch.wait()
    world.stop_daemon(signal.SIGKILL)
    latch.open()
    pushing.finish()
    (mirror,) = world.places.data.glob("mirrors/*/*.git")
    in_the_way = REMOVED.removesuffix("/")
    world.git("-C", mirror, "update-ref", in_the_way, start)
    world.start_daemon()
    assert "update-ref failed" in team.coder.sh("git fetch").stderr
    world.git("-C", mirror, "update-ref", "-d", in_the_way)
    assert world.wait_for("git.pushed", count=2).body["ref"] == "refs/heads/cart"
    team.coder.must("git commit -q --amend -m Better; git push -qf origin HEAD:cart")


def test_the_hook_leaves_pushes_and_merges_to_the_gate(world, team):
    team.push("cart")
    team.coder.check_tool(command="git switch main && git merge cart && git push origin main")
    assert not world.desk.open_decisions().decisions


def test_the_prompt_says_how_work_lands_or_that_nothing_does(world):
    def prompt():
        return " ".join(world.desk.plan("coder").prompt.split())

    assert ("nothing is merged" in prompt(), "carries your git" in prompt()) == (True, False)
    world.commit_project()
    assert ("nothing is merged" in prompt(), "carries your git" in prompt()) == (False, True)
    assert "Nobody else merges or closes" in prompt()


@pytest.mark.boundary
def test_a_team_that_init_wrote_is_safe_with_no_setting(world, remote):  # Field case 72.
    world.give_credential("model", "s3cret", "coder")
    world.give_credential("gitea", "s3cret", "coder")
    before = world.git("-C", remote, "rev-parse", "main")
    coder = world.launch("coder")
    decision_in(coder.sh("git commit -q --allow-empty -m Unreviewed; git push origin main"))
    coder.sh(f"rm -rf {remote}")
    assert world.git("-C", remote, "rev-parse", "main") == before
    assert "s3cret" not in coder.sh("env; cat /run/mosaic/*/*").stdout
    guards = world.desk.role_status("coder").guards
    assert (guards.sealed, guards.metered, guards.seccomp) == (True, True, True)
