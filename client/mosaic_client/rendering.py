"""Plain text for people and models. What the daemon stamped stands apart from what was said."""

from mosaic_schema.decisions import Decision
from mosaic_schema.inert import one_line, quoted, short
from mosaic_schema.mail import Message
from mosaic_schema.tasks import Task


def header(message: Message) -> str:
    links = (
        ("in reply to", message.in_reply_to and short(message.in_reply_to)),
        ("CORRECTS", message.corrects and short(message.corrects)),
        ("decision", message.decision and short(message.decision)),
        ("task", message.task_ref and one_line(message.task_ref)),
    )
    return ", ".join(
        [
            f"Message {short(message.id)} from {message.from_role} to {message.to_role}",
            message.class_,
            message.at,
            *(f"{label} {value}" for label, value in links if value),
        ]
    )


def mail(messages: list[Message]) -> str:
    return "\n\n".join(f"{header(each)}\n{quoted(each.body)}" for each in messages) or "No mail."


def decision(found: Decision) -> str:
    lines = [
        f"Decision {short(found.id)} from {found.raised_by_role} for {found.route_to}, "
        f"{found.class_}, {found.state}"
    ]
    if found.action:
        lines.append(f"Action: {found.action}\nTarget: {one_line(found.target or '')}")
    lines.append(quoted(found.question))
    for option in found.options:
        advised = " (recommended)" if option.key == found.recommendation else ""
        lines.append(f"  {one_line(option.key)}{advised}: {one_line(option.text)}")
    if found.choice:
        lines.append(f"Choice of {found.closed_by}: {one_line(found.choice)}")
    if found.note:
        lines.append(quoted(found.note))
    return "\n".join(lines)


def task_line(found: Task) -> str:
    who = found.assignee or "unassigned"
    return f"Task {one_line(found.ref)}, {found.state}, {who}: {one_line(found.title)}"


def task(found: Task) -> str:
    facts = {
        "Requirement": found.requirement_ref,
        "Work lock": found.lock,
        "Priority": found.priority,
        "Due": found.due,
        "Labels": ", ".join(found.labels),
        "Page": found.url,
        "Updated": found.updated,
    }
    lines = [task_line(found)]
    lines += [f"{label}: {one_line(str(value))}" for label, value in facts.items() if value]
    lines += [quoted(found.description)] if found.description else []
    for each in found.rounds:
        outcome = f"{each.verdict}, from {each.reviewer}" if each.verdict else "no verdict"
        lines.append(f"Round {each.round}, candidate {one_line(each.candidate)}: {outcome}")
        lines += [quoted(each.note)] if each.note else []
    for remark in found.comments or ():
        lines += [
            f"Comment from {one_line(remark.role)}, {one_line(remark.at)}",
            quoted(remark.text),
        ]
    return "\n".join(lines)


def cut(text: str, size: int, way_out: str) -> str:
    """`text` in at most `size` bytes. `way_out` tells the reader how to get the rest."""
    if len(text.encode()) <= size:
        return text
    note = f"\n(Cut short: {way_out}.)"
    return text.encode()[: max(size - len(note), 0)].decode(errors="ignore") + note


def mail_within(messages: list[Message], size: int) -> str:
    """Every message, in about `size` bytes. Short ones stay whole, and long ones share the rest."""
    texts = [mail([message]) for message in messages]
    by_length = sorted(range(len(texts)), key=lambda n: len(texts[n]))
    for done, n in enumerate(by_length):
        texts[n] = cut(texts[n], size // (len(texts) - done) - 2, "`mosaic inbox` shows it whole")
        size -= len(texts[n].encode()) + 2
    return "\n\n".join(texts) or mail([])
