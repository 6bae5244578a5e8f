"""Times in the reader's zone, which the browser names in a cookie."""

from dataclasses import dataclass
from datetime import datetime
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from markupsafe import Markup
from starlette.requests import Request

from mosaic_broker.views import phrases
from mosaic_client import times
from mosaic_schema.inert import one_line


@dataclass(frozen=True)
class Clock:
    #: Without one it is the server's, and each time then names its zone.
    zone: ZoneInfo | None

    @classmethod
    def of(cls, request: Request) -> "Clock":
        try:
            return cls(ZoneInfo(unquote(request.cookies.get("mosaic-zone", ""))[:100]))
        except (LookupError, ValueError, OSError):
            return cls(None)

    @property
    def name(self) -> str | None:
        return self.zone.key if self.zone else None

    def now(self) -> datetime:
        return datetime.now().astimezone(self.zone)

    def when(self, at: str) -> str:
        """Always with its date, so that it stays true on a page that is left open."""
        return f"{self.day(at)}, {self.hour(at)}"

    def day(self, at: str) -> str:
        year = "" if phrases.clock(at, "%Y", self.zone) == str(self.now().year) else " %Y"
        return phrases.clock(at, f"%a %-d %b{year}", self.zone)

    def hour(self, at: str) -> str:
        return phrases.clock(at, "%H:%M" if self.zone else "%H:%M %Z", self.zone)

    def age(self, at: str) -> Markup:
        """reading.js turns it into an age, and keeps that running."""
        tag = Markup('<time class="age" datetime="{}" title="{}">{}</time>')
        return tag.format(one_line(at), self.when(at), self.day(at))

    def within(self, sentence: str) -> str:
        """A sentence of the bus's own, with each of its timestamps in words."""
        return times.within(sentence, self.when)
