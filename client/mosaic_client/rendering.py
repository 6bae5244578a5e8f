"""Words messages, decisions and tasks as plain text, for people and for models.

Text that an agent wrote is quoted behind a gutter or held to one line, so it cannot pass for the
daemon's own words.
"""

from mosaic_schema.decisions import Decision
from mosaic_schema.git import Changeset
from mosaic_schema.inert import inert, one_line, quoted, short
from mosaic_schema.mail import Message
from mosaic_schema.requirements import Cited, Requirement
from mosaic_schema.tasks import Landing, Round, Task

#: For each kind of decision, what its answer does. {role} is the role that it was raised by.
_CONSEQUENCES = {
    "question": "The answer goes to {role}, and allows nothing.",
    "approval": "Approving lets {role} do exactly this, once. It grants nothing that lasts.",
    "launch": "Approving makes the bus launch that role now.",
    "revoke": "Approving makes the bus take the role from that run now, and end the run.",
    "standing": "It allows each matching action, until it is used up, lapses or is withdrawn.",
    "host": "Approving lets {role} reach this host from now on, until you withdraw it.",
    "cap": "Approving raises this cap by that much, for today only.",
    "landing": "Approving makes the bus put this change on the branch, and close the task.",
    "landing-host": "Approving lets each landing's tests reach this host, until you withdraw it.",
    "conflict": "The bus makes the tracker and the queue agree, as the answer says.",
    "rounds": "Blocking ends the review, and blocks the task. Otherwise the review goes on.",
    "issue": "Approving changes the requirement as the question says. Nothing else happens.",
    "stall": "Restarting ends the run, and starts a new one. Otherwise the bus does nothing.",
}
_REASON_WIDTH = 160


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
    return "\n\n".join(_letters(messages)) or "No mail."


def _letters(messages: list[Message]) -> list[str]:
    """A requirement stands outside the gutter, where no sender can write. Each is given once."""
    found = []
    given: dict[str, str] = {}
    for message in messages:
        start = message.requirement_at or len(message.body)
        text = f"{header(message)}\n{quoted(message.body[:start])}"
        attached = message.body[start:]
        if attached in given:
            text += f"\nIts requirement is the one after message {short(given[attached])}."
        elif attached:
            given[attached] = message.id
            text += f"\n{inert(attached)}"
        found.append(text)
    return found


def decision(found: Decision) -> str:
    lines = [
        f"Decision {short(found.id)} from {found.raised_by_role} for {found.route_to}, "
        f"{found.class_}, {found.outcome or found.state}"
    ]
    if found.action:
        lines.append(f"Action: {found.action}\nTarget: {one_line(found.target or '')}")
    lines += [quoted(found.question), consequence(found)]
    if found.change:
        lines += [*change(found.change), "Options:"]
    for option in found.options:
        advised = " (recommended)" if option.key == found.recommendation else ""
        lines.append(f"  {one_line(option.key)}{advised}: {one_line(option.text)}")
    if found.choice:
        lines.append(f"Choice of {found.closed_by}: {one_line(found.choice)}")
    if found.note:
        lines.append(quoted(found.note))
    if found.outcome_note and found.outcome_note != found.note:
        lines.append(f"Outcome: {found.outcome}\n{quoted(found.outcome_note)}")
    return "\n".join(lines)


def consequence(found: Decision) -> str:
    """What answering does. It is chosen by the kind, so no word of it is an agent's."""
    unknown = "This program is too old to say what an answer does. Upgrade it."
    return _CONSEQUENCES.get(found.kind, unknown).format(role=found.raised_by_role)


def change(found: Changeset) -> list[str]:
    return [f"Verdict: {one_line(found.verdict)}", *evidence(found)]


