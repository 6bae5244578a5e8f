import re
import sys

import pytest

from mosaic_schema.actions import ACTIONS
from tests.manual.reference import CHECKOUT, PAGES, filled


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_reference_matches_the_declarations(page):
    assert page.read_text() == filled(page), "run `make docs`"


def test_every_action_is_explained():
    concepts = (CHECKOUT / "docs" / "concepts.md").read_text()
    assert [action for action in ACTIONS if f"`{action}`" not in concepts] == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages, readme = sorted((CHECKOUT / "docs").glob("*.md")), CHECKOUT / "README.md"
    for page in (readme, *pages):
        for target in re.findall(r"]\((?!https://)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
    assert [page.name for page in pages if f"docs/{page.name}" not in readme.read_text()] == []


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
