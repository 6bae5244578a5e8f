"""Connects each method to its rule. Handlers wait and do I/O, and decide nothing."""

from mosaic_broker.daemon.handlers import (
    decisions,
    evidence,
    hooks,
    mail,
    record,
    reservations,
    runs,
    search,
    tasks,
)

HANDLERS = {
    method: handler
    for module in (decisions, evidence, hooks, mail, record, reservations, runs, search, tasks)
    for method, handler in module.HANDLERS.items()
}
