"""Decisions, and the authority that their approvals give.

A decision is a question with options, routed to an arbiter or to the human. An agent may ask one
(`questions`), and the bus raises one when a role attempts an action that is not its own to take
(`authority`). An approval is good for one use of exactly that action, and a `standing` one for
several. `lifecycle` has the states, and `routing` opens and closes a decision and sends the mail.
"""
