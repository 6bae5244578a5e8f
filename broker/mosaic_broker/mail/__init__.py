"""Mail between roles, and the bus's own notices.

A message is addressed to a role, and never to a run, so it waits for whoever holds the role next.
It is delivered each time that a run fetches it, and stays in the inbox until it is acknowledged.
`messages` has the rules that callers reach. `delivery` stores a message, also for other features.
"""
