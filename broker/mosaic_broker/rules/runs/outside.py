"""Wake-ups for a role whose turns another program starts, as T3 Code does."""

from mosaic_broker.config.model import Config
from mosaic_broker.config.variables import T3
from mosaic_broker.rules import events
from mosaic_broker.rules.callers import Actor, Holder
from mosaic_broker.rules.egress import caps
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.mail import queries as mail_queries
from mosaic_broker.rules.runs import queries, retries, wakes
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.mail import Message


def is_covered(tx: Ledger, role: Actor, message: Message) -> bool:
    """Whether the run has had the message, or a turn was started since it came."""
    run = queries.holding_run(tx, role.business.id, role.role)
    had = mail_queries.delivered_up_to(tx, run.id) if run else 0
    return message.seq <= max(had, queries.woken_up_to(tx, role, message.at))


def why_held(tx: Ledger, role: Actor, message: Message) -> str | None:
    seat, run = (
        role.business.first_project.seat(role.role),
        queries.holding_run(tx, role.business.id, role.role),
    )
    if run and queries.is_paused(tx, run):
        return "the role is paused"
    if run and (retry := retries.pending(tx, run)) and retry.at_reset:
        return retry.note
    if wakes.is_over_budget(tx, role, seat) and not mail_queries.any_from_human(
        tx, role, message.seq - 1
    ):
        return "the role was woken too often within the hour (`limits.wakesPerHour`)"
    return caps.reached(tx, role.business.id, seat)


def woke(tx: Ledger, role: Actor, up_to: int) -> None:
    events.record(tx, role, "wake.sent", None, moment="idle", upTo=up_to)


def give_again(tx: Ledger, config: Config) -> float | None:
    """Only mail can start such a turn. Returns the seconds until the next is due."""
    waits = []
    for run in queries.live_runs(tx):
        if (
            run.harness == T3
            and run.business in config.businesses
            and (retry := retries.pending(tx, run))
        ):
            if (left := retries.seconds_left(tx, retry)) > 0:
                waits.append(left)
            else:
                retries.mark_given(tx, caller := Holder.of(run, config), retry)
                delivery.notify(tx, caller, run.role, "INFO", wakes.AGAIN)
    return min(waits, default=None)
