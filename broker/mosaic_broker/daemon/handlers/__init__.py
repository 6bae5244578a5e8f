"""Connects each method to its rule. Handlers wait and do I/O, and decide nothing."""

from mosaic_broker.daemon.handlers import (
    briefs,
    decisions,
    egress,
    evidence,
    git,
    hooks,
    mail,
    record,
    reservations,
    runs,
    search,
    tasks,
)

_MODULES = (
    *(briefs, decisions, egress, evidence, git, hooks, mail),
    *(record, reservations, runs, search, tasks),
)
HANDLERS = {method: handler for module in _MODULES for method, handler in module.HANDLERS.items()}
