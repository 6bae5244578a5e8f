"""How a landing's decision really ended.

Its own state says too little. An approved landing can still fail, and the question about one that a
standing approval takes over is withdrawn. So the outcome is read from the landing's later steps.
"""

from itertools import takewhile
from typing import NamedTuple

from mosaic_schema.decisions import Decision


class Step(NamedTuple):
    stage: str
    decision: str | None
    note: str | None
    is_undo: bool


class Ending(NamedTuple):
    outcome: str
    note: str | None = None


def of(decision: Decision, steps: list[Step]) -> Ending:
    """`steps` are those of its candidate since it was raised."""
    if decision.state in ("denied", "expired") or not steps:
        return Ending(decision.state)
    own = list(takewhile(lambda step: step.stage != "asked" or step.decision == decision.id, steps))
    answered = [step for step in own if step.stage != "asked"]
    was_approved = decision.state != "withdrawn"
    is_granted = not was_approved and bool(answered) and answered[0].stage == "approved"
    consent = "approved" if was_approved else "covered by a grant"
    arrival = next((step for step in answered if step.stage in ("landed", "undone")), None)
    if arrival and steps[0].is_undo:
        how = "undone" if arrival.stage == "undone" else "could not be undone"
        return Ending(how, arrival.note)
    if arrival:
        if was_approved:
            how = "landed"
        else:
            how = "landed under a grant" if is_granted else "merged by hand"
        was_undone = any(step.stage == "undone" for step in steps)
        return Ending(f"{how}, and undone since" if was_undone else how, arrival.note)
    if not answered or not (was_approved or is_granted):
        return Ending("called off", answered[0].note if answered else None)
    last = answered[-1]
    if last.stage == "returned":
        return Ending(f"{consent}, but did not land", last.note)
    if len(own) < len(steps):
        return Ending(f"{consent}, then asked again", "A later decision is about it now.")
    return Ending(f"{consent}, not {'undone' if last.is_undo else 'landed'} yet", last.note)
