"""Tells which actions a shell command would take, and fails closed when it cannot tell."""

import os
from collections.abc import Mapping

from mosaic_broker.commands import programs, pushes
from mosaic_broker.commands.programs import Finding, Surroundings
from mosaic_broker.commands.words import as_target, digest, spellings, unquoted

_MOST_FINDINGS = 100


def suspects(command: str, own: Mapping[str, list[str]]) -> dict[str, str]:
    """Each gated program that it names, with the action to assume if it cannot be read.

    That is quick, and needs no parser. A command that names none is routine.
    """
    text = spellings(command)
    plain = unquoted(text)
    found = {}
    for name in programs.mentioned(text):
        if name != "git":
            found[name] = programs.PROGRAMS[name].fallback
        elif pushes.VERBS.search(plain):
            found[name] = programs.PUSH
    for action, prefixes in own.items():
        for prefix in prefixes:
            last = os.path.basename(unquoted(prefix.split()[-1]).rstrip("/"))
            if last in plain:
                found.setdefault(last, action)
    return found


def classify(command: str, where: Surroundings) -> list[Finding]:
    """Empty for routine work. Runs nothing from the command, and raises on no input."""
    if not suspects(command, where.commands):
        return []
    try:
        return _findings(command, where)
    except Exception:  # A fault in here must stop the command as surely as bad syntax does.
        return unreadable(command, where)


def unreadable(command: str, where: Surroundings) -> list[Finding]:
    """What is assumed of a command that the parser cannot follow."""
    named = suspects(command, where.commands)
    if "git" in named and not pushes.seems_to_push_elsewhere(command, where):
        del named["git"]
    if not named:
        return []
    target = f"unreadable command that mentions {', '.join(named)} <{digest(command)}>"
    return [Finding(next(iter(named.values())), as_target(target), alone=True)]


def _findings(command: str, where: Surroundings) -> list[Finding]:
    # Imported here, so that only a worker loads the parser, which is written in C and can crash.
    from mosaic_broker.commands.parsing import Unreadable
    from mosaic_broker.commands.shell import calls_in

    own = [
        (action, call)
        for action, prefixes in where.commands.items()
        for prefix in prefixes
        for call in calls_in(prefix)[-1:]
    ]
    remotes = pushes.Remotes(where)
    alone: dict[tuple[str, str], bool] = {}
    for call in calls_in(command):
        findings = remotes.judge(call) + programs.judge(call, where)
        taken = {finding.action for finding in findings}
        findings += [found for found in programs.judge_own(call, own) if found.action not in taken]
        for finding in findings:
            key = (finding.action, as_target(finding.target))
            # One approval must not cover the same thing done twice.
            alone[key] = key in alone or finding.alone
        if len(alone) > _MOST_FINDINGS:
            raise Unreadable
    return [Finding(action, target, is_alone) for (action, target), is_alone in alone.items()]
