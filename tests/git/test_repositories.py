"""Repositories as people really have them."""

import pytest

from tests.support.teams import LANDING, Team, decision_in, hook
from tests.support.world import until

#: It needs git 2.45, and Gitea brings a newer one.
REFTABLE = pytest.param("reftable", marks=pytest.mark.gitea)


def test_the_remotes_default_branch_is_protected_whatever_its_name(world):
    world.commit_project()
    world.git("branch", "-m", "trunk")
    world.add_remote()
    team = Team(world)
    team.push("cart")
    decision_in(team.coder.sh("git push origin cart:trunk"))
    (asked,) = world.desk.open_decisions().decisions
    assert (asked.action, asked.change.commit_count) == ("git.push.protected", 1)


def test_a_clone_starts_from_the_remote_and_not_from_the_operators_branch(world, remote):
    world.git("commit", "--allow-empty", "-m", "Unpushed")
    world.git("switch", "-c", "private")
    coder = Team(world).coder
    assert coder.must("git log --all --format=%s; git branch --show-current").split("\n") == [
        "Open the shop",
        "main",
    ]


def test_a_submodule_is_filled_or_the_launch_says_what_it_lacks(world, remote):
    world.git("clone", "--bare", ".", library := world.root / "library.git")
    for name in ("full", "empty"):
        world.git("-c", "protocol.file.allow=always", "submodule", "add", library, name)
    world.git("commit", "-m", "Add libraries")
    world.git("push", "origin", "main")
    world.git("submodule", "deinit", "empty")
    team = Team(world)
    assert team.coder.must("git status --porcelain; cat full/README.md") == "A shop."
    team.push("cart")
    team.coder.exit()
    assert b"The submodule empty is empty" in team.coder.launcher.stderr.read()


@pytest.mark.parametrize("kind", ["partial", "shallow", REFTABLE, "sha256", "folder"])
def test_git_works_in_any_kind_of_checkout(world, kind):
    source, remote = world.root / "source", world.root / "remote.git"
    formats = {"reftable": ["--ref-format=reftable"], "sha256": ["--object-format=sha256"]}
    world.git("init", "-b", "main", *formats.get(kind, []), source)
    (source / "shop").mkdir()
    for text in ("old", "new"):
        (source / "shop" / "price").write_text(text)
        world.git("add", ".", cwd=source)
        world.git("commit", "-m", text, cwd=source)
    options = formats.get(kind, []) * (kind == "reftable")
    world.git("clone", "--bare", *options, source, remote)
    world.git("-C", remote, "config", "uploadpack.allowFilter", "true")
    options += {"partial": ["--filter=blob:none"], "shallow": ["--depth=1"]}.get(kind, [])
    world.git("clone", *options, f"file://{remote}", ".")
    if kind == "folder":
        with world.editing() as business:
            business["projects"]["shop"]["root"] = str(world.project / "shop")

    team = Team(world)
    assert team.coder.must("git show HEAD^:shop/price") == "old"
    team.push("cart")
    assert ("shop/cart" if kind == "folder" else "cart") in team.files("cart")


def test_with_no_remote_the_operators_commits_reach_the_team_and_sync_brings_work_back(world):
    world.commit_project()
    team = Team(world, LANDING)
    team.push("first")
    (world.project / "notes").touch()
    world.git("add", ".")
    world.git("commit", "-m", "Add notes")
    assert team.coder.must("git pull -q origin main --no-rebase --no-edit; ls notes") == "notes"

    team.land(team.approved("cart"))
    world.git("commit", "--allow-empty", "-m", "Meanwhile")
    until(lambda: "busctl sync" in world.busctl("inbox").stdout, pause=0.3)
    world.git("config", "user.name", "Operator")
    world.git("config", "user.email", "operator@example.invalid")
    synced = world.busctl("sync", "--json").json
    assert (synced["brought"], (world.project / "cart").exists()) == (1, True)
    assert team.tip("main") == world.git("rev-parse", "HEAD")


def test_with_no_remote_the_operators_commit_arrives_with_no_fetch(world):
    world.commit_project()
    team = Team(world)
    assert team.coder.id
    world.git("commit", "--allow-empty", "-m", "News")
    until(lambda: team.tip("main") == world.git("rev-parse", "HEAD"), pause=0.2)
    assert team.coder.must("git pull -q; git log -1 --format=%s") == "News"


def test_a_commit_that_a_shared_run_makes_in_the_checkout_is_not_taken_for_the_operators(world):
    main = world.commit_project()
    team = Team(world)
    shared = world.launch("cto")
    shared.must("git commit -q --allow-empty -m Unreviewed; git fetch -q")
    shared.exit()
    assert team.coder.must("git fetch -q; git rev-parse origin/main") == main


def test_setup_runs_once_in_a_new_clone_and_again_if_it_failed(world, team):
    world.set_variables({"command": ["cat", "built"], "workspace.setup": ["false"]})
    assert "`workspace.setup`: 'false' failed" in world.busctl("launch", "coder").stderr
    world.set_variables({"workspace.setup": [f"echo once >> built; ! ls {world.project}"]})
    assert [world.busctl("launch", "coder").stdout for _ in range(2)] == ["once\n"] * 2


