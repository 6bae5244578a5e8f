"""Connects each method to its rule. Handlers wait and do I/O, and decide nothing."""

from mosaic_broker.daemon.handlers import (
    briefs,
    decisions,
    diffs,
    egress,
    evidence,
    git,
    hooks,
    mail,
    passkeys,
    record,
    reservations,
    runs,
    search,
    tasks,
)

_MODULES = (
    *(briefs, decisions, diffs, egress, evidence, git, hooks, mail),
    *(record, reservations, runs, search, tasks),
)
HANDLERS = passkeys.around(
    {m: handler for each in _MODULES for m, handler in each.HANDLERS.items()}
)
