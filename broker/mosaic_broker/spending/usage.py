"""Counts a run's use against its role, task, requirement and day, and adds it up for the human."""

from zoneinfo import ZoneInfo

from mosaic_broker.config.model import Config, Seat
from mosaic_broker.config.variables import Settings
from mosaic_broker.mail import delivery
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Human, Run
from mosaic_broker.server.lookup import moment
from mosaic_broker.spending import caps, queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.activity import Turn
from mosaic_schema.egress import ReadUsage, Spent, Usage, Use
from mosaic_schema.errors import InvalidParameter
from mosaic_schema.wire import EVERYONE


def usage(tx: Ledger, human: Human, request: ReadUsage) -> Usage:
    businesses, since = human.config.scope(request.business), moment(request.since, "since") or ""
    names = [business.id for business in businesses]
    prefix = "business || '/' || " if len(names) > 1 else ""
    keys = ("''", f"{prefix}role", f"{prefix}ifnull(task, 'no task')", "day")
    total, by_role, by_task, by_day = (queries.spent_by(tx, key, names, since) for key in keys)
    if request.zone:
        by_day = queries.spent_by_day(tx, names, since, _zone(request.zone))
    by_requirement = {
        (f"{name}/" if prefix else "") + (ref or "no requirement"): spent
        for name in names
        for ref, spent in queries.spent_by_requirement(tx, name, since).items()
    }
    return Usage(
        total.get("", Spent()),
        by_role,
        by_task,
        by_day,
        [cap for business in businesses for cap in caps.all_of(tx, business)],
        by_requirement,
        queries.unpriced(tx, names, since),
    )


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        message = f"{name!r} is no time zone. Name one such as Europe/Paris."
        raise InvalidParameter(message, parameter="zone") from None


def seat_of(config: Config, run: Run) -> tuple[Actor, Seat | None]:
    business = config.even_if_removed(run.business)
    project = business.projects.get(run.project)
    return Actor(business, run.role, run.id), project.seats.get(run.role) if project else None


def settings_of(config: Config, run: Run) -> Settings:
    by, seat = seat_of(config, run)
    return (seat or by.business).settings


def likely_model(tx: Ledger, settings: Settings, run: Run) -> str | None:
    last = queries.last_model(tx, run.business, str(caps.day_of(tx.time)), run.role)
    return last or settings.model or settings.execution_model


def use_of(tx: Ledger, settings: Settings, run: Run, turn: Turn) -> Use:
    figures = turn.input_tokens, turn.cached_tokens, turn.output_tokens
    model = settings.model or settings.execution_model
    return Use(f"{run.id}/{turn.number}/{tx.head.seq}", tx.time, "reported", *figures, model=model)


def count_turn(tx: Ledger, config: Config, run: Run, turn: Turn, cost: float | None) -> None:
    """The harness's own figures count only where the proxy has not seen the requests."""
    by, seat = seat_of(config, run)
    use = use_of(tx, settings_of(config, run), run, turn)
    if (use.tokens or cost) and not queries.has_guard(tx, run.id, "metered"):
        count(tx, by, run, use, cost)
        if seat:
            caps.review(tx, by, seat)


def count(tx: Ledger, by: Actor, run: Run, use: Use, cost: float | None) -> None:
    if queries.is_counted(tx, use.id):
        return
    business, day = run.business, str(caps.day_of(use.at))
    turn = queries.turn_at(tx, run.id, use.at)
    task, requirement = turn or (queries.in_hand(tx, business, run.role), None)
    facts = {
        "task": task,
        "requirement": queries.requirement_of(tx, business, task) or requirement,
        "day": day,
        "model": use.model,
        "source": use.source,
    }
    subscription = queries.has_guard(tx, run.id, "subscription")
    tx.append(
        "usage",
        id=use.id,
        business=business,
        role=run.role,
        run=run.id,
        input=use.input_tokens,
        cached=use.cached_tokens,
        output=use.output_tokens,
        cost_usd=cost,
        subscription=int(subscription),
        role_total=queries.tokens_on(tx, business, day, run.role) + use.capped_tokens,
        business_total=queries.tokens_on(tx, business, day, EVERYONE) + use.capped_tokens,
        business_usd=round(queries.dollars_on(tx, business, day) + (cost or 0.0), 9),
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
        delivery.alert(tx, by.business, f"unread/{business}/{run.role}/{day}", body)
