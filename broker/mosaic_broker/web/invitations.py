"""The single-use link that enrols a passkey."""

import sys

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.passkeys import ceremonies
from mosaic_broker.passkeys.keys import INVITATION_MINUTES


def link_for(origin: str, token: str) -> str:
    """A browser sends no fragment, so the token reaches no proxy's log."""
    return f"{origin}/enrol#{token}"


def invite(bus: LocalBus, origin: str) -> str:
    bus.invite(ceremonies.digest(token := ceremonies.new_token()).hex())
    return link_for(origin, token)


def show(link: str) -> None:
    import segno

    segno.make(link).terminal(compact=True, border=2)
    print(f"Open this within {INVITATION_MINUTES} minutes to enrol a passkey. It works once.")
    print(link)
    sys.stdout.flush()
