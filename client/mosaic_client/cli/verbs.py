"""The verbs of `mosaic`, in the order of its help: role, mail, decisions, tasks, files, reports."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, get_args

import msgspec

from mosaic_client import rendering
from mosaic_client.blocking import Client, all_decisions, all_messages, all_requirements, all_tasks
from mosaic_client.cli.declaring import DECISION, SEND, Argument, Output, Verb, argument
from mosaic_client.console import text_or_stdin
from mosaic_schema.agent import Agent
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.errors import DecisionRequired, MalformedCall
from mosaic_schema.inert import one_line, quoted, short
from mosaic_schema.mail import Messages
from mosaic_schema.methods import Method
from mosaic_schema.reports import Receipt
from mosaic_schema.tasks import Reservations, State, Task, Verdict

Function = Callable[[Client, Namespace], Output]

VERBS: dict[str, Verb] = {}
_RECONNECT_SECONDS = 2.0
_NOTE = argument("--note", metavar="TEXT", help="your reason")


def verb(name: str, example: str, *arguments: Argument) -> Callable[[Function], Function]:
    """Declares `mosaic NAME`, whose function is given a client."""

    def declare(function: Function) -> Function:
        @wraps(function)
        def action(options: Namespace) -> Output:
            with Client(patience=_RECONNECT_SECONDS) as bus:
                return function(bus, options)

        VERBS[name] = Verb(action, name, example, *arguments)
        return function

    return declare


def _fields(options: Namespace) -> dict[str, Any]:
    """For a verb whose options are named as the request's fields are."""
    return {name: value for name, value in vars(options).items() if name != "json"}


@verb("whoami", "--json")
def whoami(bus: Client, _: Namespace) -> Output:
    """Show your role, your run, and what you may do."""
    me = bus.who_am_i()
    lines = [
        f"{me.role} in {me.business}, project {me.project}{'' if me.holder else ' (not held)'}",
        f"Run:          {me.run} ({'confined' if me.confined else 'advisory'})",
        f"Team:         {', '.join(me.team)}, human",
        f"Within role:  {', '.join(me.within_role) or 'nothing'}",
        f"With arbiter: {', '.join(me.cross_role) or 'nothing'}",
    ]
    return me, "\n".join(lines)


@verb("release", "--reason 'Handing over'", argument("--reason", metavar="TEXT"))
def release(bus: Client, options: Namespace) -> Output:
    """Give up your role, so that another run can take it."""
    return bus.release(options.reason), "Released."


@verb("claim", "")
def claim(bus: Client, _: Namespace) -> Output:
    """Take your role back after releasing it."""
    return bus.claim(), "Claimed."


VERBS["send"] = SEND


@verb(
    "inbox",
    "--wait 600",
    argument("--wait", type=float, metavar="SECONDS", help="wait for mail that is new to this run"),
)
def inbox(bus: Client, options: Namespace) -> Output:
    """Show all your unacknowledged mail, oldest first."""
    first = bus.inbox(wait_seconds=options.wait)
    if first.more or (options.wait and first.messages):  # A wait's page may start at the new mail.
        first = Messages(all_messages(lambda after: bus.inbox(after=after)))
    return {"messages": first.messages}, rendering.mail(first.messages)


@verb("ack", "3f2a91c0 77b0", argument("id", nargs="+"))
def ack(bus: Client, options: Namespace) -> Output:
    """Acknowledge mail that you have dealt with."""
    return bus.ack(options.id), f"Acknowledged {len(options.id)}."


@verb("thread", "3f2a91c0", argument("id", help="any message of the thread"))
def thread(bus: Client, options: Namespace) -> Output:
    """Show your role's part of a thread."""
    messages = all_messages(lambda after: bus.thread(options.id, after))
    return {"messages": messages}, rendering.mail(messages)


@verb("search", "tax table", argument("word", nargs="+", help="end one with * for a prefix"))
def search(bus: Client, options: Namespace) -> Output:
    """Search your role's mail, newest first."""
    found = bus.search_mail(" ".join(options.word))
    lines = [f"{short(h.id)} from {h.role}, {h.at}\n{quoted(h.excerpt)}" for h in found.hits]
    if found.more:
        lines.append("Older mail has them too. Add a word to narrow the search.")
    return found, "\n".join(lines) or "No mail has those words."


