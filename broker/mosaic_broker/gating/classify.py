"""Tells which actions a shell command would take, and fails closed when it cannot tell."""

from collections import deque

import trio

from mosaic_broker.gating import programs
from mosaic_broker.gating.git_calls import GitCalls
from mosaic_broker.gating.shell import calls_in
from mosaic_broker.gating.syntax import Budget, Unreadable, spellings
from mosaic_broker.gating.verdicts import Finding, Surroundings
from mosaic_broker.gating.words import as_target, digest

_DEADLINE_SECONDS = 5
_FINDINGS = 100


async def classify(command: str, where: Surroundings) -> list[Finding]:
    """Empty for routine work. Runs nothing from the command, and raises on no input."""
    named = programs.mentioned(spellings(command))
    if not named:
        return []
    try:
        with trio.fail_after(_DEADLINE_SECONDS):
            return await _findings(command, where)
    # A fault in here must stop the command as surely as bad syntax does.
    except Exception:
        target = f"unreadable command that mentions {', '.join(named)} <{digest(command)}>"
        program = "git" if "git" in named else named[0]
        return [Finding(programs.FALLBACKS[program], as_target(target), alone=True)]


async def _findings(command: str, where: Surroundings) -> list[Finding]:
    pending = deque(calls_in(command, where.cwd, where.home, Budget()))
    git = GitCalls(where)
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
        earlier = set(alone)  # One approval must not cover the same thing done twice.
        for finding in findings:
            key = (finding.action, as_target(finding.target))
            alone[key] = key in earlier or alone.get(key, False) or finding.alone
        if len(alone) > _FINDINGS:
            raise Unreadable
        if findings:
            await trio.lowlevel.checkpoint()
    return [Finding(*key, value) for key, value in alone.items()]
