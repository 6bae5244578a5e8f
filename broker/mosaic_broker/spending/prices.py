"""What a use costs: by `model.prices`, or else by the list that `genai-prices` ships with.

The library is loaded when the first model is looked up, in a thread. It fetches newer prices only
for a program that starts its `UpdatePrices`, which nothing here does.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from mosaic_broker.config.variables import Price, Settings
from mosaic_broker.host.waiting import blocking
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.callers import Run
from mosaic_broker.spending import queries, usage
from mosaic_schema.activity import Turn
from mosaic_schema.egress import Use

#: So few tokens are in no model's tier for long contexts.
_SHORT = 1000


async def of_uses(broker: Broker, run: Run, uses: list[Use]) -> list[float | None]:
    """A reply that does not name its model is taken to be from the role's last one."""
    tx, settings = broker.read(), usage.settings_of(broker.config, run)
    if not uses or queries.has_guard(tx, run.id, "subscription"):
        return [None] * len(uses)
    models = [use.model or usage.likely_model(tx, settings, run) for use in uses]
    return await blocking(
        lambda: [cost(settings, model, use) for model, use in zip(models, uses, strict=True)]
    )


async def of_turn(broker: Broker, run: Run, turn: Turn) -> float | None:
    """For a run that the proxy does not meter. Its harness saw each request, so its cost counts."""
    tx, settings = broker.read(), usage.settings_of(broker.config, run)
    if queries.has_guard(tx, run.id, "metered") or queries.has_guard(tx, run.id, "subscription"):
        return None
    use = usage.use_of(tx, settings, run, turn)
    if turn.cost_usd and not _own_price(settings, use.model):
        return turn.cost_usd
    return await blocking(cost, settings, use.model, use) if use.tokens else None


def cost(settings: Settings, model: str | None, use: Use) -> float | None:
    """In dollars, or None if the model has no price. It may block for a second."""
    written = min(use.written_tokens, use.input_tokens)
    if price := _own_price(settings, model):
        for_reading = price.input if price.cached is None else price.cached
        for_writing = price.input if price.cache_write is None else price.cache_write
        total = (use.input_tokens - written) * price.input + written * for_writing
        total += use.cached_tokens * for_reading + use.output_tokens * price.output
        return round(total / 1e6, 9)
    if not model:
        return None
    for name, provider in _lookups(settings, model):
        with suppress(LookupError, ValueError):
            return round(_listed(name, provider, use, written), 9) or None
    return None


def _own_price(settings: Settings, model: str | None) -> Price | None:
    prices = settings.model_prices.items()
    return next((price for glob, price in prices if fnmatchcase(model or "", glob)), None)


def _lookups(settings: Settings, model: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The provider that the settings name comes first, and then the model's maker."""
    if settings.model_base_url:
        yield model, {"provider_api_url": settings.model_base_url}
    named, slash, _ = (settings.model or "").partition("/")
    provider = named if slash else settings.execution_provider
    if provider:
        yield model.removeprefix(f"{provider}/"), {"provider_id": provider}
    yield model.rpartition("/")[2], {}
    if "anthropic." in model:
        yield model, {"provider_id": "aws"}


def _listed(model: str, provider: dict[str, Any], use: Use, written: int) -> float:
    import genai_prices

    def price(**counts: Any) -> float:
        found = genai_prices.calc_price(
            genai_prices.Usage(**counts),
            model,
            genai_request_timestamp=datetime.fromtimestamp(use.at, UTC),
            price_context=use.service,
            **provider,
        )
        return float(found.total_price)

    if use.source == "reported":  # The sum of a turn's requests says nothing of their tier.
        fresh = use.input_tokens * price(input_tokens=_SHORT)
        cached = use.cached_tokens * price(input_tokens=_SHORT, cache_read_tokens=_SHORT)
        return (fresh + cached + use.output_tokens * price(output_tokens=_SHORT)) / _SHORT
    return price(
        input_tokens=use.input_tokens + use.cached_tokens,
        cache_read_tokens=use.cached_tokens,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(use.written_for_hour_tokens, written),
        output_tokens=use.output_tokens,
        web_searches=use.web_searches,
    )
