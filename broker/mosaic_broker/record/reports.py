"""Turns a report's payload and its sender's grant into the event that is stored."""

from typing import Any, Literal, NamedTuple

import msgspec

from mosaic_broker.config.model import Config
from mosaic_broker.mail import delivery
from mosaic_broker.record import queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Holder, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ADOPTED, ReportStore
from mosaic_broker.storage.store import new_id
from mosaic_schema import __version__
from mosaic_schema.errors import ReportingDenied
from mosaic_schema.evidence import Adopted
from mosaic_schema.inert import short
from mosaic_schema.reports import (
    GRAVE,
    AuditFinding,
    Filed,
    Grant,
    PolicyProposal,
    Receipt,
    Report,
    UncertaintySignal,
)
from mosaic_schema.wire import HUMAN, Request, Text

HOST = f"mosaic-bus@{__version__}"


class ReportKind(NamedTuple):
    kind: str
    channel: str
    destination: str
    capability: str
    #: None where the capability's own value names the source.
    source: str | None


KINDS: dict[type[Report], ReportKind] = {
    PolicyProposal: ReportKind("policy-proposal", "proposal", "S5", "proposePolicyAs", None),
    AuditFinding: ReportKind("audit-finding", "audit", "S3", "reportIndependentAudit", "S3*"),
    UncertaintySignal: ReportKind(
        "uncertainty-signal", "signal", "S3", "reportOperationalSignal", "S1"
    ),
}


def source_for(grant: Grant, report: Report) -> str:
    """Whom the grant lets this report come from."""
    shape = KINDS[type(report)]
    if granted := msgspec.to_builtins(grant).get(shape.capability):
        return shape.source or str(granted)
    raise ReportingDenied(
        f"Your role has no {shape.capability} grant, so it cannot file this {shape.kind}. "
        "Mail what you found to the human, who also gives out grants."
    )


def file(
    tx: ReportStore,
    caller: Holder,
    report: Report,
    tool: str,
    call_id: str | None,
    revision: str | None,
) -> Receipt:
    shape = KINDS[type(report)]
    content: dict[str, Any] = msgspec.to_builtins(report)
    if "reportedSeverity" in content:
        content["severity"] = content.pop("reportedSeverity")
    unit = {"unit": caller.run.unit} if caller.run.unit else {}
    at_revision = {"sourceRevision": revision} if revision else {}
    content["evidence"] = [item | at_revision for item in content["evidence"]]
    stamp = {
        "id": new_id(),
        "timestamp": tx.now,
        "kind": shape.kind,
        "source": source_for(caller.seat.grant, report),
        "channel": shape.channel,
        "destination": shape.destination,
    }
    event = {
        "schemaVersion": 1,
        "message": content | stamp | unit,
        "authority": {
            "id": f"{caller.business.id}/{caller.role}",
            "capabilities": caller.seat.grant,
        },
        "provenance": {"host": HOST, "sessionId": caller.run.id} | unit | at_revision,
        "tool": {"name": tool, "callId": call_id or new_id()},
    }
    _validate(msgspec.to_builtins(event), type(report))
    return tx.append(event)


class _Envelope(Request):
    """A stored event around its message."""

    class Authority(Request):
        id: Text
        capabilities: Grant

    class Provenance(Request):
        host: Text
        session_id: Text
        unit: Text | None = None
        source_revision: Text | None = None

    class Tool(Request):
        name: Text
        call_id: Text

    schema_version: Literal[1]
    message: dict[str, Any]
    authority: Authority
    provenance: Provenance
    tool: Tool


def _validate(event: object, kind: type[Report]) -> None:
    """Reads the built event back as its report, and holds that to the grant in the event."""
    built = msgspec.convert(event, _Envelope)
    fields, shape = built.message, KINDS[kind]
    stamp = [fields.pop(name) for name in ("kind", "channel", "destination", "source")]
    payload = {
        key: value for key, value in fields.items() if key not in ("id", "timestamp", "unit")
    }
    if "severity" in payload:
        payload["reportedSeverity"] = payload.pop("severity")
    for item in payload["evidence"]:
        item.pop("sourceRevision", None)
    source = source_for(built.authority.capabilities, msgspec.convert(payload, kind))
    if stamp != [shape.kind, shape.channel, shape.destination, source]:
        raise ValueError(f"The event's stamp {stamp} is not the one that its grant gives")


def is_grave_finding(filed: Filed) -> bool:
    """An adopted report may have any shape, and is old news."""
    match filed.event:
        case {
            "provenance": {"host": str(host)},
            "message": {"channel": "audit", "severity": weight},
        }:
            return host.startswith("mosaic-bus@") and weight in GRAVE
    return False


def alert_of_finding(tx: Ledger, config: Config, filed: Filed) -> None:
    """A notice only. The report stays where it is, and obliges nobody."""
    name, _, role = filed.event["authority"]["id"].partition("/")
    message = filed.event["message"]
    if business := config.businesses.get(name):
        subject = delivery.cited(message["subject"], 300)
        body = (
            f"{role} filed a {message['severity']} audit finding: {subject}. "
            f"`busctl show {short(message['id'])}` has it."
        )
        delivery.alert(tx, business, f"finding/{message['id']}", body)


def adopt(tx: Ledger, human: Human, foreign: dict[int, str]) -> Adopted:
    """Puts each row's digest into the bus's chain, which `verify` then holds it to."""
    new = sorted(foreign.keys() - queries.adopted_reports(tx))
    for sequence in new:
        body = {"sequence": sequence, "digest": foreign[sequence]}
        events.write(tx, ADOPTED, None, HUMAN, None, None, body)
    events.human_input(tx, human, "admin", "adopt-reports", None, None)
    return Adopted(new)
