"""Sees that all open work has somebody to move it. No model is asked.

`stalls` works out who is to act next on each requirement, task, review and decision, and finds the
roles that are not acting. `escalation` reminds such a role, restarts it, and at last asks the
human. `loops` catches an agent that repeats one call. `lists` makes the one list of what needs the
human, and the one of what is stuck. `briefs` sums the night up, with those and with what
`progress` and `choices` find for each requirement.
"""
