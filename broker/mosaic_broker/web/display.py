"""What only the templates need: the words and colours of states, and which buttons to offer."""

import re

from mosaic_broker.views.phrases import flat, spaced
from mosaic_schema.briefs import Listed
from mosaic_schema.decisions import Decision
from mosaic_schema.inert import short
from mosaic_schema.runs import RoleStatus
from mosaic_schema.tasks import CALLED_OFF, Landing, Task
from mosaic_schema.wire import BUS, HUMAN

#: A state has the first tone whose pattern it contains. `undone` has none, though it has `done`.
_TONES = {
    "bad": "stalled|blocked|denied|trouble|failed|replaced|did not|could not",
    "urgent": "open|waiting|limited|paused|approval|question|landing|review|request|again"
    "|restarting|yet",
    "": "undone",
    "good": "working|approved|answered|done|landed|merged",
}
_LANDINGS = {
    "queued": "It is in line, to be tested on {branch}.",
    "checking": "The bus is testing it on {branch}.",
    "tested": "It is tested, and waits.",
    "waiting": "It waits for your answer.",
    "blocked": "It cannot land while {branch} fails by itself.",
    "approved": "It is approved, and about to land on {branch}.",
    "pushing": "The bus is pushing it to {branch}.",
    "retrying": "It has not landed yet, and the bus keeps trying.",
    "refused": "The remote has refused it.",
    "proposing": "The bus is opening its pull request.",
    "proposed": "Its pull request is open.",
    "overdue": "Its pull request has waited too long.",
    "landed": "It landed on {branch}{commit}.",
    "undone": "It was undone on {branch}{commit}.",
    "returned": "It did not land.",
}

_REPORT_TITLES = {
    "subject": "About",
    "decision": "What it chose",
    "reason": "Why",
    "consequence": "If that is wrong",
}
_REPORT_ENVELOPE = ("id", "kind", "channel", "source", "destination", "timestamp")


def task_state(state: str) -> str:
    return "to do" if state == "todo" else state.replace("-", " ")


def tone(state: str) -> str:
    """Whether a state is good, bad or wants attention."""
    return next((name for name, words in _TONES.items() if re.search(words, state)), "")


def landing(found: Landing) -> str:
    """Where it stands, as a sentence."""
    commit = f", as {short(found.commit)}" if found.commit else ""
    if found.state == "landed" and not found.branch:
        return "It is done, with nothing to merge."
    words = _LANDINGS.get(found.state, f"It is {found.state}.")
    return words.format(branch=found.branch or "the branch", commit=commit)


def says_no_more(found: Landing) -> bool:
    """Whether its note only repeats where it has landed."""
    return found.note == f"It has landed on {found.branch}, in {short(found.commit or '')}."


def level_of_landing(found: Landing) -> str:
    if found.state in ("blocked", "refused", "returned"):
        return "fail"
    if found.state in ("waiting", "retrying", "overdue"):
        return "warn"
    return "ok" if found.state == "landed" else "info"


def suites(result: str) -> tuple[str, str]:
    """How they went, and apart from that the commands, if it names them."""
    passed = re.fullmatch(r"(passed in \d+ s): (.*)", result, re.DOTALL)
    return (passed[1], passed[2]) if passed else (result, "")


def level_of_suites(result: str) -> str:
    if result.startswith("fail"):
        return "fail"
    return "ok" if result.startswith("pass") and "second try" not in result else "warn"


def can_retry(task: Task) -> bool:
    """A landing that was called off is not the bus's to try again."""
    if not (found := task.landing):
        return False
    if found.state == "returned":
        return task.state == "in-progress" and not (found.note or "").startswith(CALLED_OFF)
    is_held = found.state == "waiting" and not found.decision
    return is_held or found.state in ("blocked", "retrying", "refused", "proposed", "overdue")


def can_start(role: RoleStatus) -> bool:
    return not role.run and role.state not in ("starting", "restarting")


def closing(found: Decision) -> str:
    """Who closed a decision, and how. An option is named by its words, and not by its key."""
    who = {HUMAN: "You", BUS: "The bus"}.get(found.closed_by or BUS, found.closed_by)
    chosen = next((each for each in found.options if each.key == found.choice), None)
    if chosen and found.action:
        return f"{who} {'approved' if chosen.approves else 'denied'} it."
    if chosen:
        return f"{who} chose: {chosen.text}"
    if found.state == "answered":
        return f"{who} answered in your own words."
    return "It expired unanswered." if found.state == "expired" else "It needs no answer now."


def beyond_the_action(found: Decision) -> str:
    """Its question, without an opening that only repeats the action and its target."""
    opening = f"May {found.raised_by_role} do {found.action} on {found.target}?"
    return found.question.removeprefix(opening).strip()


def without_sender(item: Listed) -> str:
    """The words of a listed mail, for a row that names its sender apart."""
    words = item.text.removeprefix(f'{item.who}: "')
    return words.removesuffix('"') if words != item.text else words


def unmarked(excerpt: str) -> str:
    """The start of a Markdown text, with short ids, and no marks that mean nothing on one line."""
    excerpt = re.sub(r"\b([0-9a-f]{8})(?:[0-9a-f]{32}|-[0-9a-f-]{27})\b", r"\1", excerpt)
    return re.sub(r"\*\*(\w[^*]*)\*\*|```\w*|(?<!\S)#{1,6} ", r"\1", excerpt)


def fields_of(report: object) -> list[tuple[str, str]]:
    """Each field of a report, with a title. One that another program wrote may have any shape."""
    fields = report if isinstance(report, dict) else {"text": report}
    found = []
    for name in dict.fromkeys([*_REPORT_TITLES, *fields]):
        if (value := fields.get(name)) and name not in _REPORT_ENVELOPE:
            if isinstance(value, list):
                value = "\n".join(f"- {flat(each)}" for each in value)
            found.append((_REPORT_TITLES.get(name) or spaced(name), flat(value)))
    return found
