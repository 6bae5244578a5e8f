"""Where the web desk is served, and the single-use link that enrols a passkey there."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mosaic_broker.config import loading
from mosaic_broker.config.variables import Settings
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.passkeys import ceremonies
from mosaic_broker.passkeys.keys import INVITATION_MINUTES

_PORT = 8470


@dataclass(frozen=True)
class Site:
    places: Places
    settings: Settings
    port: int

    @classmethod
    def of(cls, places: Places, port: int | None) -> "Site":
        settings = loading.system_settings(places)
        return cls(places, settings, port or settings.web_port or _PORT)

    @classmethod
    def running(cls, places: Places) -> "Site":
        """With the port that the desk was last started on."""
        with suppress(OSError, ValueError):
            return cls.of(places, int(cls.port_file(places).read_text()))
        return cls.of(places, None)

    @staticmethod
    def port_file(places: Places) -> Path:
        return places.operator_socket.with_name("web.port")

    @property
    def origin(self) -> str:
        """As a browser spells it."""
        named = (self.settings.web_origin or f"http://localhost:{self.port}").lower().rstrip("/")
        return named.removesuffix(":443" if named.startswith("https") else ":80")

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


def show_invitation(link: str) -> None:
    import segno

    segno.make(link).terminal(compact=True, border=2)
    print(f"Open this within {INVITATION_MINUTES} minutes to enrol a passkey. It works once.")
    print(link, flush=True)
