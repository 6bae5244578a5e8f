import re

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