def _option(text: str) -> Option:
    key, found, meaning = text.partition("=")
    if not found:
        raise ArgumentTypeError("write it as KEY=TEXT")
    return Option(key.strip(), meaning.strip())


_ID = argument("id")
_WAIT = argument("--wait", type=float, metavar="SECONDS", help="wait this long for the outcome")
_EXPIRES = argument("--expires-in", type=float, metavar="SECONDS", help="give up after this long")
_REQUIREMENT = argument("--requirement", dest="requirement_ref", metavar="REF")
_QUESTION = (
    argument("question"),
    argument(
        "--option", dest="options", type=_option, action="append", required=True, metavar="KEY=TEXT"
    ),
    argument("--task", dest="task_ref", metavar="REF"),
    _REQUIREMENT,
)


def _shown(decision: Decision) -> Output:
    return decision, rendering.decision(decision)


@verb(
    "act",
    "deploy --target staging@4f1c2d9 --reason 'The release is approved.' --wait 600",
    argument("action"),
    argument("--target", required=True, help="exactly what it is done to"),
    argument("--reason", metavar="TEXT", help="why, for whoever decides"),
    DECISION,
    _EXPIRES,
    _WAIT,
)
def act(bus: Client, options: Namespace) -> Output:
    """Get leave for an action. Go ahead only on exit status 0."""
    asked = options.action, options.target
    try:
        allowed = bus.act(*asked, options.decision, options.reason, options.expires_in)
    except DecisionRequired as pending:
        if not options.wait:
            raise
        allowed = bus.act(*asked, bus.outcome(pending.details["decision"], options.wait).id)
    return allowed, f"Allowed: {allowed.action} on {one_line(allowed.target)}."


@verb(
    "ask",
    "'Which store?' --option pg=Postgres --option lite=SQLite --recommend lite",
    *_QUESTION,
    argument("--recommend", dest="recommendation", required=True, metavar="KEY"),
    argument("--domain", choices=("delivery", "technical"), help="ask that arbiter, not the human"),
    argument("--supersedes", metavar="ID", help="an open question that this one replaces"),
    _EXPIRES,
)
def ask(bus: Client, options: Namespace) -> Output:
    """Put a question with 2 to 9 options to the human or an arbiter."""
    fields = _fields(options)
    fields["expires_in_seconds"] = fields.pop("expires_in")
    return _shown(bus.ask(**fields))


@verb(
    "decide",
    "'Retry how?' --option fixed=Fixed --option exp=Exponential --choice exp",
    *_QUESTION,
    argument("--choice", required=True, metavar="KEY"),
    _NOTE,
)
def decide(bus: Client, options: Namespace) -> Output:
    """Record a choice that was yours to make."""
    return _shown(bus.decide(**_fields(options)))


@verb("decisions", "")
def decisions(bus: Client, _: Namespace) -> Output:
    """List the open decisions that you raised or must answer."""
    found = all_decisions(bus.open_decisions)
    return {"decisions": found}, "\n\n".join(map(rendering.decision, found)) or "None is open."


@verb("decision", "9c41d0aa --wait 600", _ID, _WAIT)
def decision(bus: Client, options: Namespace) -> Output:
    """Show one decision, or wait for its outcome."""
    return _shown(bus.outcome(options.id, options.wait))


@verb("resolve", "9c41d0aa approve --note 'Still meets REQ-4.'", _ID, argument("choice"), _NOTE)
def resolve(bus: Client, options: Namespace) -> Output:
    """Answer a decision, as its arbiter."""
    return _shown(bus.resolve(options.id, options.choice, options.note))


@verb("withdraw", "9c41d0aa", _ID, _NOTE)
def withdraw(bus: Client, options: Namespace) -> Output:
    """Close a decision of yours that needs no answer any more."""
    return _shown(bus.withdraw(options.id, options.note))


@verb("requirements", "")
def requirements(bus: Client, _: Namespace) -> Output:
    """List what the human has asked for."""
    found = all_requirements(partial(bus.read_requirements, None))
    return {"requirements": found}, rendering.requirements(found)


@verb("requirement show", "REQ-7", argument("name"))
def show_requirement(bus: Client, options: Namespace) -> Output:
    """Show a requirement in the human's own words, with its tasks."""
    (found,) = bus.read_requirements(options.name).requirements
    return found, rendering.requirement(found)


