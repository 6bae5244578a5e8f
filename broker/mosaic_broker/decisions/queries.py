"""The SQL of decisions, their approvals and the uses of those."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from mosaic_broker.decisions import endings, lifecycle
from mosaic_broker.server import lookup
from mosaic_broker.server.callers import Actor
from mosaic_broker.server.queries import NO_OUTCOME, starting_with
from mosaic_broker.storage.ledger import RESTORED, Ledger
from mosaic_broker.storage.pending import candidates
from mosaic_schema.decisions import Decision, DecisionKind, Option
from mosaic_schema.git import Changeset
from mosaic_schema.standing import Standing

# Rows from before format 8 have no kind. It is told from what no agent could write: the raiser, and
# the first words of the question, which for an agent's own request were always "May ROLE do".
_KIND = """ifnull(d.kind, CASE
    WHEN d.raised_by_role = 'bus' THEN CASE ifnull(d.action, d.options ->> '$[0].key')
        WHEN 'git.merge.protected' THEN 'landing'
        WHEN 'policy.change' THEN 'landing-host'
        WHEN 'tracker' THEN 'conflict'
        WHEN 'continue' THEN 'rounds'
        ELSE 'stall' END
    WHEN d.action IS NULL THEN 'question'
    WHEN EXISTS (SELECT 1 FROM standing_approvals WHERE decision = d.id) THEN 'standing'
    WHEN d.action = 'role.launch' THEN 'launch'
    WHEN d.action = 'role.revoke' THEN 'revoke'
    WHEN d.action = 'policy.change'
        AND instr(d.question, 'May ' || d.raised_by_role || ' reach ') = 1 THEN 'host'
    WHEN d.action = 'spend' AND instr(d.question, 'Today''s cap for ') = 1 THEN 'cap'
    ELSE 'approval' END)"""
# A restore ends every approval, since it may have been spent or withdrawn after the backup.
_LAPSES_AT = f"""(SELECT min(c.lapses_at, ifnull(min(at), c.lapses_at))
    FROM meta WHERE key = '{RESTORED}' AND seq > c.seq)"""
_FROM = "FROM decisions d LEFT JOIN decision_events c ON c.decision = d.id AND c.op != 'seen'"
#: The fields of a `Decision`, then those of `lifecycle.Facts`, then the closing row's `seq`.
_SELECT = f"""
    SELECT d.seq, d.id, d.at, business, project, raised_by_role, raised_by_run, class, action,
        target, route_to, question, options, recommendation, task_ref, requirement_ref,
        supersedes, expires_at, NULL,
        EXISTS (SELECT 1 FROM decision_events WHERE decision = d.id AND op = 'seen'),
        c.at, c."by", c.choice, c.note, {_LAPSES_AT}, {_KIND}, change, NULL, NULL,

        action IS NULL, c.op, c.approves, expires_at, {_LAPSES_AT},
        EXISTS (SELECT 1 FROM standing_approvals WHERE decision = d.id AND op = 'withdrawn'),
        ifnull((SELECT uses FROM standing_approvals WHERE decision = d.id), 1)
            - (SELECT count(*) FROM approval_uses WHERE decision = d.id)
            - iif(c.approves, (SELECT count(*) FROM effects f, json_each(details, '$.approvals')
                WHERE {NO_OUTCOME} AND value = d.id), 0),
        c.seq
    {_FROM}
"""
_UNCLOSED = f"d.seq IN ({candidates('open_decisions', 'decisions')}) AND c.op IS NULL"
_RAISED_BY = "ifnull(business = :business, 1) AND ifnull(raised_by_role = :role, 1)"


class Outline(NamedTuple):
    """An unclosed decision without its texts, which may be long."""

    id: str
    at: str
    business: str
    raised_by_role: str
    route_to: str
    expires_at: str | None
    project: str | None
    action: str | None


def select(tx: Ledger, where: str, **bindings: Any) -> Iterator[Decision]:
    for row in tx.scan(f"{_SELECT} WHERE {where}", bindings):
        fields = dict(zip(Decision.__struct_fields__, row, strict=False))
        now = tx.latest_since(row[-1]) if row[-1] else tx.now
        fields["state"] = lifecycle.state_of(lifecycle.Facts(*row[len(fields) : -1]), now)
        fields["options"] = msgspec.json.decode(fields["options"], type=list[Option])
        if fields["change"]:
            fields["change"] = msgspec.json.decode(fields["change"], type=Changeset)
        fields["seen"] = bool(fields["seen"])
        decision = Decision(**fields)
        if decision.kind == "landing" and decision.state != "open":
            decision.outcome, decision.outcome_note = endings.of(
                decision, _steps_after(tx, decision)
            )
        yield decision


def _steps_after(tx: Ledger, decision: Decision) -> list[endings.Step]:
    """Of the candidate that a landing's decision is about."""
    ref, candidate, *_ = [*(decision.target or "").split(), "", ""]
    rows = tx.rows(
        "SELECT stage, decision, note, details -> 'undo' NOT NULL FROM landings "
        "WHERE business = ? AND ref = ? AND seq > ? AND candidate = ? ORDER BY seq",
        (decision.business, ref, decision.seq, candidate),
    )
    return [endings.Step(*row) for row in rows]


