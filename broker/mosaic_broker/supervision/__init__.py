"""Sees that all open work has somebody to move it. No model is asked.

`stalls` works out who is to act next on each requirement, task, review and decision, and finds the
roles that are not acting. `escalation` reminds such a role, restarts it, and at last asks the
human. `loops` catches an agent that repeats one call. `briefs` sums the night up, with what
`progress` and `choices` find for each requirement.
"""
