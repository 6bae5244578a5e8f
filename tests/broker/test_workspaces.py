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
    review += "; git commit -q --allow-empty -m Note; git push -q"
    assert work("reviewer", review).stdout.split() == ["coder", ".git", "README.md", "cart"]
    assert work("coder", "git pull -q; git log -1 --format=%an").stdout == "reviewer\n"
    assert work("coder", f"ls {world.project}").returncode != 0
    assert world.git("branch", "--format=%(refname:short)") == "main"


def test_no_run_can_give_a_local_remote_hooks_or_settings(world, work):
    world.commit_project()
    remote = world.root / "remote.git"
    world.git("clone", "--bare", ".", remote)
    world.git("remote", "add", "origin", "../remote.git")
    before = {path: path.read_bytes() for path in remote.glob("*") if path.is_file()}

    for attempt in ("touch hooks/update", "git config a.b c", "mv hooks h", "git pack-refs --all"):
        assert work("coder", f"cd {remote}; {attempt}").returncode != 0, attempt
    work("coder", f"cd {remote}; echo /tmp > commondir")
    assert {path: path.read_bytes() for path in remote.glob("*") if path.is_file()} == before

    pushed = work("coder", "git commit --allow-empty -m Direct; git push origin main")
    assert pushed.returncode == 0, pushed.stderr
    assert world.git("-C", remote, "log", "-1", "--format=%s") == "Direct"


def test_a_clone_shares_no_file_and_no_password_with_the_checkout(world, work):
    world.commit_project()
    world.git("remote", "add", "origin", "https://me:hunter2@forge.invalid/acme/shop.git")
    shown = work("coder", "git remote get-url origin; find .git -type f -links +1; env")
    assert shown.stdout.split("\n")[0] == "https://forge.invalid/acme/shop.git"
    assert not any(word in shown.stdout for word in ("hunter2", ".git/objects"))


def test_the_token_goes_to_the_projects_forge_and_to_no_other(world, work):
    world.commit_project()
    world.git("remote", "add", "origin", "git@forge.invalid:acme/shop.git")
    token = world.home / "token"
    token.write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    token.chmod(0o600)
    with world.editing() as business:
        business["roles"]["coder"]["credentials"] = {"gitea": {"file": str(token)}}

    ask = "echo url=https://{}/x | GIT_TERMINAL_PROMPT=0 git credential fill"
    assert "password=s3cret\n" in work("coder", ask.format("forge.invalid")).stdout
    assert work("coder", ask.format("other.invalid")).stdout == ""
    url = work("coder", "git ls-remote --get-url").stdout
    assert url == "https://forge.invalid/acme/shop.git\n"


def test_a_project_that_is_no_repository_needs_a_shared_workspace(world, work):
    assert '"workspace" to "shared"' in work("coder", "true").stderr
    world.set_variables({"workspace": "shared"}, "coder")
    (world.project / "src").mkdir()
    assert work("coder", "pwd", "--cwd", "src").stdout == f"{world.project}/src\n"
    assert "outside the sandbox" in work("coder", "pwd", "--cwd", world.home).stderr
    assert "not a folder" in work("coder", "pwd", "--cwd", "absent").stderr
    assert world.holder("coder") is None
