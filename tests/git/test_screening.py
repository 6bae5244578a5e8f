"""Pushes that are held on a working branch too, and forced ones that are not. Cases 86 and 89."""

import pytest

from mosaic_broker.git import screening
from mosaic_schema import errors
from tests.support.teams import decision_in

# In pieces, so that this file is no secret to the rule that it tests.
BEGIN, BODY = (
    "-----BEGIN OPENSSH PRIVATE" + " KEY-----",
    "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAA",
)


@pytest.mark.parametrize(
    ("path", "text", "found"),
    [
        ("id_ed25519", f"{BEGIN}\n{BODY}\n", True),
        ("key.pem", f"Bag Attributes\r\n{BEGIN}\r\nProc-Type: 4,ENCRYPTED\r\n\r\n{BODY}\r\n", True),
        ("account.json", f'{{"private_key": "{BEGIN}\\n{BODY}\\n"}}', True),
        ("pem.py", f'HEADER = "{BEGIN}"\nFOOTER = 1', False),
        ("README.md", f"It looks like this:\n{BEGIN}\n...\n", False),
        ("cert.pem", f"-----BEGIN CERTIFICATE-----\n{BODY}\n", False),
        (".env", "API_KEY=hunter22", True),
        ("deploy/prod.env", 'export DB_PASSWORD = "hunter22"\r', True),
        (".env.local", "DATABASE_URL=postgres://app:hunter22@db/app", True),
        (".env", "PORT=3000\nDEBUG=true\nSECRET_KEY=\nTOKEN=${TOKEN}\nPASSWORD=changeme", False),
        (".env", "NEXT_PUBLIC_API_KEY=abcdef123\nTOKEN_LIFETIME=3600", False),
        (".env.example", "API_KEY=hunter22", False),
        ("settings.py", "API_KEY='hunter22'", False),
        (".npmrc", "_authToken=npm" + "_Qm7vXk2LpR9tZc4WbN8yHd3JfG6sUa1EoT5i", True),
        ("ci.sh", "GH=ghp" + "_Qm7vXk2LpR9tZc4WbN8yHd3JfG6sUa1EoT5i", True),
        ("README.md", f"GH=ghp_{'x' * 36} AWS=AKIA" + "IOSFODNN7EXAMPLE", False),
        ("settings.py", "KEY = 'sk-known-to-the-bus'", True),
    ],
)
def test_few_rules_find_a_secret(path, text, found):
    known = {"model of coder": "sk-known-to-the-bus", "short": "KEY"}
    assert bool(list(screening.secrets_in(path, text, known))) == found


def test_a_push_that_does_harm_by_itself_is_held_and_says_why(world, landing):
    world.give_credential("model", "sk-known-to-the-bus", "pm")
    coder, ref = landing.coder, landing.started("Ship")
    coder.must(
        f"""git switch -qc ship; mkdir -p .github/workflows
        echo 'on: push' > .github/workflows/ci.yml
        printf -- '{BEGIN}\\n{BODY}\\n' > 'my key'; echo API_KEY=hunter22 > .env
        git add -A; git commit -qm 'Use sk-known-to-the-bus'
        git rm -q 'my key' .env; git commit -qm 'Take the secrets out again'"""
    )
    held = coder.sh("git push origin ship")
    for words in (
        *("a private key: my key", "an environment file with secrets: .env"),
        *("the credential model of pm: a commit's message", ".github/workflows/ci.yml"),
        "take it out of the commits",
    ):
        assert words in held.stderr
    assert landing.tip("ship") is None
    with pytest.raises(errors.WrongCandidate, match="nothing that was pushed"):
        coder.request_review(ref, coder.must("git rev-parse HEAD"))
    assert b"sk-known" not in b"".join(
        each.read_bytes() for each in world.bus_file.parent.iterdir()
    )

    coder.must("git reset -q --soft origin/main; git commit -qm 'Add CI'")
    world.desk.resolve(decision_in(coder.sh("git push origin ship")), "approve")
    coder.must("git push -q origin ship")
    assert not world.desk.open_decisions().decisions  # The first is moot.
    landing.grant()
    coder.request_review(ref, "ship")
    assert (
        "guarded path: .github/workflows/ci.yml" in landing.question(landing.verdict(ref)).question
    )
    landing.land(ref)
    world.wait_for("git.tidied")
    landing.push("next", "git merge -q --no-edit origin/main; echo 1 > next", start="ship")


def test_a_role_may_force_only_a_branch_that_nobody_else_has_pushed_to(world, team):
    rewrite = "git commit -q --amend --allow-empty -m Again{}; git push -f origin topic"
    team.push("topic")
    team.coder.must(rewrite.format(1))
    team.person_pushes("notes", "topic")
    team.coder.must(
        "git pull -q origin topic; git commit -q --allow-empty -m More\ngit push -q origin topic"
    )
    assert decision_in(team.coder.sh(rewrite.format(2)))