def test_a_changed_setup_runs_in_a_clone_that_exists_and_sees_no_login(world, team):  # Case 66.
    log_in = "echo s3cret | tee ~/login ~/.netrc > $HOME/.cache; cat built $CARGO_HOME/crate"
    setup = ["echo first >> built; mkdir -p ~/.cargo; echo fetched > ~/.cargo/crate"]
    world.set_variables({"command": ["sh", "-c", log_in], "workspace.setup": setup})
    assert world.busctl("launch", "coder").stdout == "first\nfetched\n"
    search = f"echo second >> built; ! grep -rs s3cret ~ {world.places.data}"
    world.set_variables({"workspace.setup": [search]})
    assert world.busctl("launch", "coder").stdout == "first\nsecond\nfetched\n"


def test_a_clone_follows_a_remote_that_is_added_moved_or_removed(world):  # Field case 65.
    world.commit_project()
    team = Team(world)
    team.push("early")
    team.coder.must("echo draft > uncommitted")
    remote, moved = world.add_remote(), world.root / "moved.git"
    changes = {
        "added": lambda: None,
        "moved": lambda: world.git("remote", "set-url", "origin", remote.rename(moved)),
        "removed": lambda: world.git("remote", "remove", "origin"),
    }
    for name, change in changes.items():
        team.coder.exit()
        change()
        team.coder = team.launch("coder")
        assert team.push(name, start="HEAD") == team.tip(name)
    assert "uncommitted" in team.files("removed")


def test_doctor_names_work_that_a_new_remote_has_left_behind(world):  # Field case 65.
    world.commit_project()
    team = Team(world, LANDING)
    team.land(team.approved("cart"))
    stand_in = team.remote
    world.add_remote()
    assert f"git pull {stand_in} HEAD" in world.busctl("doctor").stdout
    world.git("pull", stand_in, "HEAD")
    assert "git pull" not in world.busctl("doctor").stdout


@pytest.mark.boundary
def test_git_works_where_the_project_is_a_linked_worktree(world):  # Field case 64.
    main = world.root / "main"
    world.git("init", "-b", "main", main)
    world.git("commit", "--allow-empty", "-m", "Open the shop", cwd=main)
    world.git("clone", "--bare", main, remote := world.root / "remote.git")
    world.git("remote", "add", "origin", remote, cwd=main)
    for folder in (world.project, world.root / "other"):
        world.git("worktree", "add", folder, cwd=main)
    (main / ".env").write_text("s3cret")
    team = Team(world)
    team.push("cloned")

    shared = world.launch("cto")
    shared.must("git fetch -q; git switch -qc shared; git commit -q --allow-empty -m Shared")
    assert world.git("log", "-1", "--format=%an %s") == "cto Shared"
    for mistake in (f"cat {main}/.env", "git config a.b c", "echo gitdir: / > .git"):
        assert shared.sh(mistake).returncode != 0, mistake
    shared.sh("git worktree prune")
    assert len(world.git("worktree", "list").splitlines()) == 3
    assert team.coder.check_tool(command="git push origin cloned")


def test_a_git_file_that_a_run_has_written_shows_no_other_repository(world, team):
    world.git("init", theirs := world.home / "theirs")
    (world.project / ".git").rename(world.root / "moved")
    (world.project / ".git").write_text(f"gitdir: {theirs}/.git\n")
    assert world.busctl("launch", "cto", "--", "ls", theirs / ".git").returncode == 2


@pytest.mark.parametrize("kind", ["tracked", "absolute", "generated", "outside", "default", "link"])
def test_the_projects_hooks_run_in_a_clone_and_in_the_checkout(world, remote, kind):  # Case 64.
    holder = {"outside": world.home / "shared", "default": world.project / ".git"}
    (folder := holder.get(kind, world.project / "tools")).mkdir(exist_ok=True)
    (folder / "hooks").mkdir(exist_ok=True)
    script = hook(folder, "pre-commit", f"test -e {world.business_file} || echo confined; false")
    (folder / "hooks/.env").write_text("s3cret")
    if kind in ("tracked", "absolute", "link"):
        world.git("add", script)
        world.git("commit", "-m", "Add a hook")
        world.git("push", "origin", "main")
    if kind == "link":
        (world.project / ".git/hooks/pre-commit").symlink_to("../../tools/hooks/pre-commit")
    team = Team(world)
    team.coder.exit()  # The clone is there before the setting.
    if kind not in ("default", "link"):
        named = folder / "hooks" if kind in ("absolute", "outside") else "tools/hooks"
        world.git("config", "core.hooksPath", named)

    coder = team.launch("coder")
    for run in (coder, world.launch("cto")):
        refused = run.sh("git commit --allow-empty -m Cart")
        assert (refused.returncode, refused.stderr) == (1, "confined\n")
    assert coder.must("git status --porcelain; ! grep -rs s3cret .") == ""
