"""A team's night, for the desk to show in the morning: work that landed, waits and is stuck."""

import json
import shlex
import sys
from contextlib import contextmanager, suppress

from mosaic_schema.decisions import Option
from mosaic_schema.errors import DecisionRequired
from tests.support.servers import Server
from tests.support.teams import Team

DISCOUNTS = """# Discount codes at the checkout

A customer can enter **one** code for each order.

- `SPRING10` takes 10% off, and `FIVE` takes 5.00 off.
- The total never goes below zero.

| Cart | Code | Total |
|---|---|---|
| 40.00 | SPRING10 | 36.00 |
| 3.00 | FIVE | 0.00 |
"""
CART = '''"""What an order costs. Amounts are in cents."""


def total(items):
    return sum(item.price * item.count for item in items)
'''
DISCOUNTED = '''"""What an order costs. Amounts are in cents."""

CODES = {"SPRING10": lambda cents: cents // 10, "FIVE": lambda cents: 500}


def total(items, code=None):
    cents = sum(item.price * item.count for item in items)
    if code:
        cents -= CODES[code.upper()](cents)
    return cents
'''
FLOORED = DISCOUNTED.replace("    return cents\n", "    return max(cents, 0)  # Never a refund.\n")
RECEIPT = '''from cart import total


def receipt(order):
    """One line for each item."""
    lines = [f"{i.count} x {i.name}" for i in order.items]
    cents = total(order.items, order.code)
    return [*lines, f"Total {cents / 100:.2f}"]
'''
NOTES = "Amounts are in cents. Only a receipt shows them with a point.\n"
REPORT = """**Discounts are on main.** Two things for the morning:

1. Receipts wait for your review.
2. Gift cards are blocked on the payment provider's sandbox.

To try a code:

```python
total(items, code="SPRING10")
```
"""
_THINK = (
    "import os, sys, urllib.request as web;"
    "web.urlopen(os.environ['MOSAIC_MODEL_URL'], b'x' * int(sys.argv[1])).read()"
)


def writing(files):
    return "; ".join(
        f"mkdir -p $(dirname {name}); printf %s {shlex.quote(text)} > {name}"
        for name, text in files.items()
    )


def think(run, size=20_000):
    """One request to the model of `metered`."""
    assert run.execute(sys.executable, "-c", _THINK, size).returncode == 0


@contextmanager
def metered(world):
    """Gives the team a model that bills by the length of what it is sent."""

    def bill(request):
        size = len(request.body)
        used = {
            "input_tokens": size,
            "cache_read_input_tokens": 9 * size,
            "output_tokens": size // 5,
        }
        return 200, {}, [json.dumps({"model": "scripted", "usage": used}).encode()]

    with Server(bill) as model:
        prices = {"*": {"input": 3, "cached": 0.3, "output": 15}}
        world.set_variables({"model.baseUrl": f"http://{model.address}", "model.prices": prices})
        yield


def guess(run, subject, decision):
    reason, consequence = "The requirement does not say.", "A customer's code may be refused."
    run.report_uncertainty(subject, decision, reason, ["Refuse it"], consequence, "medium", [])


def work(world):
    """Within `metered`."""
    (world.project / "cart.py").write_text(CART)
    world.commit_project()
    world.add_remote()
    team = Team(world, {"suites": ["sh -c 'test -e cart.py'"], "limits.dollarsPerDay": 20})
    pm, coder, desk = world.launch("pm"), team.coder, world.desk
    team.judge = reviewer = world.launch("reviewer")
    world.busctl("rehearse")
    for text in (DISCOUNTS, "Each order gets a receipt.", "Customers can pay with a gift card."):
        desk.add_requirement(text)
    team.grant(10)
    think(pm, 9000)

    def offer(title, requirement, branch, files, note, to="reviewer"):
        ref = pm.create_task(title, requirement, assignee="coder").ref
        coder.move_task(ref, "in-progress")
        think(coder, 60_000)
        commit = team.push(branch, writing(files))
        coder.request_review(ref, branch, to, note)
        world.wait_for("landing.tested", subject=ref)
        if to == "reviewer":
            think(reviewer)
            reviewer.give_verdict(ref, "approve", commit, "It does what the requirement asks.")
        return ref

    for title, branch, text in (
        ("Add discount codes", "codes", DISCOUNTED),
        ("Keep the total above zero", "floor", FLOORED),
    ):
        ref = offer(title, "REQ-1", branch, {"cart.py": text}, "Both examples hold.")
        world.wait_for("task.closed", subject=ref)
    guess(coder, "Codes in lower case, for REQ-1", "Accept them")
    files = {"receipt.py": RECEIPT, "AGENTS.md": NOTES}
    team.question(
        offer(
            "Print a receipt", "REQ-2", "receipt", files, "One line for each item, then the total."
        )
    )
    files = {"cart.py": FLOORED.replace("in cents", "in cents, with tax")}
    offer("Show the tax", "REQ-2", "tax", files, "Prices **include** tax.", "human")
    ref = pm.create_task("Redeem gift cards", "REQ-3", assignee="coder").ref
    coder.move_task(ref, "in-progress")
    coder.move_task(ref, "blocked", "The payment provider's sandbox needs an API key.")
    options = [Option("never", "They never expire"), Option("year", "After one year")]
    pm.ask("When do gift cards expire? REQ-3 does not say.", options, "year")
    with suppress(DecisionRequired):
        coder.act("deploy", "staging", reason="To try the codes by hand.")
    asked = desk.send("pm", "How did the night go?").id
    pm.send("human", REPORT, in_reply_to=asked)
    team.pm = pm  # A run ends with its last reference.
    return team
