"""Looks after the landings that wait, and hands them back to the driver when they can go on.

Meanwhile a person may merge one by hand or mend the branch that blocks it, and the forge may finish
its checks. Nothing tells the bus of that, so it polls: soon after a change, and then less often.
"""

from contextlib import nullcontext

import trio

from mosaic_broker.config.model import Business, Config, Project
from mosaic_broker.config.variables import seconds
from mosaic_broker.git.origins import Origin
from mosaic_broker.host.backoff import Backoff
from mosaic_broker.host.waiting import first_of
from mosaic_broker.landing import (
    lifecycle,
    pull_transitions,
    transitions,
)
from mosaic_broker.landing.driver import Turn
from mosaic_broker.landing.lifecycle import AT_THE_FORGE, LANDINGS, Land, Step
from mosaic_broker.landing.pull_transitions import Wait
from mosaic_broker.landing.transitions import report
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import errors

_LONGEST_PAUSE = 60


async def watch_project(
    broker: Broker, config: Config, business: Business, project: Project
) -> None:
    await broker.insist(lambda tx: transitions.resume_troubled(tx, business, project.id))
    longest = min(seconds(project.settings.poll_interval), _LONGEST_PAUSE)
    backoff = Backoff(min(1, longest), longest, factor=1.2)
    seen: list[Step] = []
    due = 0.0
    while broker.config is config:
        changes = [broker.bus.next_commit(topic) for topic in (LANDINGS, CONFIGURATION)]
        waiting = _waiting(broker.read(), business.id, project.id)
        if waiting != seen:
            backoff.reset()
            soon = trio.current_time() + backoff.next()
            due = min(due, soon) if seen else soon
            seen = waiting
        if waiting and trio.current_time() >= due:
            await _look_at(broker, business, project, waiting)
            due = trio.current_time() + backoff.next()
        await first_of(*changes, seconds=due - trio.current_time() if waiting else None)


def _waiting(tx: Ledger, business: str, project: str) -> list[Step]:
    """The landings on which a person or the forge may act meanwhile."""
    steps = [
        step
        for step in lifecycle.unfinished_steps(tx, business)
        if step.project == project and not step.is_the_drivers and step.stage != "retrying"
    ]
    steps = [step for step in steps if step.pull or step.stage != "tested"]
    return steps + lifecycle.returned_with_pulls(tx, business, project)


async def _look_at(broker: Broker, business: Business, project: Project, steps: list[Step]) -> None:
    try:
        origin = await Origin.of(broker.config, business, project)
        remote = await origin.refresh(None)
    except errors.Refusal as refusal:
        for step in steps:
            await _cannot_look(broker, business, step, refusal)
        return
    for step in steps:
        branch = step.branch or origin.landing_branch(remote)
        try:
            await _look(Turn(broker, origin, step, remote, branch))
        except errors.Refusal as refusal:
            await _cannot_look(broker, business, step, refusal)


async def _look(turn: Turn) -> None:
    """For a landing that waits, or has gone back to its author and left a pull request."""
    step = turn.step
    if step.is_over and step.pull and not step.pull.number:
        if turn.broker.effects.lock(Land(step.business, step.project, step.ref).lane).locked():
            return  # It was called off just as the driver opened the pull request.
    async with turn.proposal() if step.pull else nullcontext() as proposal:
        if await turn.see_people(proposal):
            return
        if step.is_over:
            await turn.report(pull_transitions.given_up)
        elif step.stage in ("blocked", "refused") and turn.head != step.details.head:
            await turn.report(lifecycle.resume)
        elif proposal:
            await proposal.look()
        elif step.stage in AT_THE_FORGE:
            await turn.report(lifecycle.resume)


async def _cannot_look(
    broker: Broker, business: Business, step: Step, refusal: errors.Refusal
) -> None:
    if step.stage in AT_THE_FORGE:
        may_pass = isinstance(refusal, errors.RemoteUnavailable)
        wait = Wait("forge" if may_pass else "person", f"the forge. {refusal.message}")
        await broker.note(report(pull_transitions.waits, business, step, wait))
