"""Where the web desk is served, and the single-use link that enrols a passkey there."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mosaic_broker.config import loading
from mosaic_broker.config.variables import Settings
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places, private_folder
from mosaic_broker.passkeys import ceremonies
from mosaic_broker.passkeys.keys import IF_ALL_ARE_LOST, INVITATION_MINUTES
from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.passkeys import Passkey, Passkeys

_PORT = 8470


@dataclass(frozen=True)
class Site:
    places: Places
    settings: Settings
    port: int
    #: As a browser spells it.
    origin: str

    @classmethod
    def of(cls, places: Places, port: int | None) -> "Site":
        settings = loading.system_settings(places)
        port = port or settings.web_port or _PORT
        named = (settings.web_origin or f"http://localhost:{port}").lower().rstrip("/")
        origin = named.removesuffix(":443" if named.startswith("https") else ":80")
        return cls(places, settings, port, origin)

    @classmethod
    def running(cls, places: Places) -> "Site | None":
        """The desk that is serving now, at the address that it started with."""
        with suppress(FileNotFoundError), _address_file(places).open() as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except OSError:
                with suppress(ValueError):
                    port, origin = file.read().split()
                    return cls(places, loading.system_settings(places), int(port), origin)
        return None

    def claim(self) -> None:
        """Makes this the installation's one desk, until the process ends."""
        file = _address_file(self.places)
        private_folder(file.parent)
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            os.lockf(descriptor, os.F_TLOCK, 0)
        except OSError:
            os.close(descriptor)
            other = Site.running(self.places)
            raise InvalidConfiguration(
                f"A desk is running already{f', at {other.origin}' if other else ''}. Use that "
                "one, or stop it first. `busctl passkeys add` prints a link to enrol there."
            ) from None
        os.truncate(descriptor, 0)
        os.write(descriptor, f"{self.port} {self.origin}".encode())

    def keys(self, found: Passkeys) -> list[Passkey]:
        return [key for key in found.passkeys if key.origin == self.origin]

    def former_origins(self, found: Passkeys) -> list[str]:
        """Where the keys are, if only they can invite one, and none of them counts here."""
        if not found.required or self.keys(found):
            return []
        return list(dict.fromkeys(key.origin for key in found.passkeys))

    def how_to_move(self, former: list[str]) -> str:
        return (
            f"No passkey counts at {self.origin}, and only a passkey can enrol another. Open "
            f"{' or '.join(f'{origin}/passkeys' for origin in former)} and tap Enrol another: its "
            "link is for the new address. A desk that starts while the daemon runs answers there "
            f"until then. {IF_ALL_ARE_LOST}"
        )

    @property
    def is_secure(self) -> bool:
        return self.origin.startswith("https")

    def enrolment_link(self, token: str) -> str:
        """A browser sends no fragment, so the token reaches no proxy's log."""
        return f"{self.origin}/enrol#{token}"

    def invite(self, bus: LocalBus) -> str:
        """Has the daemon accept one enrolment, and returns the link for it."""
        token = ceremonies.new_token()
        bus.invite(ceremonies.digest(token).hex())
        return self.enrolment_link(token)


def _address_file(places: Places) -> Path:
    return places.operator_socket.with_name("web.address")


def show_invitation(link: str) -> None:
    import segno

    segno.make(link).terminal(compact=True, border=2)
    print(f"Open this within {INVITATION_MINUTES} minutes to enrol a passkey. It works once.")
    print(link, flush=True)
