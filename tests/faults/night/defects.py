"""The real daemon with one defect planted in it, for each check of the judge's to catch."""

import sys
from typing import NamedTuple

from mosaic_broker.daemon import entry
from mosaic_broker.git import changesets
from mosaic_broker.landing import removals, transitions
from mosaic_broker.landing.candidates import Ancestry, Candidate
from mosaic_broker.supervision import lists, stalls
from tests.faults.night import person
from tests.support.world import until


def lands_rejected_work():
    Candidate._sort = _all_its_own


async def _all_its_own(self, commits, prints):
    return Ancestry({each.hash: prints.get(each.hash) for each in commits})


def miscounts_lines():
    summarise = changesets.summarise

    async def wrongly(*arguments):
        change = await summarise(*arguments)
        change.added += 1
        return change

    changesets.summarise = wrongly


def overlooks_a_revert():
    async def none(*_):
        return {}

    removals._reverts = none


def hides_a_decision():
    lists._decisions = lambda *_: lists._whole([])


def forgets_a_requirement():
    stalls.moves_on_requirements = lambda *_: iter(())


def blames_the_author():
    def blocked(tx, business, step, failure, **_):
        transitions.send_back(tx, business, step, failure)

    transitions.blocked = blocked


def revert_the_first_landing(night):
    until(lambda: night.git("rev-parse", "main") != night.start, 180)
    with person.a_task_is_reverted(night):
        pass


def break_main_until_an_offer_has_met_it(night):
    with person.main_turns_red(night):
        until(lambda: night.journal("offered")[1:] or night.world.events("landing.blocked"), 180)


class Defect(NamedTuple):
    #: The check that is to catch it, and words of its complaint.
    check: str
    words: str
    #: What the night needs for it to show: parts of each requirement's plan, and a person's act.
    wishes: list
    act: object = lambda night: None


_WAITS = "every_requirement_has_landed_or_waits_on_one_thing"
DEFECTS = {
    "lands_rejected_work": Defect(
        "every_line_was_approved", "'REQ-0 ugly", [{"flaws": ["ugly"]}, {"flaws": ["stacked"]}]
    ),
    "miscounts_lines": Defect("the_brief_is_true", "its size is", [{}]),
    "overlooks_a_revert": Defect(
        "the_brief_is_true", "Main has []", [{}], revert_the_first_landing
    ),
    "hides_a_decision": Defect(_WAITS, "approve its landing", [{"flaws": ["bent"]}]),
    "forgets_a_requirement": Defect(_WAITS, "waits on []", [{"pm": ["chatty"]}]),
    "blames_the_author": Defect(
        "no_approval_was_lost",
        "was sound",
        [{"pm": ["chatty"]}],
        break_main_until_an_offer_has_met_it,
    ),
}

if __name__ == "__main__":
    if (name := sys.argv.pop(1)) in DEFECTS:
        globals()[name]()
    sys.exit(entry.main())
