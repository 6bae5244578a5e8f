"""Fills the templates. Every value is escaped, with its control characters spelled out."""

from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.views import phrases
from mosaic_client import briefing, rendering
from mosaic_client.blocking import all_decisions
from mosaic_schema.inert import inert, short
from mosaic_schema.runs import TeamStatus
from mosaic_schema.wire import BUS, HUMAN

_LINES = {"diff ": "file", "@@": "hunk", "+": "added", "-": "removed"}
_HEADINGS = ("index ", "--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null")


def frame(bus: LocalBus, team: TeamStatus) -> dict[str, Any]:
    """What every page behind the login shows around its own part."""
    mine = sum(each.route_to == HUMAN for each in all_decisions(bus.open_decisions))
    return {"team": team, "several": len(team.projects) > 1, "to_decide": mine}


def render(name: str, **context: Any) -> str:
    return _TEMPLATES.get_template(f"{name}.html").render(context)


def _text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return inert(value)
    return "" if value is None else value


def _url(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _diff_lines(text: str) -> list[tuple[str, str]]:
    """Each line with its kind, without those that only repeat a file's name."""
    found = []
    heading = False
    for line in text.removesuffix("\n").split("\n") if text else ():
        kind = next((kind for start, kind in _LINES.items() if line.startswith(start)), "")
        heading = kind == "file" or (heading and kind != "hunk")
        if kind == "file":
            old, _, new = line.removeprefix("diff --git a/").partition(" b/")
            found.append((kind, new if old == new else line))
        elif not (heading and line.startswith(_HEADINGS)):
            found.append(("hunk" if heading else kind, line))
    return found


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    phrases=phrases, wording=rendering, briefing=briefing, url=_url, BUS=BUS, HUMAN=HUMAN
)
_TEMPLATES.filters.update(short=short, age=phrases.age, clock=phrases.clock, diff_lines=_diff_lines)
