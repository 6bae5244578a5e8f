"""The brief's part on each requirement: what landed, what waits and why, and what it cost."""

from collections.abc import Iterator

from mosaic_broker.config.model import Business
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.landing.lifecycle import Step
from mosaic_broker.landing.transitions import TRIES_BEFORE_TELLING
from mosaic_broker.requirements import queries as requirement_queries
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.spending import queries as spending_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.storage.store import timestamp
from mosaic_broker.supervision import choices, queries, stalls
from mosaic_broker.supervision.choices import said
from mosaic_broker.tasks import conflicts, dependencies, queue
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks.cards import Card
from mosaic_client import rendering
from mosaic_schema.briefs import Item, Landed, Progress
from mosaic_schema.decisions import Decision
from mosaic_schema.egress import Spent
from mosaic_schema.inert import one_line, short
from mosaic_schema.wire import HUMAN

_TITLE, _REASON = 60, 400


class _Parts(dict[str, Progress]):
    """By name in capitals. The empty name is for work under no requirement."""

    def __init__(self, tx: Ledger, business: str) -> None:
        self._business = business
        for version in requirement_queries.every(tx, business):
            part = self.under(version.ref)
            part.gist, part.dropped = rendering.gist(version.text, 100), version.dropped
            part.source = version.source

    def under(self, name: str | None) -> Progress:
        shown = one_line(name, _TITLE) if name else None
        new = Progress(self._business, shown, 0, 0, None, False, [], [], [], [], [], Spent())
        return self.setdefault((name or "").upper(), new)


def of(tx: Ledger, reports: ReportStore, business: Business, since: str) -> list[Progress]:
    """Of each requirement that is open, or was worked on. One with no task comes first."""
    parts = _Parts(tx, business.id)
    for ref, move in stalls.moves_on_requirements(tx, business):
        words = f"{_whom(tx, business, move.roles)} to {move.matter}"
        parts.under(ref).waiting.append(
            Item(business.id, move.kind, move.id, timestamp(move.at), f"Waits for {words}")
        )
    for item in _landed(tx, business, since):
        parts.under(spending_queries.requirement_of(tx, business.id, item.id)).landed.append(item)
    _add_tasks(tx, business, since, parts)
    for name, choice in choices.decided(tx, business, since, list(parts)):
        parts.under(name).decided.append(choice)
    for name, guess in choices.guessed(tx, reports, business, since, list(parts)):
        parts.under(name).guessed.append(guess)
    for name, spent in spending_queries.spent_by_requirement(tx, business.id, since).items():
        parts.under(name).spent = spending_queries.added(parts.under(name).spent, spent)
    current = [
        part
        for part in parts.values()
        if any((part.landed, part.waiting, part.ended, part.decided, part.guessed))
        or (part.requirement and part.spent.tokens)
    ]
    return sorted(
        current, key=lambda part: (not part.requirement, not part.waiting, part.tasks > 0)
    )


def title_of(tx: Ledger, business: Business, ref: str) -> str:
    card = task_queries.latest(tx, business.id, ref)
    return said(card.title if card else "", _TITLE)


def why_stuck(step: Step) -> str | None:
    if step.stage in ("blocked", "retrying", "refused"):
        return "cannot land: " + one_line((step.note or "").partition("\n")[0], _REASON)
    if step.pull and (step.stage == "overdue" or needs_a_person(step)):
        return f"cannot land: {one_line(step.note or '', _REASON)} {step.pull.url}"
    return None


def needs_a_person(step: Step) -> bool:
    """Whether a landing that `why_stuck` explains is unlikely to move without the human."""
    gave_trouble = step.stage == "retrying" and step.details.tries >= TRIES_BEFORE_TELLING
    is_awaited = bool(step.stage == "proposed" and step.pull and step.pull.awaits == "person")
    return step.stage in ("refused", "overdue") or gave_trouble or is_awaited


def why_blocked(tx: Ledger, business: Business, card: Card) -> str:
    reason = task_queries.why_blocked(tx, business.id, card.ref)
    return f"is blocked: {said(reason)}" if reason else "is blocked"


