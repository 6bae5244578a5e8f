"""Tells which actions a shell command would take, and fails closed when it cannot tell."""

from collections import deque

import trio

from mosaic_broker.gating import mentions, programs
from mosaic_broker.gating.git_calls import GitCalls
from mosaic_broker.gating.shell import calls_in
from mosaic_broker.gating.syntax import Budget, Unreadable
from mosaic_broker.gating.verdicts import Finding, Surroundings
from mosaic_broker.gating.words import as_target

_DEADLINE_SECONDS = 4
_FINDINGS = 100


async def classify(command: str, where: Surroundings) -> list[Finding]:
    """Empty for routine work. Runs nothing from the command, and raises on no input."""
    if not mentions.suspects(command, where.commands):
        return []
    try:
        with trio.fail_after(_DEADLINE_SECONDS):
            return await _findings(command, where)
    except Exception:  # A fault in here must stop the command as surely as bad syntax does.
        return mentions.unreadable(command, where)


async def _findings(command: str, where: Surroundings) -> list[Finding]:
    pending = deque(calls_in(command, where.cwd, where.home, Budget()))
    git = GitCalls(where)
    own = [
        (action, call)
        for action, prefixes in where.commands.items()
        for prefix in prefixes
        for call in calls_in(prefix, None, where.home, Budget())[-1:]
    ]
    alone: dict[tuple[str, str], bool] = {}
    while pending:
        call = pending.popleft()
        if call.program in ("git-push", "git-merge"):
            call = call._replace(program="git", arguments=[call.program[4:], *call.arguments])
        if call.program == "git":
            findings, expansion = await git.judge(call)
            pending.extendleft(reversed(expansion))
        else:
            findings = programs.judge(call, where)
            if call.program in ("gh", "glab", "tea") and call.arguments[1:2] == ["checkout"]:
                git.note_checkout(call)
        taken = {finding.action for finding in findings}
        findings += [found for found in programs.judge_own(call, own) if found.action not in taken]
        earlier = set(alone)  # One approval must not cover the same thing done twice.
        for finding in findings:
            key = (finding.action, as_target(finding.target))
            alone[key] = key in earlier or alone.get(key, False) or finding.alone
        if len(alone) > _FINDINGS:
            raise Unreadable
        if findings:
            await trio.lowlevel.checkpoint()
    return [Finding(*key, value) for key, value in alone.items()]
