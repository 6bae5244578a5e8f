"""Which gated programs a command names at all. That is quick, and needs no parser."""

import os
import re
from collections.abc import Mapping

from mosaic_broker.gating.programs import PROGRAMS
from mosaic_broker.gating.quoting import spellings
from mosaic_broker.gating.verdicts import Finding, Surroundings
from mosaic_broker.gating.words import as_target, digest

FALLBACKS = {"git": "git.push.protected"} | {name: p.fallback for name, p in PROGRAMS.items()}
_MENTION = re.compile(rf"\b(?:{'|'.join(FALLBACKS)})\b(?!://)")


def mentioned(text: str) -> list[str]:
    """The gated programs that the text names, however it quotes them."""
    return list(dict.fromkeys(_MENTION.findall(_unquoted(text)) + _MENTION.findall(text)))


def suspects(command: str, own: Mapping[str, list[str]]) -> dict[str, str]:
    """Each gated program that it names, with the action to assume if it cannot be read."""
    text = spellings(command)
    found, plain = {name: FALLBACKS[name] for name in mentioned(text)}, _unquoted(text)
    for action, prefixes in own.items():
        for prefix in prefixes:
            if (last := os.path.basename(_unquoted(prefix.split()[-1]).rstrip("/"))) in plain:
                found.setdefault(last, action)
    return found


def unreadable(command: str, where: Surroundings) -> list[Finding]:
    named = suspects(command, where.commands)
    if where.carried is not None:
        named.pop("git", None)
    if not named:
        return []
    target = f"unreadable command that mentions {', '.join(named)} <{digest(command)}>"
    return [Finding(named.get("git") or next(iter(named.values())), as_target(target), alone=True)]


def _unquoted(text: str) -> str:
    return re.sub(r"""\\\n|['"\\]""", "", text)
