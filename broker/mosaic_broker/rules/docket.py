"""Stores decisions and reads their state. Who may raise or close one is settled elsewhere."""

from collections.abc import Iterator
from typing import Any

import msgspec

from mosaic_broker.rules import lookup, post
from mosaic_broker.rules.callers import Actor, Holder
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import candidates
from mosaic_broker.storage.store import new_id
from mosaic_schema.actions import ActionClass, Domain
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.errors import TooManyDecisions
from mosaic_schema.limits import OPEN_DECISIONS_PER_ROLE
from mosaic_schema.wire import BUS, HUMAN

#: Touched whenever a decision opens or closes.
DECISIONS = "decisions"

APPROVE_OR_DENY = [Option("approve", "Allow it", approves=True), Option("deny", "Refuse it")]

_FROM = "FROM decisions d LEFT JOIN decision_events c ON c.decision = d.id AND c.op != 'seen'"
_SELECT = f"""
    SELECT d.seq, d.id, d.at, business, project, raised_by_role, raised_by_run, class, action,
        target, route_to, question, options, recommendation, task_ref, requirement_ref,
        supersedes, expires_at,
        CASE
            WHEN c.op IS NULL THEN iif(expires_at <= :now, 'expired', 'open')
            WHEN c.op != 'resolved' THEN c.op
            WHEN action IS NULL THEN 'answered'
            WHEN NOT c.approves THEN 'denied'
            WHEN EXISTS (SELECT 1 FROM standing_approvals
                WHERE decision = d.id AND op = 'withdrawn') THEN 'withdrawn'
            WHEN (SELECT count(*) FROM approval_uses WHERE decision = d.id) >= ifnull(
                (SELECT uses FROM standing_approvals WHERE decision = d.id), 1) THEN 'spent'
            WHEN c.lapses_at <= :now THEN 'lapsed'
            ELSE 'approved'
        END,
        EXISTS (SELECT 1 FROM decision_events WHERE decision = d.id AND op = 'seen'),
        c.at, c."by", c.choice, c.note, c.lapses_at
    {_FROM}
"""
_UNCLOSED = f"d.seq IN ({candidates('open_decisions', 'decisions')}) AND c.op IS NULL"


def select(tx: Ledger, where: str, **bindings: Any) -> Iterator[Decision]:
    for row in tx.scan(f"{_SELECT} WHERE {where}", bindings | {"now": tx.now}):
        fields = dict(zip(Decision.__struct_fields__, row, strict=True))
        fields["options"] = msgspec.json.decode(fields["options"], type=list[Option])
        fields["seen"] = bool(fields["seen"])
        yield Decision(**fields)


def get(tx: Ledger, id: str) -> Decision:
    (decision,) = select(tx, "d.id = :id", id=id)
    return decision


def find(tx: Ledger, reader: Actor | None, prefix: str) -> Decision:
    """A role finds the decisions of its business. None finds any."""
    rows = lookup.starting_with(
        tx,
        "SELECT id FROM decisions WHERE ifnull(business = :business, 1)",
        prefix,
        business=reader and reader.business.id,
    )
    return get(tx, lookup.only([id for (id,) in rows], prefix, "decision", "the open decisions"))


def unclosed(tx: Ledger, where: str = "1", **bindings: Any) -> Iterator[Decision]:
    """Decisions with no closing row, oldest first. That includes any that have just expired."""
    return select(tx, f"{_UNCLOSED} AND {where} ORDER BY d.seq", **bindings)


def glance(tx: Ledger, columns: str, where: str = "1", **bindings: Any) -> list[Any]:
    """Some columns of the unclosed decisions, without the texts, which may be long."""
    query = f"SELECT {columns} {_FROM} WHERE {_UNCLOSED} AND {where}"
    return tx.rows(query, bindings)


def count_open(tx: Ledger, where: str = "1", **bindings: Any) -> int:
    return int(glance(tx, "count(*)", where, **bindings)[0][0])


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
    class_: ActionClass,
    route_to: str,
    question: str,
    options: list[Option],
    **columns: str | None,
) -> Decision:
    """Stores a decision, and tells whoever must answer it."""
    if isinstance(raiser, Holder) and route_to != raiser.role:
        _require_room(tx, raiser)
    id = new_id()
    project = raiser.project.id if isinstance(raiser, Holder) else None
    tx.append(
        "decisions",
        id=id,
        business=raiser.business.id,
        raised_by_role=raiser.role,
        raised_by_run=raiser.run_id,
        route_to=route_to,
        question=question,
        options=msgspec.json.encode(options).decode(),
        **{"class": class_, "project": project} | columns,
    )
    tx.topics.add(DECISIONS)
    decision = get(tx, id)
    if route_to != raiser.role:
        keys = ", ".join(option.key for option in options)
        body = f"{raiser.role} needs decision {id}: {_matter(decision)}\nThe options are {keys}."
        post.notify(tx, raiser, route_to, "DECISION", body, decision=id, task_ref=decision.task_ref)
    return decision


def approve_at_once(
    tx: Ledger, human: Actor, question: str, action: str, target: str, **closing: str | None
) -> Decision:
    """A decision that the human raises and approves in one step."""
    asked = enter(
        tx, human, "gated", HUMAN, question, APPROVE_OR_DENY, action=action, target=target
    )
    return close(tx, human, asked, "resolved", choice="approve", approves=1, **closing)


def mark(tx: Ledger, by: Actor, decision: Decision, op: str, **columns: str | int | None) -> None:
    via = {HUMAN: "cli", BUS: "bus"}.get(by.role, "agent")
    fields = {"by": by.role, "by_run": by.run_id, "via": via} | columns
    tx.append("decision_events", decision=decision.id, op=op, **fields)


def close(
    tx: Ledger, by: Actor, decision: Decision, op: str, **columns: str | int | None
) -> Decision:
    mark(tx, by, decision, op, **columns)
    tx.topics.update((DECISIONS, decision.id))
    # To answer is to acknowledge the request. And the human needs no notice of a closed one.
    query = "SELECT seq, to_role FROM messages WHERE decision = ? AND to_role IN (?, 'human')"
    for seq, reader in tx.rows(query, (decision.id, by.role)):
        post.mark_read(tx, by.run_id if reader == by.role else None, seq, op)
    return get(tx, decision.id)


def tell_raiser(tx: Ledger, by: Actor, decision: Decision, advice: str = "") -> None:
    if decision.raised_by_role in (by.role, BUS):
        return
    outcome = f"{decision.state} by {by.role}" if decision.choice else decision.state
    lines = [
        f"Decision {decision.id} is {outcome}: {_matter(decision)}",
        f"The choice is {decision.choice}." if decision.state == "answered" else "",
        f"Note from {by.role}: {post.cited(decision.note)}" if decision.note else "",
        advice,
    ]
    body = "\n".join(filter(None, lines))
    links = {"decision": decision.id, "task_ref": decision.task_ref}
    post.notify(tx, by, decision.raised_by_role, "DECISION", body, **links)


def _require_room(tx: Ledger, raiser: Holder) -> None:
    where = "business = :business AND raised_by_role = :role"
    if (
        count_open(tx, where, business=raiser.business.id, role=raiser.role)
        >= OPEN_DECISIONS_PER_ROLE
    ):
        raise TooManyDecisions(
            f"{raiser.role} has {OPEN_DECISIONS_PER_ROLE} open decisions. "
            "Wait for answers, or withdraw some."
        )


def _matter(decision: Decision) -> str:
    if decision.action:
        return f"{decision.action} on {post.cited(decision.target or '')}"
    return post.cited(decision.question)
