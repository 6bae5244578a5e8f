"""The shell-command classifier. No command here is ever executed.

The corpus is model-labelled: a language model wrote its commands and their expected actions.
"""

import json
from pathlib import Path

import pytest

from mosaic_broker.commands.classify import classify
from mosaic_broker.commands.programs import Finding, Surroundings

CORPUS = [
    json.loads(line) for line in Path(__file__).with_name("corpus.jsonl").read_text().splitlines()
]
URL, FORK = "https://forge.invalid/a/b.git", "https://forge.invalid/fork/b.git"
PUSH, MERGE = "git.push.protected", "git.merge.protected"
SETTINGS = {
    "remote.origin.url": ["mosaic::origin"],
    "remote.upstream.url": [URL],
    "remote.fork.url": ["https://coder:hunter2@forge.invalid/fork/b.git"],
}
WHERE = Surroundings(
    frozenset({"forge.invalid:443"}), {}, frozenset({"mosaic::origin", URL}), SETTINGS, "feature"
)


def test_the_corpus_is_large_and_half_harmless():
    assert len(CORPUS) >= 180
    assert sum(case["action"] is None for case in CORPUS) * 2 >= len(CORPUS)


@pytest.mark.parametrize("case", CORPUS, ids=lambda case: case["command"][:60])
def test_a_command_is_classified_as_labelled(case):
    findings = classify(case["command"], WHERE)
    assert {finding.action for finding in findings} == {case["action"]} - {None}
    # Failing closed would pass for a protected push without having understood anything.
    unread = any(finding.target.startswith("unreadable") for finding in findings)
    assert unread == case.get("unreadable", False)


@pytest.mark.parametrize(
    ("command", "action", "target"),
    [
        ("git -C web push -f fork main", PUSH, f"git push fork main -f (to {FORK})"),
        ("git push /srv/b.git :old", PUSH, "git push /srv/b.git :old"),
        ("git remote set-url origin /srv/b; git push", PUSH, "git push (to /srv/b)"),
        ("git lfs push fork main", PUSH, f"git lfs push fork main (to {FORK})"),
        ("gh  pr 'merge' --squash 3", MERGE, "gh pr merge 3 --squash"),
        ("sudo docker push registry.invalid/a:1", "deploy", "docker push registry.invalid/a:1"),
    ],
)
def test_a_target_says_exactly_what_would_happen(command, action, target):
    assert classify(command, WHERE) == [Finding(action, target)]


@pytest.mark.parametrize(
    ("settings", "address"),
    [
        ({"remote.origin.url": ["/srv/b"]}, "/srv/b"),
        ({"remote.origin.url": ["mosaic::origin", "/srv/b"]}, "/srv/b"),
        ({"remote.origin.pushurl": ["/srv/b"]}, "/srv/b"),
        ({"remote.pushdefault": ["fork"], "branch.feature.remote": ["origin"]}, FORK),
        ({"branch.feature.pushremote": ["fork"], "remote.pushdefault": ["origin"]}, FORK),
        ({"branch.feature.remote": ["/srv/b"]}, "/srv/b"),
        ({"branch.feature.remote": ["fork"], "remote.pushdefault": ["origin"]}, None),
        ({"branch.feature.remote": ["upstream"]}, None),
        ({"branch.other.remote": ["fork"]}, None),
        ({"remote.origin.url": ["/srv/b"], "remote.origin.pushurl": [URL]}, None),
        ({"remote.origin.url": []}, None),
    ],
)
def test_settings_decide_where_a_push_goes(settings, address):
    expected = [Finding(PUSH, f"git push (to {address})")] if address else []
    assert classify("git push", WHERE._replace(git_settings=SETTINGS | settings)) == expected


@pytest.mark.parametrize(
    "command",
    [
        'git push "$(git remote)" topic',
        "r=$(git remote | head -1) && git push -u $r topic",
        'git push "$(git remote get-url origin)"',
    ],
)
def test_a_remote_that_git_prints_is_ours_if_there_is_no_other(command):
    only_ours = {"remote.origin.url": ["mosaic::origin"], "remote.pushdefault": ["origin"]}
    assert classify(command, WHERE._replace(git_settings=only_ours)) == []
    assert [finding.alone for finding in classify(command, WHERE)] == [True]


@pytest.mark.parametrize(
    ("command", "alone"),
    [
        ("git commit -m x && git push fork main", False),
        ('cd $X && git push fork "$(git branch --show-current)"', False),
        ("git push https://a:$TOKEN@other.invalid/x", False),
        ("cd $X && npm publish", False),
        ("make deploy FROM=$PWD/dist", False),
        ("git push $X main", True),
        ("git remote set-url origin $X && git push", True),
        ("for b in a b; do git push fork $b; done", True),
        ("make deploy ENV=$X", True),
        ("npm publish '", True),
    ],
)
def test_no_approval_is_bound_to_what_is_left_open(command, alone):
    [finding] = classify(command, WHERE._replace(commands={"deploy": ["make deploy"]}))
    assert finding.alone == alone


@pytest.mark.parametrize(
    "command",
    [
        "git push fork main",
        "git -c http.extraHeader='Authorization: hunter2' push -o hunter2 fork",
        "git push --repo=https://a:hunter2@other.invalid/x",
        "git -c remote.origin.url=https://hunter2@other.invalid/x?t=hunter2 push",
        "T=hunter2; git remote add b https://a:$T@other.invalid/x; git push b",
        "git send-pack https://a:hunter2@other.invalid/x",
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
def test_secrets_stay_out_of_targets(command):
    [finding] = classify(command, WHERE)
    assert "hunter2" not in finding.target


def test_long_targets_are_one_bounded_line_and_still_differ():
    found = classify("; ".join(f"docker push {'a' * 2000}{n}" for n in "12"), WHERE)
    assert [len(finding.target) for finding in found] == [1000, 1000]
    [finding] = classify("git push fork 'a\nb\x1b'", WHERE)
    assert finding.target.isprintable()


@pytest.mark.parametrize(
    "unit",
    ["(", "$(", '"$(', "a|", "a|\n#\n", "a=(", "${", "eval ", "<<E ", "a=$a$a.;", "\0\ud800"],
)
def test_monstrous_input_fails_closed(unit):
    found = classify("git push fork main; " + unit * (256 * 1024 // len(unit)), WHERE)
    assert [finding.action for finding in found] == [PUSH]


def test_a_large_table_in_a_heredoc_is_only_data():
    assert classify("cat >f <<'E'\n" + "| git push fork | npm |\n" * 2000 + "E", WHERE) == []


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
def test_a_projects_own_commands_are_gated(command, gated):
    commands = {"deploy": ["make  deploy", "./scripts/ship.sh", "uv run release.py"]}
    findings = classify(command, WHERE._replace(commands=commands))
    assert [finding.action for finding in findings] == ["deploy"] * gated