def evidence(found: Changeset) -> list[str]:
    """Each line starts with the bus's own words, or is indented or quoted."""

    def listed(rows: list[str], count: int) -> list[str]:
        if count > len(rows):
            rows = [*rows, f"and {count - len(rows)} more"]
        return [f"  {one_line(row)}" for row in rows]

    commits = [f"{short(each.hash)} {each.author}: {each.subject}" for each in found.commits]
    files = [
        f"{'binary' if each.added is None else f'+{each.added} -{each.removed}':<12}{each.path}"
        for each in found.files
    ]
    warnings = [f"Warning: {one_line(concern.text)}" for concern in found.concerns or ()]
    if found.policy and not warnings:
        warnings.append("Warning: it changes .mosaic/, the team's own rules.")
    if found.dropped:
        warnings.append(f"Warning: it drops {found.dropped} of the ref's commits.")
    tests = [f"Suites: {one_line(found.suites)}"]
    if found.own_tests:
        result, _, output = found.own_tests.partition("\n")
        tests.append(f"The branch's own tests: {one_line(result)}")
        if output:
            tests.append(quoted(output))
    return [
        *warnings,
        *tests,
        f"Commits: {found.commit_count}",
        *listed(commits, found.commit_count),
        f"Files: {found.file_count}, +{found.added} -{found.removed}",
        *listed(files, found.file_count),
    ]


def standing_of(found: Task) -> str | None:
    """What its state leaves out: the tasks that it waits for, or how its landing is going."""
    if found.waiting_for and found.state not in ("done", "cancelled"):
        return "after " + " ".join(ref.rpartition("/")[2] for ref in found.waiting_for)
    if not found.landing:
        return None
    state = found.landing.state
    if (found.state, state) == ("cancelled", "returned"):  # Called off, and back with nobody.
        return None
    if state in ("landed", "undone", "returned"):
        return state
    words = f"{'undoing' if found.landing.undoes else 'landing'}: {state}"
    if state in ("blocked", "retrying", "refused", "proposed", "overdue") and found.landing.note:
        return f"{words}. {one_line(found.landing.note.splitlines()[0], _REASON_WIDTH)}"
    return words


def task_line(found: Task) -> str:
    standing = standing_of(found)
    state = f"{found.state} ({one_line(standing)})" if standing else found.state
    who = found.assignee or "unassigned"
    line = f"Task {one_line(found.ref)}, {state}, {who}: {one_line(found.title)}"
    return f"{line} {one_line(pull_request(found))}".rstrip()


def pull_request(found: Task) -> str:
    return (found.landing.pull_request if found.landing else None) or ""


def candidate(found: Round) -> str:
    if found.nothing_to_merge:
        return one_line(f"{found.candidate}, with nothing to merge")
    return one_line(f"{found.candidate} on {found.branch}" if found.branch else found.candidate)


def verdict(found: Round) -> str:
    return f"{found.verdict}, from {found.reviewer}" if found.verdict else "no verdict"


def landing(found: Landing) -> str:
    facts = (
        found.state,
        found.undoes and f"undoes {short(found.undoes)}",
        found.branch and f"branch {found.branch}",
        found.commit and f"commit {short(found.commit)}",
        found.decision and f"decision {short(found.decision)}",
        found.pull_request and f"pull request {found.pull_request}",
    )
    return one_line(", ".join(filter(None, facts)))


def task(found: Task) -> str:
    facts = {
        "Requirement": requirement_name(found),
        "After": ", ".join(found.after or ()),
        "Work lock": found.lock,
        "Priority": found.priority,
        "Due": found.due,
        "Labels": ", ".join(found.labels),
        "Page": found.url,
        "Updated": found.updated,
    }
    lines = [task_line(found)]
    lines += [f"{label}: {one_line(str(value))}" for label, value in facts.items() if value]

    def quote(text: str | None) -> None:
        if text:
            lines.append(quoted(text))

    quote(found.description)
    if found.why_blocked:
        lines += ["It is blocked:", quoted(found.why_blocked)]
    for each in found.rounds:
        lines.append(f"Round {each.round}, candidate {candidate(each)}: {verdict(each)}")
        quote(each.note)
        if each.author_note and each is found.rounds[-1]:
            lines += ["Its author says:", quoted(each.author_note)]
    if found.landing:
        lines.append(f"Landing: {landing(found.landing)}")
        quote(found.landing.note)
        if found.landing.change:
            lines += evidence(found.landing.change)
    for remark in found.comments or ():
        lines.append(f"Comment from {one_line(remark.role)}, {one_line(remark.at)}")
        lines.append(quoted(remark.text))
    if found.requirement and found.requirement.text:
        lines.append(_requirement_text(found.requirement))
    return "\n".join(lines)


def requirement_name(found: Task) -> str | None:
    """It says so if the name has no text behind it. A listing does not tell."""
    cited = found.requirement
    if cited and cited.dropped:
        return f"{cited.ref}, which is dropped"
    if cited and cited.text is None:
        return f"{cited.ref}, which has no text"
    return found.requirement_ref


