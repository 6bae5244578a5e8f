"""What a team that is left alone needs. `setup` sets it, and `doctor` names what is off."""

from typing import Any

SWITCHES: dict[str, Any] = {
    "harness.mode": "headless",
    "git.access": "broker",
    "landing.enabled": True,
    "network.enforce": True,
    "supervision.restart": True,
}
#: Any value but 0 will do for these.
TOKENS_PER_DAY = 50_000_000
LIMITS_OF_A_RUN = {
    "limits.memoryMegabytes": 8192,
    "limits.processes": 4096,
    "limits.tmpMegabytes": 2048,
}
#: What each definition gains, so that it can do by itself what its contract asks of it.
WIDER = {"cto": ["git.push.working"], "pm": ["task.reassign", "task.scope.change"]}


def off_in(variables: dict[str, Any]) -> list[str]:
    off = [key for key, value in SWITCHES.items() if variables[key] != value]
    return off + [key for key in ("limits.tokensPerDay", *LIMITS_OF_A_RUN) if not variables[key]]
