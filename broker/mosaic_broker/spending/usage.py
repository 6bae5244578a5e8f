"""Counts a run's tokens against its role, its task and the day, and adds them up for the human."""

from fnmatch import fnmatchcase

from mosaic_broker.config.model import Config, Seat
from mosaic_broker.mail import delivery
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Human, Run
from mosaic_broker.server.lookup import moment
from mosaic_broker.spending import caps, queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.egress import Account, Budget, ReadUsage, Spent, Usage, Use
from mosaic_schema.wire import EVERYONE


def account(tx: Ledger, config: Config, run: Run, request: Account) -> Budget:
    """It also counts for a run that has ended, or whose role is no longer configured."""
    by, seat = seat_of(config, run)
    for use in request.uses:
        count(tx, by, run, use, cost_of(seat, use))
    if not seat:
        return Budget(0, f"The role {run.role} is no longer configured. Stop working, and exit.")
    return caps.review(tx, by, seat)


def usage(tx: Ledger, human: Human, request: ReadUsage) -> Usage:
    businesses, since = human.config.scope(request.business), moment(request.since, "since") or ""
    names = [business.id for business in businesses]
    prefix = "business || '/' || " if len(names) > 1 else ""
    keys = ("''", f"{prefix}role", f"{prefix}ifnull(task, 'no task')", "day")
    total, *parts = (queries.spent_by(tx, key, names, since) for key in keys)
    by_role, by_task, by_day = parts
    in_force = [cap for business in businesses for cap in caps.all_of(tx, business)]
    return Usage(total.get("", Spent()), by_role, by_task, by_day, in_force)


def seat_of(config: Config, run: Run) -> tuple[Actor, Seat | None]:
    business = config.even_if_removed(run.business)
    project = business.projects.get(run.project)
    return Actor(business, run.role, run.id), project.seats.get(run.role) if project else None


def count(tx: Ledger, by: Actor, run: Run, use: Use, cost: float | None) -> None:
    if queries.is_counted(tx, use.id):
        return
    day, task = str(caps.day_of(use.at)), queries.in_hand(tx, run.business, run.role)
    facts = {"task": task, "day": day, "model": use.model, "source": use.source}
    tx.append(
        "usage",
        id=use.id,
        business=run.business,
        role=run.role,
        run=run.id,
        input=use.input_tokens,
        cached=use.cached_tokens,
        output=use.output_tokens,
        cost_usd=cost,
        role_total=queries.used_on(tx, run.business, day, run.role) + use.tokens,
        business_total=queries.used_on(tx, run.business, day, EVERYONE) + use.tokens,
        **facts,
    )
    figures = {"inputTokens": use.input_tokens, "cachedTokens": use.cached_tokens}
    figures |= {"outputTokens": use.output_tokens, "tokens": use.tokens}
    events.record(tx, by, "model.used", None, **facts, **figures, costUsd=cost)
    if use.source == "unread":
        body = (
            f"A reply from the model of {run.role} gave no usage that the bus can read. Its tokens "
            "are estimated from its length, and count against the cap. See `busctl usage`."
        )
        delivery.alert(tx, by.business, f"unread/{run.business}/{run.role}/{day}", body)


def cost_of(seat: Seat | None, use: Use) -> float | None:
    prices = seat.settings.model_prices.items() if seat else ()
    price = next((p for glob, p in prices if fnmatchcase(use.model or "", glob)), None)
    if not price:
        return None
    cached, written = (price.input if p is None else p for p in (price.cached, price.cache_write))
    fresh = (use.input_tokens - use.written_tokens) * price.input + use.written_tokens * written
    return round((fresh + use.cached_tokens * cached + use.output_tokens * price.output) / 1e6, 6)
