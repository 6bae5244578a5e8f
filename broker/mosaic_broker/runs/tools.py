"""Which of the bus's tools a role's model is offered.

Each tool's description is sent with every request, so one that the role cannot use only costs
tokens. A role that has a shell is also spared those that it would seldom call, or only with an
approval: the `mosaic` command does the same. This grants and denies nothing, since the daemon
judges each call.
"""

from mosaic_broker.server.callers import Holder
from mosaic_schema.agent import Agent

#: Tools that are of use only with one of these actions.
_ACTIONS = {
    Agent.create_task: ("task.create",),
    Agent.update_task: ("task.assign", "task.reassign", "task.schedule", "task.scope.change"),
    Agent.move_task: ("task.update.assigned", "task.close", "task.assign"),
    Agent.request_review: ("review.request",),
    Agent.give_verdict: ("review.verdict",),
}
_SELDOM = (Agent.search_mail, Agent.outcome, Agent.withdraw, Agent.comment_on_task, Agent.unreserve)


def offered(caller: Holder, *, headless: bool) -> list[str]:
    seat, grant = caller.seat, caller.seat.grant
    has_shell = "bash" in seat.settings.tools
    actions = set(seat.actions("within-role") if has_shell else seat.classes)
    writers = [
        each
        for each in caller.project.seats.values()
        if "git.push.working" in each.actions("within-role")
    ]
    can_edit = not {"edit", "write", "bash"}.isdisjoint(seat.settings.tools)
    is_of_use = {method: not actions.isdisjoint(needed) for method, needed in _ACTIONS.items()}
    is_of_use |= {
        Agent.resolve: seat.role in caller.business.arbiters.values(),
        Agent.propose_policy_change: bool(grant.propose_policy_as),
        Agent.report_audit_finding: bool(grant.report_independent_audit),
        Agent.report_uncertainty: bool(grant.report_operational_signal),
        Agent.reserve: can_edit and seat in writers and len(writers) > 1,
    }
    is_of_use[Agent.unreserve] = is_of_use[Agent.reserve]
    if has_shell:
        is_of_use |= dict.fromkeys(_SELDOM, False)
        is_of_use[Agent.ack] = not headless  # The end of a headless turn does that.
    return [each.tool for each in Agent.methods() if each.tool and is_of_use.get(each, True)]