_REF = argument("ref", help="the task's number or reference")
_CANDIDATE = argument("--candidate", required=True, metavar="DIGEST", help="a commit's hash")
_DESCRIPTION = argument("--description", metavar="TEXT")
_LABELS = argument("--label", dest="labels", action="append", metavar="LABEL")
_AFTER = argument("--after", action="append", metavar="REF", help="a task that must be done first")
_CHANGE = (
    argument("--reason", metavar="TEXT"),
    argument("--expect-updated", metavar="TOKEN", help="refuse if the task has changed since"),
    DECISION,
)


def _changed(task: Task) -> Output:
    return task, rendering.task_line(task)


@verb(
    "task create",
    "'Build the cart' --requirement REQ-7 --assignee coder",
    argument("title"),
    argument("--requirement", dest="requirement_ref", required=True, metavar="REF"),
    argument("--assignee", metavar="ROLE"),
    _DESCRIPTION,
    argument("--priority", type=int, choices=range(6)),
    argument("--due", metavar="DATE"),
    _LABELS,
    _AFTER,
    argument("--key", help="creating again with the same key makes nothing new"),
    DECISION,
)
def create(bus: Client, options: Namespace) -> Output:
    """Create a task."""
    return _changed(bus.create_task(**_fields(options)))


@verb(
    "task list",
    "--assignee coder --state todo",
    argument("--assignee", metavar="ROLE"),
    argument("--state", choices=get_args(State)),
)
def list_tasks(bus: Client, options: Namespace) -> Output:
    """List the project's tasks."""
    found = all_tasks(partial(bus.list_tasks, options.assignee, options.state))
    return {"tasks": found}, "\n".join(map(rendering.task_line, found)) or "There is no task."


@verb("task show", "7", _REF)
def show(bus: Client, options: Namespace) -> Output:
    """Show a task with its reviews and latest comments."""
    task = bus.get_task(options.ref)
    return task, rendering.task(task)


@verb("task start", "7", _REF, *_CHANGE)
def start(bus: Client, options: Namespace) -> Output:
    """Start a task of yours, which takes its work lock."""
    return _changed(bus.move_task(state="in-progress", **_fields(options)))


@verb("task block", "7 --reason 'I need the tax table.'", _REF, *_CHANGE)
def block(bus: Client, options: Namespace) -> Output:
    """Mark a task of yours blocked, and tell the delivery arbiter."""
    return _changed(bus.move_task(state="blocked", **_fields(options)))


@verb("task close", "7", _REF, *_CHANGE)
def close(bus: Client, options: Namespace) -> Output:
    """Close a task whose latest candidate is approved."""
    return _changed(bus.move_task(state="done", **_fields(options)))


@verb("task cancel", "7 --reason 'REQ-7 is dropped.'", _REF, *_CHANGE)
def cancel(bus: Client, options: Namespace) -> Output:
    """Give a task up."""
    return _changed(bus.move_task(state="cancelled", **_fields(options)))


@verb("task unblock", "7 --reason 'Use the sandbox account.'", _REF, *_CHANGE)
def unblock(bus: Client, options: Namespace) -> Output:
    """Give a blocked task back to its assignee."""
    return _changed(bus.move_task(state="todo", **_fields(options)))


@verb("task reopen", "7 --reason 'The total is still wrong.'", _REF, *_CHANGE)
def reopen(bus: Client, options: Namespace) -> Output:
    """Take up a closed or cancelled task again."""
    return _changed(bus.move_task(state="todo", **_fields(options)))


@verb(
    "task edit", "7 --label ui", _REF, argument("--title"), _DESCRIPTION, _LABELS, _AFTER, *_CHANGE
)
def edit(bus: Client, options: Namespace) -> Output:
    """Reword or label a task, or set what it waits for ('' for nothing)."""
    return _changed(bus.update_task(**_fields(options)))


@verb(
    "task rescope",
    "7 --description 'Without discounts.' --reason 'They need REQ-9.'",
    _REF,
    argument("--title"),
    _DESCRIPTION,
    _REQUIREMENT,
    *_CHANGE,
)
def rescope(bus: Client, options: Namespace) -> Output:
    """Change what a task is to build."""
    return _changed(bus.update_task(rescope=True, **_fields(options)))


