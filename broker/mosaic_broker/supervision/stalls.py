"""Who is to act next on each piece of open work, and which of those roles are doing nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from mosaic_broker.config.model import Business
from mosaic_broker.config.variables import seconds
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.requirements import names
from mosaic_broker.requirements import queries as requirement_queries
from mosaic_broker.requirements.queries import Version
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.runs import restarts, turns
from mosaic_broker.runs.status import state_of
from mosaic_broker.server.activity import Activity
from mosaic_broker.server.callers import Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_broker.supervision import choices, queries
from mosaic_broker.tasks import conflicts, dependencies, holdings, queue, reviews
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks.cards import Card
from mosaic_schema.inert import short
from mosaic_schema.mail import Message
from mosaic_schema.wire import HUMAN

_LOOKED_AT = 100


class Move(NamedTuple):
    #: Any one of them will do.
    roles: list[str]
    kind: str
    id: str
    #: It completes "The role is to".
    matter: str
    at: float
    #: It changes whenever the work has moved on.
    key: str
    project: str | None = None
    #: For a task, how `matter` starts.
    verb: str | None = None

    @property
    def needs_workspace(self) -> bool:
        return self.verb in ("work on", "review")


def moves_of(tx: Ledger, business: Business) -> Iterator[Move]:
    """What the bus itself is doing, such as a landing, is nobody's move."""
    for project in business.projects.values():
        for card in task_queries.board(tx, business.id, project.task_prefix):
            if found := next_on_task(tx, business, card):
                roles, verb = found
                kind = "review" if verb == "review" else "task"
                seq, at = _moved(tx, business, card)
                matter = f"{verb} task {card.ref} {delivery.cited(card.title, 80)}"
                key = f"{card.ref}@{seq}"
                yield Move(
                    roles, kind, card.ref, matter, epoch(at or tx.now), key, project.id, verb
                )
    yield from (move for _, move in moves_on_requirements(tx, business))
    for each in decision_queries.outlines(tx):
        if each.business == business.id and each.route_to != HUMAN:
            matter = f"answer decision {short(each.id)}"
            yield Move([each.route_to], "decision", each.id, matter, epoch(each.at), each.id)
    for role in business.roles:
        for seq in reversed(mail_queries.unread_from(tx, business.id, HUMAN, role, _LOOKED_AT)):
            if not mail_queries.was_delivered(tx, seq):
                message = mail_queries.at(tx, seq)
                matter = f"read the human's mail {short(message.id)}"
                yield Move([role], "mail", message.id, matter, epoch(message.at), message.id)
                break


def moves_on_requirements(tx: Ledger, business: Business) -> Iterator[tuple[str, Move]]:
    """By name, for each one that has no task, or was amended after its last task was closed."""
    lead, versions = business.lead, requirement_queries.every(tx, business.id)
    citing = requirement_queries.tasks_by_name(tx, business.id) if versions else {}
    for version in versions:
        ref, tasks = version.ref, citing.get(version.ref.upper(), [])
        states = {task.state for task in tasks} - {"cancelled"}
        if version.dropped or states - {"done"}:
            continue
        changes = (queries.last_change(tx, business.id, task.ref) for task in tasks)
        seq, at = max([(version.seq, version.at), *changes])
        if not states:
            matter = f"make a task for the requirement {ref}"
        elif seq == version.seq and lead != HUMAN:
            if queries.has_written_to_human(tx, business.id, lead, seq):
                continue
            matter = f"make a task for the amendment of {ref}, or tell the human that it needs none"
        else:
            continue
        move = Move([lead], "requirement", ref, matter, epoch(at), f"{ref}@{seq}")
        if message := _question_about(tx, business, version):
            matter = f"answer {lead} about {ref}, which has no task"
            move = Move([HUMAN], "mail", message.id, matter, epoch(message.at), message.id)
        yield ref, move


def _question_about(tx: Ledger, business: Business, version: Version) -> Message | None:
    """The arbiter's newest unread mail about a requirement. If its later mail has buried that, the
    move is the arbiter's again, so it is reminded and asks anew."""
    newest = mail_queries.unread_from(tx, business.id, business.lead, HUMAN, _LOOKED_AT)
    since = [seq for seq in newest if seq > version.seq]
    for message in mail_queries.answering_or_naming(tx, since, version.message, version.ref):
        is_reply = version.message and message.in_reply_to == version.message
        if is_reply or names.is_mentioned(version.ref, message.body):
            return message
    return None


