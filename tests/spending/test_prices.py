"""What a use costs, by the library's list and by `model.prices`."""

import socket
from datetime import UTC, datetime

import pytest

from mosaic_broker.config.variables import settings_of
from mosaic_broker.spending.prices import cost
from mosaic_schema.egress import Use

SONNET = "claude-sonnet-4-5-20250929"
THEN = datetime(2026, 11, 15, tzinfo=UTC).timestamp()


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It used the network."))


def priced(model, variables=None, source="measured", **figures):
    return cost(settings_of(variables or {}), model, Use("id", THEN, source, **figures))


@pytest.mark.parametrize(
    ("figures", "dollars"),
    [
        ({"input_tokens": 100_000, "output_tokens": 10_000}, 0.45),
        ({"cached_tokens": 100_000}, 0.03),
        ({"input_tokens": 100_000, "written_tokens": 100_000}, 0.375),
        ({"input_tokens": 1000, "written_tokens": 1000, "written_for_hour_tokens": 1000}, 0.006),
        ({"input_tokens": 1000, "written_tokens": 9000, "written_for_hour_tokens": 9999}, 0.006),
        ({"input_tokens": 1000, "web_searches": 2}, 0.023),
        # What is cached takes a request into the tier for long contexts too.
        ({"input_tokens": 100_000, "cached_tokens": 200_000, "output_tokens": 10_000}, 0.945),
        # The sum of a turn is no long context.
        ({"input_tokens": 100_000, "cached_tokens": 200_000, "source": "reported"}, 0.36),
    ],
)
def test_each_kind_of_token_has_its_list_price(figures, dollars):
    assert priced(SONNET, **figures) == dollars


def test_a_faster_service_costs_more():
    standard = priced("gpt-5", input_tokens=1000, service={"service_tier": "default"})
    priority = priced("gpt-5", input_tokens=1000, service={"service_tier": "priority"})
    assert (standard, priority) == (0.00125, 0.0025)


@pytest.mark.parametrize(
    ("model", "variables", "dollars"),
    [
        (SONNET, {"model.baseUrl": "http://gateway.test/v1"}, 0.003),
        ("anthropic/claude-sonnet-4.5", {}, 0.003),
        (f"us.anthropic.{SONNET}-v1:0", {}, 0.0033),
        ("llama-3.3-70b-versatile", {"model.baseUrl": "https://api.groq.com/openai/v1"}, 0.00059),
        ("llama-3.3-70b-versatile", {"model": "groq/llama-3.3-70b-versatile"}, 0.00059),
        (SONNET, {"model.prices": {"claude-*": {"input": 1, "output": 1}}}, 0.001),
        (SONNET, {"model.prices": {"gpt-*": {"input": 1, "output": 1}}}, 0.003),
        ("local", {"model.prices": {"*": {"input": 0, "output": 0}}}, 0),
        ("local", {}, None),
        ("claude-of-tomorrow", {}, None),
        (None, {}, None),
    ],
)
def test_a_model_is_found_however_it_is_reached_or_has_no_price(model, variables, dollars):
    assert priced(model, variables, input_tokens=1000) == dollars
