"""What the team has decided or guessed without the human, and for which requirement.

A decision names its task or its requirement, if its raiser gave one. A report can only mention
one in its subject. Failing those, each counts for the work that its role had in hand at the time.
"""

from collections.abc import Collection, Iterator

from mosaic_broker.config.model import Business
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.requirements import names
from mosaic_broker.server.callers import Actor
from mosaic_broker.spending import queries as spending_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.storage.store import epoch
from mosaic_broker.supervision import queries
from mosaic_client import rendering
from mosaic_schema.briefs import Item
from mosaic_schema.decisions import Decision
from mosaic_schema.inert import one_line
from mosaic_schema.wire import BUS

_GRAVE = ("high", "critical")


def said(words: str, width: int = 200) -> str:
    """Somebody's words within a line of the brief."""
    line = one_line(" ".join(words[: 4 * width].split()).replace('"', "'"), width)
    return f'"{line}"'


def decided(
    tx: Ledger, business: Business, since: str, known: Collection[str]
) -> Iterator[tuple[str | None, Item]]:
    """`known` has each name that the human has given or a task cites, in capitals."""
    for id in queries.settled_alone(tx, business.id, since):
        found = decision_queries.get(tx, id)
        cited = (found.requirement_ref or "").strip()
        name = (
            spending_queries.requirement_of(tx, business.id, task_of(business, found))
            or (cited if cited.upper() in known else None)
            or _in_hand(tx, business, found.raised_by_role, found.raised_by_run, found.at)
        )
        yield name, Item(business.id, "decision", id, found.closed_at or found.at, _outcome(found))


def guessed(
    tx: Ledger, reports: ReportStore, business: Business, since: str, known: Collection[str]
) -> Iterator[tuple[str | None, Item]]:
    """Those with most at stake come first."""
    numbered = [name for name in known if any(map(str.isdigit, name))]  # Others may be any word.
    guesses = queries.guesses(reports, business.id, since)
    for guess in sorted(guesses, key=lambda each: each.impact not in _GRAVE):
        mentioned = [name for name in numbered if names.is_mentioned(name, guess.subject[:1000])]
        name = _in_hand(tx, business, guess.role, guess.run, guess.at)
        if mentioned and (name or "").upper() not in mentioned:
            name = mentioned[0]
        stake = f", with {guess.impact} impact" if guess.impact in _GRAVE else ""
        words = f"{guess.role}{stake}: {said(guess.decision)}, on {said(guess.subject)}"
        yield name, Item(business.id, "report", guess.id, guess.at, words)


def task_of(business: Business, decision: Decision) -> str | None:
    """The whole reference, where its raiser may have given only a number."""
    given = (decision.task_ref or "").strip()
    project = business.project_of(given) or business.projects.get(decision.project or "")
    if given and project:
        return project.task_prefix + given.rpartition("/")[2].removeprefix("#")
    return given or None


def held_up(tx: Ledger, business: Business, role: str) -> dict[str | None, Decision]:
    """The role's open decisions, by the task that each holds up. None is for those about none."""
    found = {}
    for each in decision_queries.unclosed_for(tx, Actor(business, role), 0):
        if each.raised_by_role == role:
            in_hand, _ = _work_at(tx, business, role, each.raised_by_run, each.at)
            found[task_of(business, each) or in_hand] = each
    return found


def _in_hand(tx: Ledger, business: Business, role: str, run: str | None, at: str) -> str | None:
    task, name = _work_at(tx, business, role, run, at)
    return spending_queries.requirement_of(tx, business.id, task) or name


def _work_at(
    tx: Ledger, business: Business, role: str, run: str | None, at: str
) -> tuple[str | None, str | None]:
    """A task and a requirement, by the same rule as the cost of the role's tokens."""
    turn = spending_queries.turn_at(tx, run, epoch(at)) if run else None
    return turn or (spending_queries.in_hand(tx, business.id, role, at), None)


def _outcome(found: Decision) -> str:
    chosen = next(option for option in found.options if option.key == found.choice)
    asker = "the bus" if found.raised_by_role == BUS else found.raised_by_role
    if found.action:
        verb = "let" if chosen.approves else "did not let"
        return f"{found.closed_by} {verb} {asker} do {said(rendering.matter(found))}"
    who = asker if found.closed_by == asker else f"{found.closed_by}, asked by {asker}"
    return f"{who}: {said(chosen.text)}, on {said(found.question)}"
