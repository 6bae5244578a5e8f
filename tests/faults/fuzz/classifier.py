"""Any command is classified or called unreadable, promptly. None is ever executed."""

import json
import time
from pathlib import Path

import atheris

from tests.faults.fuzz.engine import fuzz

with atheris.instrument_imports(include=["mosaic_broker.commands"]):
    import mosaic_broker.commands.shell  # noqa: F401  The classifier would load it uninstrumented.
    from mosaic_broker.commands import classify
    from mosaic_broker.commands.parsing import Unreadable
    from mosaic_broker.commands.programs import Surroundings
    from mosaic_schema.actions import ACTIONS

WHERE = Surroundings(
    frozenset({"forge.invalid"}),
    {"deploy": ["make deploy"]},
    frozenset({"mosaic::origin"}),
    {"remote.origin.url": ["mosaic::origin"], "remote.fork.url": ["https://other.invalid/b.git"]},
    "feature",
)
CORPUS = Path(__file__).parents[2] / "commands/corpus.jsonl"
SYNTAX = (
    "$( ) ${ } $' $(( )) <<E <<< <( && || | ; ` \\ \\x00 \\ud800 ~ .. -- = : + * @ [ ] {a,b} \n"
)
SECONDS = 3


def findings(command):
    try:
        # Below the catch-all, which would pass a defect off as an unreadable command.
        return classify._findings(command, WHERE)
    except Unreadable:
        return classify.unreadable(command, WHERE)


def target(data):
    start = time.thread_time()
    for finding in findings(data.decode(errors="replace")):
        assert finding.action in ACTIONS
        assert 0 < len(finding.target) <= 1000
        assert finding.target.isprintable()
    assert time.thread_time() - start < SECONDS


commands = [json.loads(line)["command"] for line in CORPUS.read_text().splitlines()]
words = {word for command in commands for word in command.split() if len(word.encode()) < 30}
seeds = [command.encode(errors="replace") for command in commands]
fuzz(target, seeds, [*SYNTAX.split(" "), *sorted(words)])
