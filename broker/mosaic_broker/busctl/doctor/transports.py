"""Checks of Discord and of T3 Code, for a business that uses them."""

import time
from collections.abc import Iterator
from pathlib import Path

import trio

from mosaic_broker.busctl.doctor.findings import Finding, cause_and_fix
from mosaic_broker.config.model import Business, Config
from mosaic_broker.config.t3 import Seats
from mosaic_broker.config.variables import T3
from mosaic_broker.notifications import t3_server
from mosaic_broker.notifications.discord.rest import Failed, Rest
from mosaic_schema.errors import RemoteUnavailable

_FEW_LOGINS, _SOON_SECONDS = 200, 7 * 86400
_SETUP = "Run `busctl t3 setup`."


def discord(config: Config, business: Business) -> Iterator[Finding]:
    if "discord" not in business.credentials:
        return
    user = str(business.first_project.settings.discord_user_id)
    try:
        rest = Rest.of(config, business)
        left = (
            trio.run(rest.call, "GET", "/gateway/bot")
            .get("session_start_limit", {})
            .get("remaining", 0)
        )
        trio.run(rest.call, "POST", "/users/@me/channels", {"recipient_id": user})
    except Failed as failure:
        fix = "Check the credential `discord`, `discord.userId` and the network."
        yield Finding("discord", "fail", f"For {business.id}, {failure.words}.", fix)
        return
    words = f"The bot of {business.id} is accepted, and has {left} logins left today."
    if left < _FEW_LOGINS:
        yield Finding("discord", "warn", words, "Find what else logs in with its token so often.")
    else:
        yield Finding("discord", "ok", words)


def t3(config: Config, business: Business) -> Iterator[Finding]:
    settings = {role: seat.settings for role, seat in business.first_project.seats.items()}
    if not (
        roles := [
            role for role, each in settings.items() if each.harness == T3 and not each.command
        ]
    ):
        return
    seats = Seats(config)
    if not (pairing := seats.pairing()):
        yield Finding("t3", "warn", "The bus is not paired with T3.", _SETUP)
        return

    async def unseated() -> list[str]:
        async with t3_server.reach(Path(pairing.home), pairing) as server:
            threads = {role: seats.thread(business.id, role) for role in roles}
            return [
                role for role, id in threads.items() if not (id and await server.instance_of(id))
            ]

    try:
        lacking = trio.run(unseated)
    except RemoteUnavailable as refusal:
        yield Finding("t3", "fail", *cause_and_fix(refusal))
        return
    if lacking:
        yield Finding("t3", "fail", f"T3 has no thread for {', '.join(lacking)}.", _SETUP)
    elif pairing.expires < time.time() + _SOON_SECONDS:
        yield Finding("t3", "warn", "The pairing with T3 ends within a week.", _SETUP)
    else:
        yield Finding("t3", "ok", f"T3 has a thread for {', '.join(roles)}.")