def next_on_task(tx: Ledger, business: Business, card: Card) -> tuple[list[str], str] | None:
    """The roles that may act, and the verb for what they are to do."""
    if card.state == "done" or conflicts.open_conflict(tx, business.id, card.ref):
        return None
    lead, queued = [business.lead], queue.entry(tx, business.id, card.ref)
    step = queue.landing_of(tx, business.id, card, queued)
    if queued.approved:
        return None if step else ([queued.rounds[-1].requested_by], "request a new review of")
    if queued.in_review:
        if step and step.details.reviewers:  # The bus has yet to test it.
            return None
        return reviews.asked_before(tx, business, card.ref) or [HUMAN], "review"
    if card.state == "blocked":
        return None if holdings.is_passed_on(tx, business, card) else (lead, "unblock")
    if not queued.lock and (waiting := dependencies.waiting_for(tx, business.id, card.ref)):
        others = (task_queries.latest(tx, business.id, ref) for ref in waiting)
        given_up = any(not other or other.state == "done" for other in others)
        return (lead, "free or cancel") if given_up else None
    if card.assignee in business.roles:
        return [card.assignee], "work on"
    if card.assignee == HUMAN:
        return None
    return lead, "reassign" if card.assignee else "assign"  # Its role may have been renamed.


def _moved(tx: Ledger, business: Business, card: Card) -> tuple[int, str]:
    awaited = task_queries.comes_after(tx, business.id, card.ref)
    return max(queries.last_change(tx, business.id, ref) for ref in (card.ref, *awaited))


class Stall(NamedTuple):
    business: str
    role: str
    #: Oldest first. A run that hangs is stalled even with none.
    moves: list[Move]
    #: Since when nothing has moved, and how long that may last.
    since: float
    timeout: float
    why: str
    run: Run | None = None
    hangs: bool = False
    #: The tasks that it cannot move until its decisions are answered.
    held_up: frozenset[str | None] = frozenset()

    @property
    def episode(self) -> str:
        """It stays the same until the work moves on, also across a restart."""
        return self.moves[0].key if self.moves else "silence"

    @property
    def words(self) -> str:
        if not self.moves:
            return f"{self.role} {self.why}."
        rest = f", and {len(self.moves) - 3} more" if len(self.moves) > 3 else ""
        owed = "; ".join(move.matter for move in self.moves[:3])
        return f"{self.role} {self.why}. It is to {owed}{rest}."


def survey(tx: Ledger, business: Business, activities: Mapping[str, Activity]) -> list[Stall]:
    """Each role that is still now, however briefly. `activities` are by run."""
    still = {role: _stillness(tx, business, role, activities) for role in business.roles}
    running = {role for role, stall in still.items() if stall and stall.run}
    owed = defaultdict[str, list[Move]](list)
    for move in sorted(moves_of(tx, business), key=lambda move: move.at):
        movers = [still[role] for role in move.roles if role in still]
        if HUMAN not in move.roles and all(each and move.id not in each.held_up for each in movers):
            held = (role for role in move.roles if role in running)
            owed[next(held, move.roles[0])].append(move)
    return [
        found._replace(
            moves=owed[role],
            since=found.since if found.hangs else max(found.since, owed[role][0].at),
        )
        for role, found in still.items()
        if found and (owed[role] or found.hangs)
    ]


def _stillness(
    tx: Ledger, business: Business, role: str, activities: Mapping[str, Activity]
) -> Stall | None:
    """None if the role is at work, has a wake-up due, or cannot go on without the human."""
    seat = business.seat(role)
    timeout = seconds(seat.settings.stall_after)
    if not (run := run_queries.holding_run(tx, business.id, role)):
        last = run_queries.latest_run(tx, business.id, role)
        if last and seat.settings.restart and restarts.due_at(tx, last) is not None:
            return None
        since = epoch(run_queries.last_change_of_hands(tx, business.id, role)) if last else 0
        return Stall(business.id, role, [], since, timeout, "has no run")
    seen = activities.get(run.id) or Activity()
    if run_queries.is_paused(tx, run) or turns.pending(tx, run):  # The human knows of both.
        return None
    state, note = state_of(
        tx, run, seat, replace(seen, stall=None), headless=run_queries.is_headless(tx, run)
    )
    if state == "stalled":
        # A plain command need never call the bus, so its silence alone says nothing.
        hangs = run.harness != "command"
        return Stall(business.id, role, [], seen.at, timeout, "gives no sign of life", run, hangs)
    has_asked = state == "waiting" and not seen.note
    held_up = frozenset(choices.held_up(tx, business, role) if has_asked else ())
    if None in held_up or (state == "limited" and not seen.note):
        return None
    why = f"is {state}, {note}" if note and not held_up else "is idle"
    return Stall(business.id, role, [], seen.worked_at, timeout, why, run, held_up=held_up)
