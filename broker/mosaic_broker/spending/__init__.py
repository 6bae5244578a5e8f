"""What the team's models use, and the daily caps on it.

The proxy in a run's supervisor reports the tokens of each request, and `usage` counts them against
the role, its task and the day. The reply says how much is left, so the proxy stops at a cap. `caps`
warns the human near one, and asks for more when it is reached.
"""
