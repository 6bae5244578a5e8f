"""What the team's models use and cost, and the daily caps on that.

The proxy in a run's supervisor reports the tokens of each request. `prices` works out what they
cost, and `usage` counts them against the role, its task, its requirement and the day. `caps` warns
the human near a cap, and asks for more when one is reached.

Before each request the proxy also asks whether it may go. `budgets` answers that, from the caps and
from what each live run has reserved for its requests that are not counted yet.
"""
