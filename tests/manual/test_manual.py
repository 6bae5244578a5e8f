import json
import re
import sys

import pytest

from mosaic_broker.config import layers
from mosaic_schema.actions import ACTIONS
from tests.manual.reader import LAUNCH, Reader, steps
from tests.manual.reference import CHECKOUT, PAGES, filled
from tests.support.packages import need

MANUAL, TUTORIAL = sorted((CHECKOUT / "docs").glob("*.md")), CHECKOUT / "docs/tutorial.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_reference_matches_the_declarations(page):
    assert page.read_text() == filled(page), "run `make docs`"


def test_every_action_is_explained():
    concepts = (CHECKOUT / "docs" / "concepts.md").read_text()
    assert [action for action in ACTIONS if f"`{action}`" not in concepts] == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in (readme := CHECKOUT / "README.md", *MANUAL):
        for name, anchor in re.findall(r"]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
            assert (target := page.parent / (name or page.name)).exists(), (page.name, name)
            assert not anchor or anchor in anchors(target), (page.name, name, anchor)
    assert [page.name for page in MANUAL if f"docs/{page.name}" not in readme.read_text()] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if steps(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_print_what_the_page_says(page):
    for program in ("make", "curl", "tmux"):
        need(program)
    need("bwrap", "bubblewrap")
    set_up, _, rest = TUTORIAL.read_text().partition("## Take a seat")
    assert LAUNCH.format("coder") in rest
    with Reader() as reader:
        for step in steps(set_up) + steps(rest if page == TUTORIAL else page.read_text()):
            reader.follow(*step)


def test_each_example_of_variables_is_valid(stopped):
    text = "".join(page.read_text() for page in MANUAL)
    examples = re.findall(r'```json\n"vars": (.*?)```', text, re.DOTALL)
    assert examples
    for example in examples:
        layers.layer("business", json.loads(example), stopped.business_file)


def test_troubleshooting_quotes_what_the_product_says():
    files = (file for part in ("broker", "client") for file in (CHECKOUT / part).rglob("*.py"))
    source = "".join(file.read_text() for file in files)
    symptoms = re.findall(r"(?m)^\| ([^|]*)", (CHECKOUT / "docs/troubleshooting.md").read_text())
    quoted = re.findall(r"`(.*?)`", "".join(symptoms))
    assert quoted
    assert [words for words in quoted if words not in source] == []


def test_the_python_examples_run(world, coder):
    pages = "".join(page.read_text() for page in (CHECKOUT / "docs").glob("*.md"))
    agents, operators = re.findall(r"```python\n(import mosaic_client.*?)```", pages, re.DOTALL)
    assert coder.mosaic("act", "deploy", "--target", "staging").returncode == 3
    done = world.execute(sys.executable, "-c", operators)
    assert (done.returncode, "staging" in done.stdout) == (0, True), done.stderr
    world.desk.resolve(world.desk.open_decisions().decisions[0].id, "deny")  # A notice from `bus`.
    done = coder.execute(sys.executable, "-c", agents)
    assert done.returncode == 0, done.stderr
    assert (coder.inbox().messages, len(world.desk.waiting_mail())) == ([], 1)


def test_sql_stands_only_in_each_subjects_one_file():
    statement = re.compile(r"\bSELECT\b.*\bFROM\b|\bSELECT [a-z1*]")
    files = (file for file in (CHECKOUT / "broker").rglob("*.py") if "storage" not in file.parts)
    assert {file.name for file in files if statement.search(file.read_text())} == {"queries.py"}