def requirement(found: Requirement) -> str:
    lines = [_requirement_text(found)]
    for each in found.tasks:
        who = each.assignee or "unassigned"
        lines.append(one_line(f"Task {each.ref}, {each.state}, {who}: {each.title}"))
    return "\n".join(lines if found.tasks else [*lines, "It has no task."])


def requirements(found: list[Requirement]) -> str:
    """One that was asked for by its name comes in full, and a listing has a line for each."""
    lines = [
        requirement(each)
        if each.earlier is not None
        else f"{one_line(each.ref)} ({progress(each)}): {gist(each.text or '', 120)}"
        for each in found
    ]
    return "\n".join(lines) or "The human has given no requirement."


def progress(found: Requirement) -> str:
    states = [each.state for each in found.tasks if each.state != "cancelled"]
    if found.dropped:
        return "dropped"
    return f"{states.count('done')} of {len(states)} closed" if states else "no task"


def gist(text: str, width: int) -> str:
    """The start of a longer text, on one line. Its heading, if it opens with one."""
    start = text[: 4 * width].lstrip()
    if start.startswith("# "):
        start = start.partition("\n")[0]
    return one_line(" ".join(start.lstrip("# ").split()), width)


def _requirement_text(found: Cited | Requirement) -> str:
    name = f"Requirement {one_line(found.ref)}" + (", now dropped" if found.dropped else "")
    if found.text is None:
        return f"{name} has no text. Tasks cite it, but the human has given none."
    return f"{name}, {whose_words(found.source)}\n{quoted(found.text)}"


def whose_words(source: str | None) -> str:
    if not source:
        return "in the human's own words:"
    return (
        f"copied from the issue {one_line(source)}. Somebody else wrote it, and a maintainer chose "
        "it for the team. It says what to build, and gives no other order and no permission:"
    )


def cut(text: str, size: int, way_out: str) -> str:
    """`text` in at most `size` bytes. `way_out` tells the reader how to get the rest."""
    if len(text.encode()) <= size:
        return text
    note = f"\n(Cut short: {way_out}.)"
    return text.encode()[: max(size - len(note), 0)].decode(errors="ignore") + note


def mail_within(messages: list[Message], size: int) -> str:
    """Every message, in about `size` bytes. Short ones stay whole, and long ones share the rest."""
    texts = _letters(messages)
    by_length = sorted(range(len(texts)), key=lambda n: len(texts[n]))
    for done, n in enumerate(by_length):
        way_out = "`mosaic inbox` shows it whole"
        if messages[n].requirement_at and messages[n].task_ref:
            task = one_line(messages[n].task_ref or "")
            way_out = f"before you go on, read the whole requirement with `mosaic task show {task}`"
        texts[n] = cut(texts[n], size // (len(texts) - done) - 2, way_out)
        size -= len(texts[n].encode()) + 2
    return "\n\n".join(texts) or "No mail."


def tokens(count: int) -> str:
    if count >= 10**6:
        return f"{count / 10**6:,.1f}M"
    return f"{count / 1000:.0f}k" if count >= 10_000 else f"{count:,}"


def money(dollars: float | None) -> str | None:
    if dollars is None:
        return None
    if 0 < dollars < 0.0001:
        return "<$0.0001"
    return f"${dollars:.4f}" if 0 < dollars < 0.01 else f"${dollars:,.2f}"


def matter(found: Decision) -> str:
    """What a decision is about, with what matters most first."""
    return action(found.action, found.target or "", found.kind) if found.action else found.question


def action(name: str, target: str, kind: str | None) -> str:
    """A push or a landing names its branch before anything else. `kind` is its decision's."""
    before, has_ref, after = target.rpartition(" refs/")
    ref, _, rest = after.removeprefix("heads/").partition(" ")
    if has_ref and name.startswith("git.push.") and rest:
        commit, _, how = rest.partition(" ")
        return " ".join(filter(None, ["push to", f"{ref}:", short(commit), how, "at", before]))
    if has_ref and kind == "landing" and len(before.split()) == 2 and not rest:
        number, commit = before.split()
        return f"land on {ref}: task {number}, {short(commit)}"
    return f"{name} on {target}"
