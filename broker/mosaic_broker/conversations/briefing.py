"""What a turn tells its agent, and where the role's clone is to be for it."""

from mosaic_broker.conversations import agenda
from mosaic_broker.conversations.queries import Turn
from mosaic_broker.git import queries as git_queries
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.requirements import reading as requirements
from mosaic_broker.runs import wakes
from mosaic_broker.server.callers import Holder
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import holdings, queue
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks.cards import Card
from mosaic_client import rendering
from mosaic_schema.activity import GitTarget, TurnOrder
from mosaic_schema.inert import inert, quoted
from mosaic_schema.mail import Message

_NEWS_BYTES, _EARLIER_BYTES, _EARLIER = 4000, 6000, 6
_REPLACED = (
    "An earlier try at this turn failed, and its conversation is gone. Look at what is done "
    "already, and carry on from there."
)


def order(tx: Ledger, caller: Holder, id: int, turn: Turn, held: str, start: str) -> TurnOrder:
    """`held` is what the role holds, and `start` what came of starting the task."""
    card = task_queries.latest(tx, caller.business.id, turn.task) if turn.task else None
    lines = [topic(tx, caller, turn), start, _lacking_workspace(tx, caller, card)]
    if turn.again:
        lines.append(wakes.AGAIN if turn.conversation else _REPLACED)
    given = [mail_queries.at(tx, seq) for seq in turn.mail]
    if not turn.task:
        lines.append(held)
    return TurnOrder(
        id,
        "\n".join(filter(None, lines)),
        _background(tx, caller, card, given),
        _mail(tx, given),
        turn.conversation,
        _git_target(tx, caller, card) if card else None,
    )


def topic(tx: Ledger, caller: Holder, turn: Turn) -> str:
    if not turn.task:
        return "Mosaic Bus: this turn is about no single task."
    if not (card := task_queries.latest(tx, caller.business.id, turn.task)):
        return f"Mosaic Bus: this turn is about task {turn.task}, which has been deleted."
    state = task_queries.state_of(tx, caller.business.id, card)
    owner = "you" if card.assignee == caller.role else card.assignee or "nobody"
    return (
        f"Mosaic Bus: this turn is about task {card.ref} {delivery.cited(card.title)}, which is "
        f"{state} and assigned to {owner}. Any other task gets a turn of its own."
    )


def _lacking_workspace(tx: Ledger, caller: Holder, card: Card | None) -> str:
    project = caller.business.project_of(card.ref) if card else None
    if not (card and project) or project.id == caller.run.project:
        return ""
    words = f"It belongs to the project {project.id}, and your workspace to {caller.run.project}."
    if holdings.duty_of(tx, caller, card.ref) in ("work", "review"):
        words += " This run was not detached, so the bus cannot move it there. Tell the human."
    return words


def _mail(tx: Ledger, given: list[Message]) -> str:
    news = [message for message in given if agenda.needs_nothing(tx, message)]
    parts = []
    if own := [message for message in given if message not in news]:
        parts += [wakes.PREFACE, rendering.mail(own)]
    if news:
        parts += ["News, which needs nothing from you:", rendering.mail_within(news, _NEWS_BYTES)]
    return "\n\n".join(parts)


def _background(tx: Ledger, caller: Holder, card: Card | None, given: list[Message]) -> str:
    """What a conversation that starts now has missed."""
    seqs = {message.seq for message in given}
    if card:
        mail = list(mail_queries.about(tx, "task_ref", card.ref))
    else:
        mail = mail_queries.lately_about_no_task(tx, caller, _EARLIER + len(seqs))
    mail = [each for each in mail if each.business == caller.business.id]
    mine = [each for each in mail if each.to_role == caller.role]
    openers = [each for each in mine if each.class_ == "ASSIGNMENT"]
    openers += [each for each in mine if each.class_ == "REVIEW-REQUEST"][-1:]
    whole = [each for each in openers[-2:] if each.seq not in seqs]
    rest = [
        each
        for each in mail
        if each.seq not in seqs
        and each not in openers
        and (each.from_role == caller.role or (each in mine and _was_had(tx, each)))
    ]
    parts = []
    if card and not openers:
        parts.append(f"It is for the requirement {delivery.cited(card.requirement_ref or '')}.")
        if card.description:
            parts.append(f"The task says:\n{quoted(card.description)}")
    if whole or rest:
        parts.append("Earlier mail, for background:")
        if whole:
            parts.append(rendering.mail(whole))
        if rest:
            parts.append(rendering.mail_within(rest[-_EARLIER:], _EARLIER_BYTES))
    words = requirements.attachment(tx, caller.business.id, card.requirement_ref) if card else None
    if words and not any(
        each.requirement_at and each.body.endswith(words) for each in given + whole
    ):
        parts.append(inert(words))  # No mail has brought it, or it was amended since.
    return "\n\n".join(parts)


def _was_had(tx: Ledger, message: Message) -> bool:
    return mail_queries.is_read(tx, message.seq) or mail_queries.was_delivered(tx, message.seq)


def _git_target(tx: Ledger, caller: Holder, card: Card) -> GitTarget | None:
    project = caller.project
    if not card.ref.startswith(project.task_prefix) or not project.is_repository:
        return None
    queued = queue.entry(tx, caller.business.id, card.ref)
    last, base = queued.rounds[-1] if queued.rounds else None, project.settings.landing_branch
    key = f"{card.ref}@{len(queued.rounds)}"
    if last and holdings.duty_of(tx, caller, card.ref) == "review":
        return None if last.nothing_to_merge else GitTarget(key, base, commit=last.candidate)
    if card.assignee != caller.role or card.state in ("todo", "done"):
        return None
    branch = f"task-{card.ref.removeprefix(project.task_prefix)}"
    step = landing.latest_step(tx, caller.business.id, card.ref)
    if last and step and step.stage in ("landed", "undone"):
        key, branch = f"{key}-reopened", f"{branch}-round-{len(queued.rounds) + 1}"
    elif last and last.branch:
        return GitTarget(key, base, last.branch)
    pushes = git_queries.moves_of(tx, caller.business.id, project.id, f"refs/heads/{branch}")
    return GitTarget(key, base, branch, is_new=not pushes)
