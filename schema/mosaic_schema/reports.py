"""The three typed reports, the grants that allow them, and the event that stores one."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from mosaic_schema.wire import Limit, Reply, Request, Seq, Text

Severity = Literal["info", "advisory", "blocking", "critical"]
Impact = Literal["low", "medium", "high", "critical"]
EvidenceClass = Literal["file", "command", "test", "runtime", "semantic", "model"]
FollowUp = Literal["review", "audit", "research", "clarification", "policy-proposal"]

GRAVE: tuple[Severity, ...] = ("blocking", "critical")


class Strict(Request):
    """An optional field is left out, and never null."""


class Evidence(Strict):
    """A pointer to something that supports a report. It is recorded, never run or checked."""

    class_: EvidenceClass = field(name="class")
    ref: Text
    observation: Text | None = None


class PolicyProposal(Strict):
    subject: Text
    rationale: Text
    requested_change: Text
    reported_severity: Severity
    evidence: list[Evidence]


class AuditFinding(Strict):
    subject: Text
    reported_severity: Severity
    observation: Text
    evidence: Annotated[list[Evidence], Meta(description="Not empty when blocking or critical.")]
    invariant: Text | None = None
    suggested_action: Text | None = None

    def __post_init__(self) -> None:
        if self.reported_severity in GRAVE and not self.evidence:
            raise ValueError("A blocking or critical finding needs an item in field `evidence`")


class UncertaintySignal(Strict):
    subject: Text
    decision: Annotated[Text, Meta(description="What you chose to do for now.")]
    reason: Text
    alternatives: list[Text]
    consequence: Annotated[Text, Meta(description="What happens if the choice is wrong.")]
    impact: Impact
    evidence: list[Evidence]
    recommended_follow_up: FollowUp | None = None


Report = PolicyProposal | AuditFinding | UncertaintySignal


class Grant(Request):
    """What a role may report. An empty grant denies everything."""

    propose_policy_as: Literal["S1", "S3", "S4"] | None = None
    report_operational_signal: bool | None = None
    report_independent_audit: bool | None = None

    def __post_init__(self) -> None:
        if False in (self.report_operational_signal, self.report_independent_audit):
            raise ValueError("A capability can only be `true`; leave it out to deny it")


class Receipt(Reply):
    """Proof that a report was committed."""

    status: str
    event_id: str
    sequence: int
    timestamp: str
    kind: str
    channel: str


class Filed(Reply):
    """A stored report."""

    sequence: int
    event: dict[str, Any]
    receipt: Receipt


class Replay(Request):
    after: Seq | None = None
    limit: Limit | None = None


class Replayed(Reply):
    reports: list[Filed]
    more: bool = False
