"""Any command is classified or called unreadable, promptly. None is ever executed."""

import json
import subprocess
import time
from pathlib import Path

import atheris
import trio

from tests.faults.fuzz.engine import fuzz

with atheris.instrument_imports(include=["mosaic_broker.gating"]):
    from mosaic_broker.gating import classify
    from mosaic_broker.gating.syntax import Unreadable
    from mosaic_broker.gating.verdicts import Surroundings
    from mosaic_broker.host import git
    from mosaic_schema.actions import ACTIONS

HERE = Path.cwd()
CLONE = HERE / "clone"
WHERE = Surroundings(
    str(CLONE), ["main", "release/*"], ["*"], frozenset({"forge.invalid"}), [CLONE], HERE
)
CORPUS = Path(__file__).parents[2] / "broker/gating_corpus.jsonl"
SYNTAX = (
    "$( ) ${ } $' $(( )) <<E <<< <( && || | ; ` \\ \\x00 \\ud800 ~ .. -- = : + * @ [ ] {a,b} \n"
)
SECONDS = 3
ANSWERS = {}


async def remembered(*arguments, real=git.query, **options):
    """The repository never changes, and asking git costs a hundred times what the rest does."""
    if arguments not in ANSWERS:
        ANSWERS[arguments] = await real(*arguments, **options)
    return ANSWERS[arguments]


async def findings(command):
    try:
        # Below the catch-all, which would pass a defect off as an unreadable command.
        return await classify._findings(command, WHERE)
    except Unreadable:
        return await classify.classify(command, WHERE)


def target(data):
    start = time.thread_time()
    for finding in trio.run(findings, data.decode(errors="replace")):
        assert finding.action in ACTIONS
        assert 0 < len(finding.target) <= 1000
        assert finding.target.isprintable()
    assert time.thread_time() - start < SECONDS


CLONE.mkdir()
(HERE / ".gitconfig").write_text(
    "[user]\nname = t\nemail = t@t.invalid\n"
    "[alias]\nship = push origin main\nshipsh = !git push origin main\n"
)
for step in (
    "init -b main",
    "commit --allow-empty -m one",
    "tag v1",
    "update-ref refs/remotes/origin/main HEAD",
    "remote add origin https://forge.invalid/a/b.git",
    "switch -c feature",
):
    subprocess.run(["git", *step.split()], cwd=CLONE, check=True, capture_output=True)
git.query = remembered
commands = [json.loads(line)["command"] for line in CORPUS.read_text().splitlines()]
words = {word for command in commands for word in command.split() if len(word.encode()) < 30}
seeds = [command.encode(errors="replace") for command in commands]
fuzz(target, seeds, [*SYNTAX.split(" "), *sorted(words)])