def about_landings_of(tx: Ledger, business: str, ref: str) -> list[Decision]:
    notices = "SELECT decision FROM messages WHERE task_ref = :ref AND business = :business"
    where = f"d.id IN ({notices}) AND {_KIND} = 'landing'"
    return list(select(tx, where, business=business, ref=ref))


def get(tx: Ledger, id: str) -> Decision:
    (decision,) = select(tx, "d.id = :id", id=id)
    return decision


def kind_of(tx: Ledger, id: str) -> DecisionKind:
    kind: DecisionKind = tx.value(f"SELECT {_KIND} FROM decisions d WHERE id = ?", (id,))
    return kind


def text_of_option(tx: Ledger, id: str, key: str) -> str:
    query = "SELECT value ->> 'text' FROM decisions d, json_each(options) WHERE d.id = ?"
    return str(tx.value(f"{query} AND value ->> 'key' = ?", (id, key)))


def find(tx: Ledger, reader: Actor | None, prefix: str) -> Decision:
    """A role finds the decisions of its business. None finds any."""
    query = "SELECT id FROM decisions WHERE ifnull(business = :business, 1)"
    rows = starting_with(tx, query, prefix, business=reader and reader.business.id)
    return get(tx, lookup.only([id for (id,) in rows], prefix, "decision", "the open decisions"))


def latest_request(
    tx: Ledger, asker: Actor, kind: DecisionKind, project: str, action: str, target: str
) -> Decision | None:
    where = (
        "business = :business AND raised_by_role = :role AND action = :action "
        f"AND target = :target AND project = :project AND {_KIND} = :kind "
        "ORDER BY d.seq DESC LIMIT 1"
    )
    wanted = {"business": asker.business.id, "role": asker.role, "action": action, "target": target}
    found = list(select(tx, where, kind=kind, project=project, **wanted))
    return found[0] if found else None


# Unclosed decisions have no closing row. That includes any that have just expired.


def unclosed_for(tx: Ledger, reader: Actor | None, after: int) -> Iterator[Decision]:
    """Those that the reader raised or must answer, oldest first. For None, all."""
    where = "ifnull(business = :business AND :role IN (raised_by_role, route_to), 1)"
    scope = {"business": reader and reader.business.id, "role": reader and reader.role}
    return select(
        tx, f"{_UNCLOSED} AND d.seq > :after AND {where} ORDER BY d.seq", after=after, **scope
    )


def unclosed_from(
    tx: Ledger, business: str, role: str, *kinds: DecisionKind, task: str | None = None
) -> list[Decision]:
    where = (
        f"{_UNCLOSED} AND {_RAISED_BY} AND iif(:task IS NULL, 1, task_ref = :task) ORDER BY d.seq"
    )
    raised = select(tx, where, business=business, role=role, task=task)
    return [decision for decision in raised if decision.kind in kinds]


def count_open(tx: Ledger, business: str | None = None, raiser: str | None = None) -> int:
    query = f"SELECT count(*) {_FROM} WHERE {_UNCLOSED} AND {_RAISED_BY}"
    return int(tx.value(query, {"business": business, "role": raiser}))


def outlines(tx: Ledger) -> list[Outline]:
    columns = "d.id, d.at, business, raised_by_role, route_to, expires_at, project, action"
    return [Outline(*row) for row in tx.rows(f"SELECT {columns} {_FROM} WHERE {_UNCLOSED}")]


def was_seen_by(tx: Ledger, decision: str, role: str) -> bool:
    query = """SELECT 1 FROM decision_events WHERE decision = ? AND op = 'seen' AND "by" = ?"""
    return bool(tx.value(query, (decision, role)))


def carried_out_on(tx: Ledger, decision: str, role: str) -> str | None:
    """The target on which the daemon itself spent the role's approval."""
    query = "SELECT target FROM approval_uses WHERE decision = ? AND role = ? AND run IS NULL"
    target: str | None = tx.value(query, (decision, role))
    return target


def standing(tx: Ledger, id: str) -> Standing | None:
    row = tx.row(
        "SELECT role, uses, until, also, (SELECT count(*) FROM approval_uses WHERE decision = ?1) "
        "FROM standing_approvals WHERE decision = ?1 AND op = 'granted'",
        (id,),
    )
    if row is None:
        return None
    role, uses, until, also, used = row
    decision = get(tx, id)
    action, target = decision.action or "", decision.target or ""
    return Standing(
        id,
        decision.business,
        role,
        action,
        target,
        uses,
        used,
        until,
        decision.state,
        also and msgspec.json.decode(also),
    )


def standing_in_force(tx: Ledger, business: str) -> list[Standing]:
    """The one that ends first comes first."""
    granted = tx.rows(
        "SELECT decision FROM standing_approvals "
        "WHERE until > ? AND op = 'granted' AND business = ? ORDER BY until",
        (tx.now, business),
    )
    found = (standing(tx, id) for (id,) in granted)
    return [each for each in found if each and each.state == "approved"]
