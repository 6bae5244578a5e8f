"""Records each configuration that comes into force, and says what it has left behind."""

import msgspec
from msgspec import structs

from mosaic_broker.config import plans
from mosaic_broker.config.model import Business, Config, Seat
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.passkeys import keys
from mosaic_broker.record import queries
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import queries as task_queries
from mosaic_schema.inert import short
from mosaic_schema.wire import BUS, HUMAN

#: For each seat, as `business/project/role`, what it may do.
Rights = dict[str, list[str]]


def take_in(tx: Ledger, config: Config, cause: str) -> None:
    """`cause` is `start` or `reload`. The rights themselves are stored only when they change."""
    keys.take_in(tx, config)
    before, rights = queries.last_rights(tx), _rights(config)
    changes = []
    for seat in sorted(before.keys() | rights.keys()):
        old, new = set(before.get(seat, ())), set(rights.get(seat, ()))
        if before and old != new:
            changes.append({"seat": seat, "gained": sorted(new - old), "lost": sorted(old - new)})
    body = {
        "cause": cause,
        "digest": _digest(config),
        "digests": _digests(config),
        "changes": changes,
        "leftBehind": left_behind(tx, config),
    }
    snapshot = {"rights": rights} if rights != before else {}
    events.write(tx, "config.loaded", None, None, None, None, body | snapshot)
    for business in config.businesses.values():
        _tell_of_orphans(tx, business)


def is_recorded(tx: Ledger, config: Config) -> bool:
    """Whether `take_in` would record nothing but that the same was loaded once more."""
    return queries.last_digest(tx) == _digest(config) and not keys.not_yet_in_force(tx, config)


def record_late_start(tx: Ledger, config: Config) -> None:
    """For a start on a full disk, unless a reload has brought another configuration since."""
    if is_recorded(tx, config):
        take_in(tx, config, "start")


def with_removed(tx: Ledger, config: Config) -> Config:
    named = {run.business for run in run_queries.live_runs(tx)}
    named |= {decision.business for decision in decision_queries.outlines(tx)}
    return structs.replace(config, removed=tuple(sorted(named - config.businesses.keys())))


def left_behind(tx: Ledger, config: Config) -> list[str]:
    """A warning for each live run, open decision or open task whose role or project is gone."""

    def gone(business: str, project: str | None, *roles: str) -> str | None:
        if not (found := config.businesses.get(business)):
            return f"The business {business}"
        if project and project not in found.projects:
            return f"The project {project}"
        return next((f"The role {r}" for r in roles if r not in (*found.roles, HUMAN, BUS)), None)

    warnings = []
    for run in run_queries.live_runs(tx):
        if what := gone(run.business, run.project, run.role):
            warnings.append(
                f"{what} is no longer configured, and has the live run {short(run.id)}. "
                f"End it with `busctl stop {run.role} --business {run.business}`."
            )
    for asked in decision_queries.outlines(tx):
        if what := gone(asked.business, asked.project, asked.raised_by_role, asked.route_to):
            warnings.append(
                f"{what} is no longer configured, and has the open decision {short(asked.id)}. "
                f"Answer it with `busctl open {short(asked.id)}`."
            )
    for business in config.businesses.values():
        for role, refs in _orphans(tx, business).items():
            warnings.append(
                f"The role {role} is no longer configured, and has the open tasks "
                f"{', '.join(refs)}. Give each to another with "
                "`busctl task edit REF --assignee ROLE`."
            )
    return warnings


def _orphans(tx: Ledger, business: Business) -> dict[str, list[str]]:
    """The open tasks of each role that has been renamed or removed."""
    found: dict[str, list[str]] = {}
    for project in business.projects.values():
        for card in task_queries.board(tx, business.id, project.task_prefix):
            if card.state != "done" and card.assignee not in (None, HUMAN, *business.roles):
                found.setdefault(card.assignee or "", []).append(card.ref)
    return found


def _tell_of_orphans(tx: Ledger, business: Business) -> None:
    for role, refs in _orphans(tx, business).items():
        key = f"orphans/{business.id}/{role}/{refs[-1]}"
        if not mail_queries.was_notified(tx, key):
            way = f"Reassign or cancel its tasks: {', '.join(refs)}."
            body = f"The role {role} is no longer configured. {way}"
            delivery.notify(tx, Actor(business, BUS), business.lead, "BLOCKED", body, key=key)


def _digest(config: Config) -> str:
    return plans.digest([config.contracts, _digests(config)])


def _digests(config: Config) -> dict[str, str]:
    return {name: plans.digest_of(business) for name, business in config.businesses.items()}


def _rights(config: Config) -> Rights:
    return {
        f"{business.id}/{project.id}/{role}": _rights_of(business, seat)
        for business in config.businesses.values()
        for project in business.projects.values()
        for role, seat in project.seats.items()
    }


def _rights_of(business: Business, seat: Seat) -> list[str]:
    settings = seat.settings
    return [
        *(f"{action} {class_}" for action, class_ in seat.classes.items()),
        *(f"arbiter {domain}" for domain, role in business.arbiters.items() if role == seat.role),
        *(f"report {name} {value}" for name, value in msgspec.to_builtins(seat.grant).items()),
        *(f"tool {tool}" for tool in settings.tools),
        *(f"credential {service}" for service in seat.credentials),
        *(f"asks before changing {branch}" for branch in settings.protected_branches),
        f"network {settings.network}",
    ]
