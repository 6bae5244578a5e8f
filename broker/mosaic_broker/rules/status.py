"""Who the caller is, and who holds each role."""

from mosaic_broker.config.model import Business
from mosaic_broker.rules import holders, post
from mosaic_broker.rules.callers import Holder, Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.runs import Identity, RoleStatus
from mosaic_schema.wire import HUMAN, Nothing


def identity(tx: Ledger, caller: Holder, _: Nothing) -> Identity:
    return Identity(
        business=caller.business.id,
        project=caller.project.id,
        role=caller.role,
        run=caller.run.id,
        holder=holders.holder_of(tx, caller.business.id, caller.role) == caller.run_id,
        confined=caller.run.confinement == "confined",
        within_role=caller.seat.actions("within-role"),
        cross_role=caller.seat.actions("cross-role"),
        reporting=caller.seat.grant,
        team=caller.business.roles,
    )


def roles(tx: Ledger, businesses: list[Business]) -> tuple[list[RoleStatus], int]:
    """Each role's status, and how many messages wait for the human."""
    unread = post.unread_counts(tx)
    found = []
    for business in businesses:
        for role in business.roles:
            status = RoleStatus(business.id, role, unread.get((business.id, role), 0))
            if run := holders.holding_run(tx, business.id, role):
                status.run, status.since, status.project = run.id, run.at, run.project
                status.harness, status.confinement = run.harness, run.confinement
                status.network, status.detached = run.network, bool(run.detached)
                status.pid, status.paused = run.pid, is_paused(tx, run)
            found.append(status)
    return found, sum(unread.get((business.id, HUMAN), 0) for business in businesses)


def is_paused(tx: Ledger, run: Run) -> bool:
    last = tx.value(
        "SELECT kind FROM events WHERE subject = ? "
        "AND kind IN ('session.paused', 'session.resumed') ORDER BY seq DESC LIMIT 1",
        (run.id,),
    )
    return bool(last == "session.paused")
