"""Fills the templates. Every value is escaped, with its control characters spelled out."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape
from starlette.requests import Request

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.views import phrases
from mosaic_broker.web import display, markdown
from mosaic_broker.web.times import Clock
from mosaic_client import briefing, rendering
from mosaic_schema.briefs import Item
from mosaic_schema.inert import inert, short
from mosaic_schema.runs import TeamStatus
from mosaic_schema.timeline import Event
from mosaic_schema.wire import BUS, HUMAN

_TASK = re.compile(r"\b(?:local|vikunja):[\w.-]+/(?=\d)")
_WITH_A_PAGE = ("message", "decision", "task", "review", "landing", "requirement")
_CODE = re.compile(r"`([^`\n]+)`")


def frame(request: Request, bus: LocalBus, team: TeamStatus) -> dict[str, Any]:
    """What every page behind the login has, besides its own part."""
    return {
        "path": request.url.path,
        "clock": Clock.of(request),
        "team": team,
        "several": len(team.projects) > 1,
        "needs_you": bus.needs_you(limit=1).total,
    }


def render(name: str, **context: Any) -> str:
    return _TEMPLATES.get_template(f"{name}.html").render(context)


def url(path: str, **query: object) -> str:
    """`path` may have a query already."""
    given = {name: value for name, value in query.items() if value}
    return f"{path}{'&' if '?' in path else '?'}{urlencode(given)}" if given else path


def task_url(business: str, ref: str) -> str:
    return url("/tasks", business=business, ref=ref)


def item_url(item: Item) -> str:
    match item.kind:
        case "decision":
            return f"/decisions/{item.id}"
        case "mail" | "notice":
            return f"/mail/{item.id}#tapped"
        case "role":
            return f"/team/{quote(item.business)}/{quote(item.id)}"
        case "requirement":
            return url("/requirement", business=item.business, ref=item.id)
        case "task" | "review":
            return task_url(item.business, item.id)
    return url("/show", id=item.id)


def event_url(event: Event) -> str | None:
    """The page of what it is about, if that has one."""
    has_page = event.kind.partition(".")[0] in _WITH_A_PAGE and event.subject
    return url("/show", id=event.subject, business=event.business) if has_page else None


def _text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return inert(value)
    return "" if value is None else value


@pass_context
def _sentence(context: Context, text: str) -> Markup:
    """One of the bus's: with the reader's times, and a task's bare number if that is clear."""
    words = context["clock"].within(inert(text))
    if sum(map(len, context["team"].projects.values())) == 1:
        words = _TASK.sub("", words)
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(words))))


def _by_the_clock(method: Callable[[Clock, str], str]) -> Callable[[Context, str], str]:
    return pass_context(lambda context, at: method(context["clock"], at))


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    phrases=phrases, display=display, rendering=rendering, briefing=briefing, BUS=BUS, HUMAN=HUMAN
)
_TEMPLATES.globals.update(url=url, task_url=task_url, item_url=item_url, event_url=event_url)
_TEMPLATES.filters.update(
    {each.__name__: _by_the_clock(each) for each in (Clock.when, Clock.day, Clock.hour, Clock.age)},
    short=short,
    verbatim=escape,  # For a field that is sent back, where spelling out would change the text.
    sentence=_sentence,
    markdown=markdown.rendered,
    host=markdown.host_of,
)
