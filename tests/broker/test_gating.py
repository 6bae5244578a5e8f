"""The shell-command classifier, against real repositories. No command here is ever executed.

The corpus is model-labelled: a language model wrote its commands and their expected actions.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from mosaic_broker.gating.classify import classify
from mosaic_broker.gating.verdicts import Finding, Surroundings
from mosaic_broker.host import git as daemon_git

CORPUS = [
    json.loads(line)
    for line in Path(__file__).with_name("gating_corpus.jsonl").read_text().splitlines()
]
URL = "https://forge.invalid/a/b.git"
WORKING, PROTECTED, MERGE = "git.push.working", "git.push.protected", "git.merge.protected"


class Clones:
    """Two repositories, each named for the branch it is on, and a home."""

    def __init__(self, root):
        self.root = root
        (root / "home").mkdir()
        for name in ("feature", "main"):
            (root / name).mkdir()
            for command in (
                "init -b main",
                "commit --allow-empty -m one",
                "tag v1",
                "update-ref refs/remotes/origin/main HEAD",
                "remote add origin https://coder:hunter2@forge.invalid/a/b.git",
                "switch -c feature",
                "commit --allow-empty -m two",
                f"switch {name}",
            ):
                self.git(*command.split(), on=name)
        (root / "home/.gitconfig").write_text(
            "[alias]\nst = status\nship = push origin main\nshipsh = !git push origin main\n"
        )

    def git(self, *arguments, on="feature"):
        env = {"PATH": os.environ["PATH"], "HOME": self.root / "home", "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@t.invalid", *arguments]
        return subprocess.check_output(command, cwd=self.root / on, env=env, text=True).strip()

    async def classify(self, command, on="feature", **changes):
        protected, forges = ["main", "master", "release/*"], frozenset({"forge.invalid:443"})
        where = Surroundings(
            str(self.root / on), protected, ["*"], forges, None, self.root / "home"
        )
        return await classify(command, where._replace(**changes))


@pytest.fixture(scope="module")
def clones(tmp_path_factory):
    return Clones(tmp_path_factory.mktemp("gating"))


@pytest.fixture
def own(tmp_path):
    return Clones(tmp_path)


def test_the_corpus_is_large_and_half_harmless():
    assert len(CORPUS) >= 180
    assert sum(case["action"] is None for case in CORPUS) * 2 >= len(CORPUS)


@pytest.mark.parametrize("case", CORPUS, ids=lambda case: case["command"][:60])
async def test_a_command_is_classified_as_labelled(clones, case):
    findings = await clones.classify(case["command"], case["on"])
    actions = {finding.action for finding in findings}
    assert (actions - {WORKING} or actions) == {case["action"]} - {None}
    # Failing closed would pass for a protected push without having understood anything.
    unread = any(finding.target.startswith("unreadable") for finding in findings)
    assert unread == case.get("unreadable", False)


@pytest.mark.parametrize(
    ("command", "action", "target"),
    [
        ("git push", WORKING, "{url} refs/heads/feature {feature}"),
        ("git push origin main", PROTECTED, "{url} refs/heads/main {main}"),
        ("git push origin HEAD~1:master", PROTECTED, "{url} refs/heads/master {main}"),
        ("git push -f", PROTECTED, "{url} refs/heads/feature {feature} (force)"),
        ("git push origin :old", PROTECTED, "{url} refs/heads/old - (delete)"),
        ("git push origin v1", PROTECTED, "{url} refs/tags/v1 {main} (tag)"),
        ("git ship", PROTECTED, "{url} refs/heads/main {main}"),
        ("gh  pr 'merge' --squash 3", MERGE, "gh pr merge 3 --squash"),
        ("sudo docker push registry.invalid/a:1", "deploy", "docker push registry.invalid/a:1"),
    ],
)
async def test_a_target_says_exactly_what_would_happen(clones, command, action, target):
    commits = {name: clones.git("rev-parse", name) for name in ("main", "feature")}
    assert await clones.classify(command) == [Finding(action, target.format(url=URL, **commits))]


async def test_a_merge_is_bound_to_branch_and_commit(clones):
    target = f"refs/heads/main {clones.git('rev-parse', 'feature', on='main')}"
    assert await clones.classify("git merge feature", "main") == [Finding(MERGE, target)]


@pytest.mark.parametrize(
    ("settings", "start"),
    [
        ("remote.origin.pushurl=/srv/b.git", "/srv/b.git refs/heads/feature"),
        ("remote.origin.url=x:b url./srv/.insteadOf=x:", "/srv/b refs/heads/feature"),
        ("remote.b.url=/srv/b remote.pushDefault=b", "/srv/b refs/heads/feature"),
        ("remote.b.url=/srv/b branch.feature.pushRemote=b", "/srv/b refs/heads/feature"),
        ("push.default=upstream branch.feature.merge=refs/heads/main", f"{URL} refs/heads/main"),
        ("remote.origin.push=refs/heads/feature:refs/heads/main", f"{URL} refs/heads/main"),
    ],
)
async def test_settings_decide_where_a_push_goes(own, settings, start):
    for setting in settings.split():
        own.git("config", *setting.split("="))
    [finding] = await own.classify("git push")
    assert finding.target == f"{start} {own.git('rev-parse', 'HEAD')}"


@pytest.mark.parametrize(
    ("command", "alone"),
    [
        ("git status && git branch -a && git push origin main", False),
        ("cd ../main && git push", False),
        ("git commit -m x && git push origin main", True),
        ("git switch main && git push", True),
        ("git remote set-url origin /srv/x && git push origin main", True),
        ("cd $X && git push", True),
        ("git push origin $X", True),
    ],
)
async def test_a_push_that_the_call_itself_can_change_must_run_alone(clones, command, alone):
    assert [(f.action, f.alone) for f in await clones.classify(command)] == [(PROTECTED, alone)]


async def test_a_branch_outside_the_working_glob_is_protected(clones):
    findings = await clones.classify("git push origin HEAD:coder/x feature", working=["coder/*"])
    assert [finding.action for finding in findings] == [WORKING, PROTECTED]


async def test_nothing_beyond_reach_is_disclosed(own):
    inside = own.root / "feature"
    (inside / "link").symlink_to(own.root / "main")
    (inside / "redirect").mkdir()
    (inside / "redirect/.git").write_text(f"gitdir: {own.root}/main/.git\n")
    assert (await own.classify("git push", reach=[inside]))[0].action == WORKING
    for way in (
        "-C ../main",
        "-C link",
        "-C redirect",
        "--git-dir ../main/.git",
        "-C a\0b",
        r"-C $'\ud800'",
    ):
        [finding] = await own.classify(f"git {way} push", reach=[inside])
        assert finding.target.startswith("unresolved directory")
    own.git("config", "include.path", str(own.root / "main/.git/config"))
    assert (await own.classify("git push", reach=[inside]))[0].target.startswith("unresolved")


@pytest.mark.parametrize(
    "command",
    [
        "git push origin main",
        "git push https://a:hunter2@forge.invalid/x main",
        "git push https://hunter2@forge.invalid/x $X",
        "git push https://hunter2@forge.invalid/x '",
        "curl -u a:hunter2 -H 'X: hunter2' -d hunter2 'https://a:hunter2@forge.invalid/x?t=hunter2'",
        "wget --password hunter2 --post-data=hunter2 https://forge.invalid/x",
        "http -a a:hunter2 POST forge.invalid/x Authorization:hunter2 p=hunter2",
        "gh secret set A -b hunter2",
        "glab variable set A hunter2",
        "tea login add -t hunter2",
        "NPM_TOKEN=hunter2 npm publish --otp hunter2 --//r.invalid/:_authToken=hunter2",
        "twine upload -phunter2 dist/a",
        "uv publish --new-token hunter2",
    ],
)
async def test_secrets_stay_out_of_targets(clones, command):
    [finding] = await clones.classify(command)
    assert "hunter2" not in finding.target


async def test_long_targets_are_one_bounded_line_and_still_differ(clones):
    found = await clones.classify("; ".join(f"docker push {'a' * 2000}{n}" for n in "12"))
    assert [len(finding.target) for finding in found] == [1000, 1000]
    [finding] = await clones.classify("git push origin 'a\nb\x1b'")
    assert finding.target.isprintable()


async def test_a_repository_s_commands_and_hooks_are_never_run(own):
    trap = own.root / "feature/.git/hooks/pre-push"
    trap.parent.mkdir(exist_ok=True)
    trap.write_text(f"#!/bin/sh\ntouch {own.root}/ran\n")
    trap.chmod(0o755)
    for key in ("core.fsmonitor", "core.pager", "core.sshCommand", "credential.helper"):
        own.git("config", key, str(trap))
    own.git("config", "alias.trap", f"!{trap}")
    assert await own.classify(f"git trap; git -c core.pager={trap} push origin HEAD~1:main")
    assert not (own.root / "ran").exists()


async def test_routine_commands_ask_git_nothing(clones, monkeypatch):
    monkeypatch.delattr(daemon_git, "query")
    assert await clones.classify("git add . && git commit -m x && git pull; gh pr list") == []


@pytest.mark.parametrize(
    "unit",
    ["(", "$(", '"$(', "a|", "a|\n#\n", "a=(", "${", "eval ", "<<E ", "a=$a$a.;", "\0\ud800"],
)
async def test_monstrous_input_fails_closed(clones, unit):
    found = await clones.classify("git push origin main; " + unit * (256 * 1024 // len(unit)))
    assert [finding.action for finding in found] == [PROTECTED]


async def test_a_large_table_in_a_heredoc_is_only_data(clones):
    assert await clones.classify("cat >f <<'E'\n" + "| git push | main |\n" * 2000 + "E") == []


async def test_a_working_push_passes_beside_sixteen_thousand_tags(own):
    head = own.git("rev-parse", "HEAD")
    tags = "".join(f"{head} refs/tags/build/nightly-{n:020}\n" for n in range(16_000))
    (own.root / "feature/.git/packed-refs").write_text(tags)
    assert [finding.action for finding in await own.classify("git push")] == [WORKING]


@pytest.mark.parametrize(
    ("command", "gated"),
    [
        ("make deploy", True),
        ("cd web && timeout 60 make -j4 build deploy ENV=prod", True),
        ("bash ./scripts/ship.sh prod", True),
        ("scripts/ship.sh", True),
        ("uv run release.py --yes", True),
        ("make deploy-docs", False),
        ("make test", False),
        ("cat scripts/ship.sh", False),
        ("echo make deploy", False),
    ],
)
async def test_a_projects_own_commands_are_gated(clones, command, gated):
    commands = {"deploy": ["make  deploy", "./scripts/ship.sh", "uv run release.py"]}
    findings = await clones.classify(command, commands=commands)
    assert [finding.action for finding in findings] == ["deploy"] * gated
