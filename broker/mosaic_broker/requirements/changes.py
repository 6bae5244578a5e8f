"""Adds, amends and drops a requirement, and tells the roles that it concerns."""

import re
from collections.abc import Mapping
from typing import Literal

from mosaic_broker.mail import delivery, messages
from mosaic_broker.requirements import names, queries, reading
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import InvalidParameter, ListTooLong
from mosaic_schema.mail import Instruct, Instructed
from mosaic_schema.requirements import (
    AddRequirement,
    AmendRequirement,
    RequirementChanged,
    storable,
)
from mosaic_schema.wire import HUMAN

_NAME_CHARACTERS, _IN_ONE_MAIL = 60, 100
_NUMBERED = re.compile(r"REQ-([0-9]{1,9})(?![0-9])", re.IGNORECASE)


def add(tx: Ledger, human: Human, request: AddRequirement) -> RequirementChanged:
    by, text = human.within(request.business), storable(request.text)
    ref = _checked(request.ref) if request.ref else _name_for(tx, by.business.id, text)
    before = queries.latest(tx, by.business.id, ref)
    if before and not before.dropped:
        raise InvalidParameter(
            f"There is already a requirement {before.ref}. Amend that one, or give another name.",
            parameter="ref",
        )
    changed = _store(tx, by, before.ref if before else ref, "added", text, {})
    events.human_input(tx, human, "instruction", "requirement add", by.business.id, changed.ref)
    return changed


def amend(tx: Ledger, human: Human, request: AmendRequirement) -> RequirementChanged:
    by, text = human.within(request.business), storable(request.text)
    before = reading.require(tx, by.business.id, request.ref)
    if before.dropped:
        message = f"{before.ref} is dropped. To bring it back, add it again under that name."
        raise InvalidParameter(message, parameter="ref")
    if text == before.text:
        return RequirementChanged(before.ref, "unchanged", [])
    changed = _store(tx, by, before.ref, "amended", text, {}, before.source)
    events.human_input(tx, human, "instruction", "requirement amend", by.business.id, before.ref)
    return changed


def copy(tx: Ledger, bus: Actor, ref: str, text: str, source: str) -> bool:
    """Adds or amends one from the issue at `source`. Returns whether that changed anything."""
    before = queries.latest(tx, bus.business.id, ref)
    if not before or before.dropped:
        _store(tx, bus, ref, "added", text, {}, source)
    elif text != before.text:
        _store(tx, bus, ref, "amended", text, {}, source)
    else:
        return False
    return True


def drop(tx: Ledger, by: Actor, ref: str, reason: str | None) -> RequirementChanged:
    """Its tasks are the caller's to end."""
    before, lead = reading.require(tx, by.business.id, ref), by.business.lead
    if before.dropped:
        return RequirementChanged(before.ref, "unchanged", [])
    for notice in queries.notices_of(tx, by.business.id, before.ref):
        delivery.mark_read(tx, None, notice, "dropped")
    told = [] if lead == HUMAN else [lead]
    for role in told:
        body = f"The human has dropped the requirement {before.ref}, with its open tasks."
        body += f" The reason:{delivery.passage(reason)}" if reason else ""
        delivery.notify(tx, by, role, "INFO", body, news=True)
    kept = {"ref": before.ref, "text": before.text, "source": before.source}
    tx.append("requirements", business=by.business.id, op="dropped", **kept)
    events.record(tx, by, "requirement.dropped", before.ref, reason=reason)
    return RequirementChanged(before.ref, "dropped", told)


def instruct(tx: Ledger, human: Human, request: Instruct) -> Instructed:
    """Sends the human's mail. What it says under a name that exists is added to that text."""
    by, head = human.within(request.business), tx.head
    sections = names.sections(request.body, queries.names(tx, by.business.id))
    if len(sections) > _IN_ONE_MAIL:
        raise ListTooLong(f"A mail may hold {_IN_ONE_MAIL} requirements. Send it in parts.")
    sent = messages.instruct(tx, human, request)
    if tx.head == head or not sections:  # A repeated key changes nothing.
        return Instructed(sent.id, sent.ids, [])
    copies = {messages.find(tx, None, id).to_role: id for id in sent.ids}
    changed = []
    for name, text, _ in sections:
        before = queries.latest(tx, by.business.id, name)
        ref = before.ref if before else name
        if not before or before.dropped:
            changed.append(_store(tx, by, ref, "added", storable(text), copies))
        elif f"\n\n{text}\n\n" in f"\n\n{before.text.strip()}\n\n":
            changed.append(RequirementChanged(ref, "unchanged", []))
        else:
            kept = before.text.rstrip()
            whole = text if text.startswith(kept) else f"{kept}\n\n{text}"
            changed.append(_store(tx, by, ref, "amended", storable(whole), copies, before.source))
    return Instructed(sent.id, sent.ids, changed)


def _store(
    tx: Ledger,
    by: Actor,
    ref: str,
    op: Literal["added", "amended"],
    text: str,
    copies: Mapping[str, str],
    source: str | None = None,
) -> RequirementChanged:
    """`copies` has the id of the mail that holds the text, for each role that it went to."""
    business, lead, block = by.business.id, by.business.lead, reading.block(ref, text, source)
    tasks = queries.tasks_of(tx, business, ref)
    open_tasks = [task for task in tasks if task.state not in ("done", "cancelled")]
    news = f"The requirement {ref} is {'new' if op == 'added' else 'amended'}."
    told, message = list(copies), copies.get(lead)
    if lead != HUMAN and not message:
        ask = "Check that its tasks cover it" if tasks else "Make tasks that cite it"
        otherwise = "answer this mail" if by.role == HUMAN else "mail the human about it"
        body = f"{news} {ask}, or {otherwise}."
        message = delivery.post(tx, by, lead, "REQUEST", body, delivery.Links(requirement=block))
        told.append(lead)
    for task in open_tasks:
        in_review = task.state == "in-review"
        reviewers = queries.reviewers_of(tx, business, task.ref) if in_review else []
        body = f"{news} From now on, task {task.ref} is to meet the text below."
        links = delivery.Links(task_ref=task.ref, requirement=block, news=task.state == "todo")
        for role in (task.assignee, *reviewers):
            if role and role in by.business.roles:
                delivery.post(tx, by, role, "INFO", body, links)
                told.append(role)
    fields = {"text": text, "message": message, "source": source}
    tx.append("requirements", business=business, ref=ref, op=op, **fields)
    events.record(tx, by, f"requirement.{op}", ref, excerpt=text[:200])
    return RequirementChanged(ref, op, list(dict.fromkeys(told)))


def _checked(name: str) -> str:
    name = name.strip()
    if not (0 < len(name) <= _NAME_CHARACTERS and name.isascii() and name.isprintable()):
        raise InvalidParameter(
            f"A requirement's name is one line of up to {_NAME_CHARACTERS} ASCII characters, such "
            "as REQ-1. Give another, or none.",
            parameter="ref",
        )
    return names.in_capitals(name)


def _name_for(tx: Ledger, business: str, text: str) -> str:
    """The one that the text opens with. Else the next of the series, after any that tasks cite."""
    existing = queries.names(tx, business)
    sections = names.sections(text, existing)
    if len(sections) == 1 and sections[0].is_first:
        return sections[0].name
    taken = filter(None, map(_NUMBERED.match, existing + queries.cited_names(tx, business)))
    return f"REQ-{max((int(found[1]) for found in taken), default=0) + 1}"
