"""A refused host, the decision that it raises, and the approval that lasts until withdrawn."""

from contextlib import suppress

from mosaic_broker.config.model import Seat
from mosaic_broker.decisions import authority, routing
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.host import destinations
from mosaic_broker.mail import delivery
from mosaic_broker.network import queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Holder, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.decisions import Decision, DecisionKind
from mosaic_schema.egress import ApprovedHosts, HostRefused, RefuseHost, WithdrawHost
from mosaic_schema.errors import NotFound
from mosaic_schema.inert import short
from mosaic_schema.wire import BUS, HUMAN, Done, Scoped

_ACTION, _TARGET_PREFIX = "policy.change", "network.allow "
#: A script that tries host after host fills neither the human's inbox nor the record.
_OPEN_DECISIONS, _EVENTS_AN_HOUR = 10, 100


def allowed(tx: Ledger, business: str, seat: Seat) -> list[str]:
    approved = queries.approved_hosts(tx, business, seat.role)
    return [*seat.settings.network_allow, *(each.host for each in approved)]


def allowed_for_landing(tx: Ledger, business: str, author: Seat) -> list[str]:
    approved = queries.approved_hosts(tx, business, BUS)
    return [*allowed(tx, business, author), *(each.host for each in approved)]


def ask_for_landing(
    tx: Ledger, bus: Actor, project: str, ref: str, refused: list[RefuseHost]
) -> dict[str, Decision]:
    """The open or denied decision for each host. The bus asks, and an approval is the bus's."""
    found = {}
    for request in refused:
        target = _TARGET_PREFIX + request.host
        asked = decision_queries.latest_request(tx, bus, "landing-host", project, _ACTION, target)
        if asked and asked.state in ("open", "denied"):
            found[request.host] = asked
        elif len(open_questions(tx, bus)) < _OPEN_DECISIONS:
            why = f"The landing of task {ref} waits for it. If you deny it, the task goes back."
            question = f"{_question('the test of a landing', request)}\n{why}"
            found[request.host] = _enter(
                tx, bus, "landing-host", request, question, project=project, task_ref=ref
            )
    return found


def open_questions(tx: Ledger, asker: Actor, project: str | None = None) -> list[Decision]:
    business, role = asker.business.id, asker.role
    waiting = decision_queries.unclosed_from(tx, business, role, "host", "landing-host")
    return [each for each in waiting if project in (None, each.project)]


def refuse(tx: Ledger, caller: Holder, request: RefuseHost) -> HostRefused:
    business, host = caller.business.id, request.host
    lately = queries.refused_since(tx, business, caller.role, tx.later(-3600))
    asked = decision_queries.latest_request(
        tx, caller, "host", caller.project.id, _ACTION, _TARGET_PREFIX + host
    )
    if not asked or asked.state not in ("open", "denied"):
        crowded = len(open_questions(tx, caller)) >= _OPEN_DECISIONS
        asked = None if crowded or len(lately) >= _EVENTS_AN_HOUR else _ask(tx, caller, request)
    if host not in lately and len(lately) < _EVENTS_AN_HOUR:
        facts = {"name": request.name, "decision": asked and asked.id}
        events.record(tx, caller, "host.refused", host, **facts)
    if not asked:
        return HostRefused("Too many hosts wait for the human already. Do without this one.")
    if asked.state == "denied":
        return HostRefused(f"The human denied it, in decision {short(asked.id)}. Do without it.")
    return HostRefused(f"Decision {short(asked.id)} asks the human. The outcome comes by mail.")


def grant(tx: Ledger, by: Actor, decision: Decision) -> str:
    """Allows the host that an approved decision asked about. Returns what the role is to hear."""
    role, target = decision.raised_by_role, decision.target or ""
    host = _normalised(target.removeprefix(_TARGET_PREFIX))
    authority.spend(tx, decision.id, role, None, target)
    events.record(tx, by, "host.approved", host, role=role, decision=decision.id)
    return f"You may reach {host} from now on. Run the command again."


def listing(tx: Ledger, human: Human, request: Scoped) -> ApprovedHosts:
    scope = human.config.scope(request.business)
    return ApprovedHosts([host for each in scope for host in queries.approved_hosts(tx, each.id)])


def withdraw(tx: Ledger, human: Human, request: WithdrawHost) -> Done:
    actor, host = human.within(request.business), _normalised(request.host)
    approved = queries.approved_hosts(tx, actor.business.id, request.role)
    if not any(each.host == host for each in approved):
        raise NotFound(
            f"{request.host} is not approved for {request.role}. `busctl hosts list` shows what "
            "is. An entry of `network.allow` is removed from its file."
        )
    events.record(tx, actor, "host.withdrawn", host, role=request.role)
    events.human_input(tx, human, "admin", "withdraw", actor.business.id, host)
    return Done()


def _question(who: str, request: RefuseHost) -> str:
    address = destinations.entry(request.host).address
    lines = [f"May {who} reach {request.host}, until you withdraw it?"]
    if request.name:
        lines.append(f"The allowed name {request.name} leads there.")
    if address and not destinations.is_public(address):
        lines.append("Warning: this address is on your own machine or network.")
    lines.append("It could then send there whatever it can read.")
    return "\n".join(lines)


def _enter(
    tx: Ledger, asker: Actor, kind: DecisionKind, request: RefuseHost, question: str, **links: str
) -> Decision:
    columns = {"action": _ACTION, "target": _TARGET_PREFIX + request.host, **links}
    options = routing.APPROVE_OR_DENY
    return routing.enter(tx, asker, kind, "gated", HUMAN, question, options, None, **columns)


def _ask(tx: Ledger, caller: Holder, request: RefuseHost) -> Decision:
    asked = _enter(tx, caller, "host", request, _question(caller.role, request))
    body = (
        f"The proxy refused {request.host}, which is not an allowed host. Decision {asked.id} asks "
        "the human, and the outcome comes by mail."
    )
    delivery.notify(tx, caller, caller.role, "BLOCKED", body, decision=asked.id, news=True)
    return asked


def _normalised(text: str) -> str | None:
    with suppress(ValueError):
        return str(destinations.entry(text))
    return None