@verb("task assign", "7 coder", _REF, argument("assignee"), *_CHANGE)
def assign(bus: Client, options: Namespace) -> Output:
    """Assign a task, or reassign it, which frees its work lock."""
    return _changed(bus.update_task(**_fields(options)))


@verb("task schedule", "7 2027-01-31", _REF, argument("due", help="or '' for none"), *_CHANGE)
def schedule(bus: Client, options: Namespace) -> Output:
    """Set a task's due date."""
    return _changed(bus.update_task(**_fields(options)))


@verb("task prioritise", "7 4", _REF, argument("priority", type=int, choices=range(6)), *_CHANGE)
def prioritise(bus: Client, options: Namespace) -> Output:
    """Set a task's priority, from 0 to 5."""
    return _changed(bus.update_task(**_fields(options)))


@verb("task comment", "7 'The tax table is in docs/.'", _REF, argument("text"), DECISION)
def comment(bus: Client, options: Namespace) -> Output:
    """Comment on a task."""
    return _changed(bus.comment_on_task(options.ref, text_or_stdin(options.text), options.decision))


@verb(
    "review request",
    '7 --candidate "$(git rev-parse HEAD)"',
    _REF,
    _CANDIDATE,
    argument("--branch", help="by default, the one that has the candidate"),
    argument("--nothing-to-merge", action="store_const", const=True, help="the work is no commit"),
    argument("--reviewer", metavar="ROLE", help="by default, each role that reviews"),
    _NOTE,
    DECISION,
)
def request_review(bus: Client, options: Namespace) -> Output:
    """Ask for a review of your work on a task."""
    return _changed(bus.request_review(**_fields(options)))


@verb(
    "review verdict",
    "7 changes --candidate 4f1c2d9 --note 'cart.py:12 adds floats.'",
    _REF,
    argument("verdict", choices=get_args(Verdict)),
    _CANDIDATE,
    _NOTE,
    DECISION,
)
def give_verdict(bus: Client, options: Namespace) -> Output:
    """Give a verdict on the candidate under review."""
    return _changed(bus.give_verdict(**_fields(options)))


def _listed(found: Reservations) -> Output:
    lines = [
        f"{held.role}  {'shared' if held.shared else 'exclusive'}  {one_line(held.glob)}"
        for held in found.reservations
    ]
    return found, "\n".join(lines) or "Nothing is reserved."


@verb(
    "reserve",
    "'src/cart/**' README.md",
    argument("glob", nargs="+", help="from the project's top; quote it"),
    argument("--shared", action="store_true", help="others may reserve it as shared too"),
)
def reserve(bus: Client, options: Namespace) -> Output:
    """Reserve files, until you release them or your run ends."""
    return _listed(bus.reserve(options.glob, options.shared))


@verb("unreserve", "'src/cart/**'", argument("glob", nargs="*", help="by default, all of yours"))
def unreserve(bus: Client, options: Namespace) -> Output:
    """Release files that you reserved."""
    return _listed(bus.unreserve(options.glob or None))


@verb("reservations", "")
def reservations(bus: Client, _: Namespace) -> Output:
    """List who has reserved what."""
    return _listed(bus.list_reservations())


_REPORTS: dict[str, Method[..., Receipt]] = {
    "proposal": Agent.propose_policy_change,
    "audit": Agent.report_audit_finding,
    "uncertainty": Agent.report_uncertainty,
}
_REPORT_FIELDS = "; ".join(
    f"{name} has {', '.join(method.request.__struct_encode_fields__)}"
    for name, method in _REPORTS.items()
)


@verb("report", "proposal < proposal.json", argument("kind", choices=_REPORTS, help=_REPORT_FIELDS))
def report(bus: Client, options: Namespace) -> Output:
    """File the report that is on stdin as JSON, and print its receipt."""
    try:
        payload: Any = msgspec.json.decode(text_or_stdin("-"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise MalformedCall(f"Standard input is not JSON ({error}). Correct it.") from None
    # Sent as it is: the daemon judges the payload, and records a refusal.
    receipt = bus.call(_REPORTS[options.kind], payload)
    return receipt, msgspec.json.encode(receipt).decode()
