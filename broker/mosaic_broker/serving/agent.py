"""The handlers of io.mosaicbus.Agent."""

from collections.abc import Callable
from typing import Any

from mosaic_broker import git
from mosaic_broker.rules import actions, claims, decisions, mail, post, reports, status
from mosaic_broker.rules.callers import Holder
from mosaic_broker.serving import searching
from mosaic_broker.serving.dispatch import Handler, Handlers
from mosaic_broker.serving.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.agent import Agent
from mosaic_schema.decisions import AwaitOutcome, Decision
from mosaic_schema.errors import DiskFull
from mosaic_schema.mail import Fetch, Messages
from mosaic_schema.methods import Method
from mosaic_schema.reports import Receipt, Report
from mosaic_schema.wire import Reply

Rule = Callable[[Ledger, Holder, Any], Reply]


def plain(method: Method[..., Any], rule: Rule) -> Handler:
    """The handler for a method that is one rule. Its declaration says how the rule is run."""

    async def handle(session: Session, request: Any) -> Reply:
        def work(tx: Ledger) -> Reply:
            caller = session.holder(tx) if method.who == "holder" else session.stamp()
            return rule(tx, caller, request)

        if method.effect == "read":
            return work(session.broker.read())
        return await session.broker.bus.submit(work)

    return handle


async def inbox(session: Session, request: Fetch) -> Messages:
    def fetch(tx: Ledger, caller: Holder) -> Messages | None:
        return mail.fetch(tx, caller, request)

    run = session.live_run().record
    try:
        if not request.wait_seconds:
            return await session.write(fetch) or Messages([])
        topic = post.mailbox(run.business, run.role)
        return await session.wait(topic, request.wait_seconds, fetch) or Messages([])
    except DiskFull:  # The delivery cannot be recorded, and the mail can still be read.
        tx = session.broker.read()
        return mail.peek(tx, session.holder(tx), request.after or 0, request.limit)


async def outcome(session: Session, request: AwaitOutcome) -> Decision:
    def show(tx: Ledger, caller: Holder) -> Decision:
        return decisions.show(tx, caller, request)

    def closed(tx: Ledger, caller: Holder) -> Decision | None:
        return found if (found := show(tx, caller)).state != "open" else None

    decision = await session.write(show)
    if decision.state == "open" and request.wait_seconds:
        return await session.wait(decision.id, request.wait_seconds, closed, "waiting") or decision
    return decision


def reporter(method: Method[..., Receipt]) -> Handler:
    async def handle(session: Session, report: Report) -> Receipt:
        broker = session.broker
        caller = session.holder(broker.read())
        reports.source_for(caller.seat.grant, report)
        revision = caller.run.source_revision or await git.head(caller.run.cwd)
        tool = method.tool or ""
        return await broker.reports.submit(
            lambda tx: reports.file(tx, session.holder(broker.read()), report, tool, revision)
        )

    return handle


_RULES: dict[Method[..., Any], Rule] = {
    Agent.who_am_i: status.identity,
    Agent.claim: claims.claim,
    Agent.release: claims.release,
    Agent.send: mail.send,
    Agent.ack: mail.ack,
    Agent.thread: mail.thread,
    Agent.act: actions.act,
    Agent.ask: decisions.ask,
    Agent.decide: decisions.decide,
    Agent.open_decisions: decisions.list_open,
    Agent.resolve: decisions.resolve,
    Agent.withdraw: decisions.withdraw,
}
_REPORTS = (Agent.propose_policy_change, Agent.report_audit_finding, Agent.report_uncertainty)

HANDLERS: Handlers = {
    **{method: plain(method, rule) for method, rule in _RULES.items()},
    **{method: reporter(method) for method in _REPORTS},
    Agent.inbox: inbox,
    Agent.outcome: outcome,
    Agent.search_mail: searching.search_mail,
}
