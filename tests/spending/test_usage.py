"""Whose use it was, and how use with no price is shown. Field case 96."""

import pytest

from mosaic_broker.server import events
from mosaic_broker.spending import budgets, caps, usage
from mosaic_broker.storage.store import new_id
from mosaic_broker.views import phrases
from mosaic_schema.egress import Account, ReadUsage, Use

CART = "local:shop/1"


@pytest.fixture
def coder(bare):
    card = '{"state": "todo", "requirementRef": "REQ-1"}'
    bare.tx.append("task_cards", business="acme", project="shop", ref=CART, card=card)
    return bare.holder("coder")


def spend(bare, coder, cost, at=None, model=None):
    use = Use(new_id(), at or bare.time, "measured", 1000, model=model)
    budgets.account(bare.tx, bare.human.config, coder.run, Account([use]), [cost])


def begin(bare, coder, task, requirement):
    bare.wait(10)
    events.record(bare.tx, coder, "turn.began", coder.run.id, task=task, requirement=requirement)
    return bare.time + 1


def read(bare):
    return usage.usage(bare.tx, bare.human, ReadUsage())


def costs(parts):
    return {name: spent.cost_usd for name, spent in parts.items()}


def test_a_use_belongs_to_the_turn_in_which_it_was_made_however_late_it_is_counted(bare, coder):
    before = bare.time
    turns = [(CART, "REQ-9"), (None, "REQ-2"), ("local:shop/gone", "REQ-2"), (None, None)]
    times = [begin(bare, coder, *turn) for turn in turns]
    for cost, at in zip((1, 2, 4, 8, 16), [*times, before], strict=True):
        spend(bare, coder, cost, at)
    found = read(bare)
    assert costs(found.by_task) == {CART: 1, "local:shop/gone": 4, "no task": 26}
    assert costs(found.by_requirement) == {"REQ-1": 1, "REQ-2": 6, "no requirement": 24}


def test_an_old_row_counts_under_its_tasks_requirement(bare, coder):
    old = {"business": "acme", "role": "coder", "run": coder.run.id, "source": "measured"}
    old |= {"input": 5, "cached": 0, "output": 0, "role_total": 5, "business_total": 5}
    bare.tx.append("usage", id="old", task=CART, day=str(caps.day_of(bare.time)), **old)
    spend(bare, coder, 2, begin(bare, coder, CART, None))
    spent = read(bare).by_requirement["REQ-1"]
    assert (spent.tokens, spent.cost_usd, spent.unpriced_tokens) == (1005, 2, 5)


def test_use_with_no_price_is_named_beside_every_total(bare, coder):
    spend(bare, coder, None, model="local")
    found = read(bare)
    assert phrases.spent(found.total) == "1,000 tokens, with no price"
    assert phrases.cost(found.total) == "no price"
    assert "local (1,000). `model.prices`" in phrases.unpriced(found)
    spend(bare, coder, 0.00001, model="cheap")
    found = read(bare)
    assert found.unpriced == {"local": 1000}
    assert phrases.cost(found.by_role["coder"]) == "<$0.0001 + 1,000 with no price"


def test_tokens_whose_cost_format_6_kept_in_another_row_have_a_price(bare, coder):
    def old_row(holder, source, tokens, cost):
        row = {"id": new_id(), "business": "acme", "role": holder.role, "run": holder.run.id}
        row |= {"day": bare.tx.now[:10], "role_total": 0, "business_total": 0, "source": source}
        bare.tx.append("usage", input=tokens, cached=0, output=0, cost_usd=cost, **row)

    old_row(coder, "measured", 500, None)
    old_row(coder, "reported", 0, 0.25)
    old_row(bare.holder("reviewer"), "measured", 30, None)
    found = read(bare)
    assert phrases.spent(found.total) == "530 tokens, for $0.25 and 30 with no price"
    assert found.by_requirement["no requirement"] == found.total
    assert found.unpriced == {"an unnamed model": 30}