def _landed(tx: Ledger, business: Business, since: str) -> Iterator[Landed]:
    """Not what was undone since, or had nothing to merge. What landed again counts once."""
    flaky = {
        ref: body for _, ref, body in queries.events_since(tx, business.id, "landing.flaky", since)
    }
    arrivals = queries.events_since(tx, business.id, "landing.landed", since)
    latest = {(ref, body["candidate"]): (at, ref, body) for at, ref, body in arrivals}
    for at, ref, body in latest.values():
        step = landing.arrival_of(tx, business.id, ref, body["candidate"])
        if not step or step.stage == "undone" or not body["branch"]:
            continue
        item = Landed(business.id, "task", ref, at, "", step.view.commit or step.candidate)
        facts = [f"{short(item.commit)} on {body['branch']}"]
        if change := step.change:
            item.files, item.added, item.removed = change.file_count, change.added, change.removed
            item.suites = change.suites
            files = "1 file" if item.files == 1 else f"{item.files} files"
            facts.insert(0, f"{files}, +{item.added} -{item.removed}")
        review = queue.entry(tx, business.id, ref).rounds[step.round - 1]
        facts.append(f"reviewed by {review.reviewer}" if review.reviewer else "not reviewed")
        card = task_queries.latest(tx, business.id, ref)
        item.title = card.title if card else ""
        item.branch, item.reviewer = body["branch"], review.reviewer
        item.text = f"{title_of(tx, business, ref)}: {', '.join(facts)}"
        item.pull_request, item.differs = step.view.pull_request, step.details.differs
        if item.pull_request:
            item.text += f", through {item.pull_request}"
        if item.differs:
            item.text += ". What the forge merged is not the tree that the bus tested"
        if ref in flaky:
            item.flaky = flaky[ref]["excerpt"]
            item.text += f". Flaky, since it passed only on a second try: {item.flaky}"
        yield item


def _add_tasks(tx: Ledger, business: Business, since: str, parts: _Parts) -> None:
    undone = {
        ref: at for at, ref, _ in queries.events_since(tx, business.id, "landing.undone", since)
    }
    asked = {role: choices.held_up(tx, business, role) for role in business.roles}
    for project in business.projects.values():
        for card in task_queries.board(tx, business.id, project.task_prefix):
            part = parts.under(card.requirement_ref)
            state = task_queries.state_of(tx, business.id, card)
            step = landing.latest_step(tx, business.id, card.ref)
            is_undone = bool(step and step.stage == "undone")
            if state != "cancelled":
                part.tasks += 1
            if state == "done" and not is_undone:
                part.done += 1
            at = max(queries.last_change(tx, business.id, card.ref)[1], undone.get(card.ref, ""))
            if card.state != "done":
                items, words = part.waiting, _why(tx, business, card, asked)
                words = f"was undone, and {words}" if is_undone else words
            elif at < since or (state == "done" and step and step.has_landed and step.branch):
                continue
            elif state == "cancelled":
                items, words = part.ended, "was cancelled"
            elif step and is_undone:
                items, words = part.ended, "was undone"
                words += "" if step.details.undo else f". {step.note}"
            elif step and step.has_landed:
                items, words = part.ended, "was approved, with nothing to merge"
            else:
                items, words = part.ended, "was closed, and nothing landed for it"
            text = f"{said(card.title, _TITLE)} {words}"
            items.append(Item(business.id, "task", card.ref, at, text))


def _why(
    tx: Ledger, business: Business, card: Card, asked: dict[str, dict[str | None, Decision]]
) -> str:
    """What an open task is waiting for. `asked` has what `held_up` gives for each role."""
    step = queue.landing_of(tx, business.id, card, queue.entry(tx, business.id, card.ref))
    if step and (stuck := why_stuck(step)):
        return stuck
    if card.state == "blocked":
        return why_blocked(tx, business, card)
    if step and step.pull and step.stage == "proposed":
        return f"is approved. {one_line(step.note or '', _REASON)} {step.pull.url}"
    if step and step.stage in ("asked", "held"):
        need = "landing" if step.stage == "asked" else "tests' host"
        return f"waits for you to approve its {need}"
    if conflicts.open_conflict(tx, business.id, card.ref):
        return "waits, because the tracker and the bus disagree about it"
    roles, verb = stalls.next_on_task(tx, business, card) or ([], None)
    for role, decisions in asked.items():
        # One that does not name the task holds it up only if its raiser alone can move the task.
        decision = decisions.get(card.ref)
        if decision and (roles == [role] or choices.task_of(business, decision)):
            whom = _whom(tx, business, [decision.route_to])
            return f"waits for {whom} to answer {short(decision.id)}"
    if roles:
        return f"waits for {_whom(tx, business, roles)} to {verb} it"
    first = step.details.after if step and not step.is_over else []
    if others := first or dependencies.waiting_for(tx, business.id, card.ref):
        return "waits for task " + ", ".join(ref.rpartition("/")[2] for ref in others)
    return "is with the bus, to be tested or landed" if step else "is yours to do"


def _whom(tx: Ledger, business: Business, roles: list[str]) -> str:
    if HUMAN in roles:
        return "you"
    held = [role for role in roles if run_queries.holding_run(tx, business.id, role)]
    return " or ".join(held) if held else f"{roles[0]}, which has no run,"
