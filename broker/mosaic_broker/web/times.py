"""Times in the reader's zone, which the browser names in a cookie."""

from dataclasses import dataclass
from datetime import datetime
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from markupsafe import Markup
from starlette.requests import Request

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
        year = "" if self._format(at, "%Y") == str(self.now().year) else " %Y"
        return self._format(at, f"%a %-d %b{year}")

    def hour(self, at: str) -> str:
        return self._format(at, "%H:%M" if self.zone else "%H:%M %Z")

    def age(self, at: str) -> Markup:
        """reading.js turns it into an age, and keeps that running."""
        tag = Markup('<time class="age" datetime="{}" title="{}">{}</time>')
        return tag.format(one_line(at), self.when(at), self.day(at))

    def within(self, sentence: str) -> str:
        """A sentence of the bus's own, with each of its timestamps in words."""
        return times.within(sentence, self.when)

    def _format(self, at: str, form: str) -> str:
        try:
            return datetime.fromisoformat(at).astimezone(self.zone).strftime(form)
        except (ValueError, OverflowError):  # An adopted report may have any text here.
            return one_line(at)
