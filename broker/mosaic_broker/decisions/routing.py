"""Takes a decision to whoever must answer it, and its outcome back."""

import msgspec

from mosaic_broker.decisions import queries
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.passkeys import keys
from mosaic_broker.server import effects
from mosaic_broker.server.callers import Actor, Holder
from mosaic_broker.server.effects import Effect
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import new_id
from mosaic_schema.actions import ActionClass, Domain
from mosaic_schema.decisions import Decision, DecisionKind, Option
from mosaic_schema.errors import TooManyDecisions
from mosaic_schema.git import Changeset
from mosaic_schema.inert import short
from mosaic_schema.limits import OPEN_DECISIONS_PER_ROLE
from mosaic_schema.wire import BUS, HUMAN

#: Touched whenever a decision opens or closes.
DECISIONS = "decisions"

#: The kinds in which a role asks for an action of its own. Only these can be cited in a call, or
#: be covered by a standing approval.
ACTION_REQUESTS: tuple[DecisionKind, ...] = ("approval", "launch", "revoke")
#: The kinds that the bus raises in a role's name. They have bounds of their own.
RAISED_FOR_A_ROLE: tuple[DecisionKind, ...] = ("host", "cap")

#: How much of a question its notices repeat.
_QUOTED = 2000

APPROVE_OR_DENY = [Option("approve", "Allow it", approves=True), Option("deny", "Refuse it")]


def arbiter_for(raiser: Holder, domain: Domain) -> str:
    """The domain's arbiter. A request of their own goes to the other, and failing that up."""
    arbiters = raiser.business.arbiters
    if arbiters.get(domain) == raiser.role:
        domain = "technical" if domain == "delivery" else "delivery"
    role = arbiters.get(domain)
    if role is None or role == raiser.role:
        return HUMAN
    qualified = raiser.project.seat(role).class_of("decision.resolve.technical") == "within-role"
    return role if domain == "delivery" or qualified else HUMAN


def enter(
    tx: Ledger,
    raiser: Actor,
    kind: DecisionKind,
    class_: ActionClass,
    route_to: str,
    question: str,
    options: list[Option],
    change: Changeset | None = None,
    **columns: str | None,
) -> Decision:
    """Stores a decision, and tells whoever must answer it."""
    if isinstance(raiser, Holder) and route_to != raiser.role and kind not in RAISED_FOR_A_ROLE:
        _require_room(tx, raiser)
    id = new_id()
    project = raiser.project.id if isinstance(raiser, Holder) else None
    tx.append(
        "decisions",
        id=id,
        kind=kind,
        business=raiser.business.id,
        raised_by_role=raiser.role,
        raised_by_run=raiser.run_id,
        route_to=route_to,
        question=question,
        options=msgspec.json.encode(options).decode(),
        change=msgspec.json.encode(change).decode() if change else None,
        **{"class": class_, "project": project} | columns,
    )
    tx.topics.add(DECISIONS)
    decision = queries.get(tx, id)
    if route_to != raiser.role:
        keys = ", ".join(option.key for option in options)
        body = f"{raiser.role} needs decision {id}:{_matter(decision)}\nThe options are {keys}."
        delivery.notify(
            tx, raiser, route_to, "DECISION", body, decision=id, task_ref=decision.task_ref
        )
    return decision


def approve_at_once(
    tx: Ledger,
    human: Actor,
    kind: DecisionKind,
    question: str,
    action: str,
    target: str,
    **closing: str | None,
) -> Decision:
    """A decision that the human raises and approves in one step."""
    asked = enter(
        tx, human, kind, "gated", HUMAN, question, APPROVE_OR_DENY, action=action, target=target
    )
    return close(tx, human, asked, "resolved", choice="approve", approves=1, **closing)


def mark(tx: Ledger, by: Actor, decision: Decision, op: str, **columns: str | int | None) -> None:
    via = by.via or {HUMAN: "cli", BUS: "bus"}.get(by.role, "agent")
    fields = {"by": by.role, "by_run": by.run_id, "via": via} | columns
    tx.append("decision_events", decision=decision.id, op=op, **fields)


def close(
    tx: Ledger, by: Actor, decision: Decision, op: str, **columns: str | int | None
) -> Decision:
    if by.role == HUMAN and columns.get("approves"):
        keys.require_for(tx, by, decision.action)
    mark(tx, by, decision, op, **columns)
    tx.topics.update((DECISIONS, decision.id))
    update_posts(tx, decision)
    # Nobody needs the request for an answer any more.
    for seq, reader in mail_queries.notices_of(tx, decision.id, decision.route_to):
        delivery.mark_read(tx, by.run_id if reader == by.role else None, seq, op)
    return queries.get(tx, decision.id)


def tell_raiser(tx: Ledger, by: Actor, decision: Decision, advice: str = "") -> None:
    if decision.raised_by_role in (by.role, BUS):
        return
    outcome = f"{decision.state} by {by.role}" if decision.choice else decision.state
    choice = f"The choice is {decision.choice}." if decision.choice else "The note is the answer."
    lines = [
        f"Decision {decision.id} is {outcome}:{_matter(decision)}",
        choice if decision.state == "answered" else "",
        f"Note from {by.role}:{delivery.passage(decision.note)}" if decision.note else "",
        advice,
    ]
    body = "\n".join(filter(None, lines))
    links = {"decision": decision.id, "task_ref": decision.task_ref}
    carried_out = decision.kind in ("launch", "revoke") and decision.state == "approved"
    delivery.notify(tx, by, decision.raised_by_role, "DECISION", body, news=carried_out, **links)


def _require_room(tx: Ledger, raiser: Holder) -> None:
    if queries.count_open(tx, raiser.business.id, raiser.role) >= OPEN_DECISIONS_PER_ROLE:
        raise TooManyDecisions(
            f"{raiser.role} has {OPEN_DECISIONS_PER_ROLE} open decisions. "
            "Wait for answers, or withdraw some."
        )


def _matter(decision: Decision) -> str:
    if decision.action:
        return f" {decision.action} on {delivery.cited(decision.target or '')}"
    is_long = len(decision.question) > _QUOTED
    return delivery.passage(decision.question[:_QUOTED] + ("…" if is_long else ""))


class UpdatePost(Effect, frozen=True):
    """Shows in Discord that a decision has closed."""

    business: str
    decision: str

    @property
    def lane(self) -> str:
        return f"discord {self.business}"

    @property
    def matter(self) -> str:
        return f"updating decision {short(self.decision)} in Discord"


def update_posts(tx: Ledger, decision: Decision) -> None:
    if mail_queries.posts_about(tx, decision.id):
        effects.add(tx, decision.business, UpdatePost(decision.business, decision.id))
