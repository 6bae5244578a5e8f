import pytest

from tests.support.packages import need

pytestmark = pytest.mark.boundary


@pytest.fixture
def work(world):
    """Runs a script as a role's configured command, which works in the role's clone."""
    need("bwrap", "bubblewrap")
    world.set_variables({"command": ["sh", "-e"]})
    return lambda role, script, *flags: world.busctl("launch", role, *flags, input=script)


def test_roles_exchange_work_through_a_shared_repository(world, work):
    world.commit_project()
    (world.project / ".env").write_text("untracked")
    pushed = work(
        "coder",
        "git switch -c cart; touch cart; git add .; git commit -m Cart; git push -u origin cart",
    )
    assert pushed.returncode == 0, pushed.stderr
    assert "roles share" in pushed.stderr

    review = "git fetch -q; git switch -q cart; git log -1 --format=%an; ls -A"
    assert work("reviewer", review).stdout.split() == ["coder", ".git", "README.md", "cart"]
    assert work("coder", f"ls {world.project}").returncode != 0
    assert world.git("branch", "--format=%(refname:short)") == "main"


def test_a_local_remote_is_out_of_reach_and_other_repositories_work_as_usual(world, work):
    world.commit_project()
    clone_itself = "git clone -q . /tmp/copy; git -C /tmp/copy remote get-url origin"
    shared = world.busctl("launch", "coder", "--", "sh", "-ec", clone_itself)
    assert shared.stdout == f"{world.project}/.\n", shared.stderr
    world.git("clone", "--bare", ".", remote := world.root / "remote.git")
    world.git("remote", "add", "origin", "../remote.git")
    assert work("coder", f"git fetch -q; test ! -e {remote}").returncode == 0


def test_a_clone_shares_no_file_and_no_password_with_the_checkout(world, work):
    world.commit_project()
    world.git("remote", "add", "origin", "https://me:hunter2@forge.invalid/acme/shop.git")
    shown = work("coder", "git remote get-url origin; find .git -type f -links +1; env")
    assert shown.stdout.split("\n")[0] == "mosaic::origin"
    assert not any(word in shown.stdout for word in ("hunter2", ".git/objects"))


def test_a_project_that_is_no_repository_needs_a_shared_workspace(world, work):
    assert '"workspace" to "shared"' in work("coder", "true").stderr
    world.set_variables({"workspace": "shared"}, "coder")
    (world.project / "src").mkdir()
    assert work("coder", "pwd", "--cwd", "src").stdout == f"{world.project}/src\n"
    assert "outside the sandbox" in work("coder", "pwd", "--cwd", world.home).stderr
    assert "not a folder" in work("coder", "pwd", "--cwd", "absent").stderr
    assert world.holder("coder") is None
