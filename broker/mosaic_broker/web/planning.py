"""The pages on which work is asked for: the evening's, and those of requirements."""

import time
from collections.abc import Iterator
from functools import partial

from starlette.responses import Response

from mosaic_broker.config import loading
from mosaic_broker.config.model import Business, Config
from mosaic_broker.doctor import Finding, cause_and_fix, teams
from mosaic_broker.storage.store import timestamp
from mosaic_broker.web.pages import PAGE, window
from mosaic_broker.web.visits import Visit
from mosaic_client.blocking import all_requirements
from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.requirements import Requirement
from mosaic_schema.wire import BUS

_OPEN_SHOWN = 10
#: How far back a requirement's page looks if the name has no text, and so no beginning.
_SECONDS_WITHOUT_TEXT = 30 * 86400


def tonight(visit: Visit) -> Response:
    unfinished = [each for each in _newest_first(visit) if _is_open(each)]
    return visit.page(
        "tonight",
        requirements=unfinished[:_OPEN_SHOWN],
        unlisted=len(unfinished[_OPEN_SHOWN:]),
        standing=sorted(visit.bus.list_standing().approvals, key=lambda each: each.role != BUS),
        findings=_findings(visit),
        stuck=visit.bus.stuck(limit=1).total,
        caps=visit.bus.usage(timestamp(time.time())).caps,
    )


def requirements(visit: Visit) -> Response:
    shown, more = window(_newest_first(visit), visit.number("skip"), PAGE)
    return visit.page("requirements", requirements=shown, more=more)


def requirement(visit: Visit) -> Response:
    ref, business = visit.param("ref") or "", visit.param("business")
    (found,) = visit.bus.read_requirements(ref, business=business).requirements
    began = found.earlier[0].at if found.earlier else found.at
    since = began or timestamp(time.time() - _SECONDS_WITHOUT_TEXT)
    parts = visit.bus.brief(since, business=found.business).requirements
    named = (each for each in parts if (each.requirement or "").upper() == found.ref.upper())
    return visit.page("requirement", requirement=found, progress=next(named, None), since=since)


def _newest_first(visit: Visit) -> list[Requirement]:
    """The dropped ones come last."""
    found = all_requirements(partial(visit.bus.read_requirements, None, dropped=True))
    return sorted(found, key=lambda each: not each.dropped)[::-1]


def _is_open(found: Requirement) -> bool:
    states = {each.state for each in found.tasks} - {"cancelled"}
    return not found.dropped and states != {"done"}


def _findings(visit: Visit) -> list[Finding]:
    """Those of `busctl doctor` that bear on a night, and do not depend on the desk's PATH."""
    try:
        config = loading.load(visit.bus.places)
    except InvalidConfiguration as refusal:
        return [Finding("configuration", "fail", *cause_and_fix(refusal))]
    found = [each for one in config.businesses.values() for each in _readiness(config, one)]
    if visit.team.reload_needed:
        words = "The configuration was edited, and the daemon still has the old one."
        found.append(Finding("configuration", "warn", words, "Run `busctl reload`."))
    return found


def _readiness(config: Config, business: Business) -> Iterator[Finding]:
    for project in business.projects.values():
        yield from teams.rehearsal(config, business, project, when=str)  # The page words the time.
    yield from (each for each in teams.readiness(business) if each.check != "harness")
    yield from (each for each in teams.logins(config, business) if each.level == "warn")
