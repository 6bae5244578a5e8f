"""Lets a tool call pass, or stops it, for the actions that the classifier found in it."""

from mosaic_broker.commands.programs import Finding
from mosaic_broker.decisions import authority
from mosaic_broker.server.callers import Holder
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import DecisionRequired, NotPermitted, Refusal, RunAlone
from mosaic_schema.hooks import ToolCall


def check_ceiling(caller: Holder, call: ToolCall) -> None:
    """Keeps a harness that has no switch for each tool under the role's ceiling."""
    needed = {"bash"} if call.command is not None else {"edit", "write"}
    if needed.isdisjoint(caller.seat.settings.tools):
        raise NotPermitted(f"{caller.role} has no {min(needed)} tool. Ask a role that has it.")


def pass_command(tx: Ledger, caller: Holder, findings: list[Finding]) -> None:
    """Spends the approvals of all the findings, or of none."""
    for finding in findings:
        if finding.alone and caller.seat.class_of(finding.action) != "within-role":
            raise _run_alone(caller, finding, "what it would do is not fixed yet")
    requests = [
        authority.ActionRequest(found.action, found.target, layer="hook") for found in findings
    ]
    pending = []
    for request in requests:
        try:
            authority.clear(tx, caller, request, None)
        except DecisionRequired as required:  # Go on, so that they are all raised at once.
            pending.append(required)
    if pending:
        pending[0].message = " ".join(dict.fromkeys(each.message for each in pending))
        raise pending[0]
    for request, finding in zip(requests, findings, strict=True):
        try:
            authority.authorise(tx, caller, request, None)
        except DecisionRequired:
            raise _run_alone(caller, finding, "the call would use one approval twice") from None


def _run_alone(caller: Holder, finding: Finding, why: str) -> Refusal:
    action, target = finding.action, finding.target
    refusal = RunAlone(
        f"{action} on {target!r} needs an approval, and {why}. Nothing was run. "
        "Run the other commands first, and then this one alone, with its words spelled out."
    )
    class_ = caller.seat.class_of(action)
    refusal.about = {"action": action, "class": class_, "target": target, "layer": "hook"}
    return refusal
