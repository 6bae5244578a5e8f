"""The verbs for actions and decisions."""

from argparse import ArgumentTypeError, Namespace

from mosaic_client import rendering
from mosaic_client.blocking import Client
from mosaic_client.cli.verbs import DECISION, NOTE, Output, argument, verb
from mosaic_client.paging import all_decisions
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.errors import DecisionRequired
from mosaic_schema.inert import one_line


def _option(text: str) -> Option:
    key, found, meaning = text.partition("=")
    if not found:
        raise ArgumentTypeError("write it as KEY=TEXT")
    return Option(key.strip(), meaning.strip())


_ID = argument("id")
_WAIT = argument("--wait", type=float, metavar="SECONDS", help="wait this long for the outcome")
_EXPIRES = argument("--expires-in", type=float, metavar="SECONDS", help="give up after this long")
_QUESTION = (
    argument("question"),
    argument("--option", type=_option, action="append", required=True, metavar="KEY=TEXT"),
    argument("--task", metavar="REF"),
    argument("--requirement", metavar="REF"),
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
    argument("--recommend", required=True, metavar="KEY"),
    argument("--domain", choices=("delivery", "technical"), help="ask that arbiter, not the human"),
    argument("--supersedes", metavar="ID", help="an open question that this one replaces"),
    _EXPIRES,
)
def ask(bus: Client, options: Namespace) -> Output:
    """Put a question with 2 to 9 options to the human or an arbiter."""
    return _shown(
        bus.ask(
            options.question,
            options.option,
            options.recommend,
            domain=options.domain,
            task_ref=options.task,
            requirement_ref=options.requirement,
            supersedes=options.supersedes,
            expires_in_seconds=options.expires_in,
        )
    )


@verb(
    "decide",
    "'Retry how?' --option fixed=Fixed --option exp=Exponential --choice exp",
    *_QUESTION,
    argument("--choice", required=True, metavar="KEY"),
    NOTE,
)
def decide(bus: Client, options: Namespace) -> Output:
    """Record a choice that was yours to make."""
    links = options.note, options.task, options.requirement
    return _shown(bus.decide(options.question, options.option, options.choice, *links))


@verb("decisions", "")
def decisions(bus: Client, _: Namespace) -> Output:
    """List the open decisions that you raised or must answer."""
    found = all_decisions(bus.open_decisions)
    return {"decisions": found}, "\n\n".join(map(rendering.decision, found)) or "None is open."


@verb("decision", "9c41d0aa --wait 600", _ID, _WAIT)
def decision(bus: Client, options: Namespace) -> Output:
    """Show one decision, or wait for its outcome."""
    return _shown(bus.outcome(options.id, options.wait))


@verb("resolve", "9c41d0aa approve --note 'Still meets REQ-4.'", _ID, argument("choice"), NOTE)
def resolve(bus: Client, options: Namespace) -> Output:
    """Answer a decision, as its arbiter."""
    return _shown(bus.resolve(options.id, options.choice, options.note))


@verb("withdraw", "9c41d0aa", _ID, NOTE)
def withdraw(bus: Client, options: Namespace) -> Output:
    """Close a decision of yours that needs no answer any more."""
    return _shown(bus.withdraw(options.id, options.note))
