"""The pages that show lists, mail, roles and the record. None writes."""

import time
from collections.abc import Callable
from datetime import timedelta

from starlette.responses import RedirectResponse, Response

from mosaic_broker.launcher.screens import shown_by
from mosaic_broker.storage.store import timestamp
from mosaic_broker.views import phrases, sentences, timelines
from mosaic_broker.web.templating import task_url, url
from mosaic_broker.web.times import Clock
from mosaic_broker.web.visits import T, Visit
from mosaic_schema.briefs import TROUBLES, Listing
from mosaic_schema.egress import Spent
from mosaic_schema.timeline import ReadLog
from mosaic_schema.wire import BUS

PAGE = 50
_TRANSCRIPT_LINES = 300
_CHART_DAYS = 14
_THREAD_MESSAGES = 20


def brief(visit: Visit) -> Response:
    granted = [each for each in visit.bus.list_standing().approvals if each.role == BUS]
    days, since = _period(visit)
    found = visit.bus.brief(since)
    return visit.page("brief", brief=found, days=days, granted=granted, troubles=TROUBLES)


def landed(visit: Visit) -> Response:
    days, since = _period(visit)
    return visit.page("landed", brief=visit.bus.brief(since), days=days)


def waiting(visit: Visit) -> Response:
    return _listed(visit, "waiting", visit.bus.needs_you)


def stuck(visit: Visit) -> Response:
    return _listed(visit, "stuck", visit.bus.stuck)


def mail(visit: Visit) -> Response:
    return _listed(visit, "mail", visit.bus.plain_mail)


def decisions(visit: Visit) -> Response:
    page = visit.bus.open_decisions(visit.number("after"))
    shown = page.decisions[:PAGE]
    more = shown[-1].seq if page.more or len(page.decisions) > PAGE else None
    return visit.page("decisions", decisions=shown, more=more)


def all_mail(visit: Visit) -> Response:
    before = visit.number("before") or None
    events = visit.bus.log(last=PAGE + 1, kinds=["message.sent"], before=before).events
    shown = events[::-1][:PAGE]
    older = {"before": shown[-1].seq} if len(events) > PAGE else None
    return visit.page("all_mail", events=shown, older=older)


def thread(visit: Visit) -> Response:
    id = visit.param("id") or ""
    after, before = visit.number("after") or None, visit.number("before") or None
    found = visit.bus.thread(id, after, before=before, limit=_THREAD_MESSAGES)
    return visit.page("thread", thread=found, tapped=id)


def team(visit: Visit) -> Response:
    return visit.page("team")


def role(visit: Visit) -> Response:
    found = visit.bus.role_status(visit.param("role") or "", visit.param("business"))
    lines = (shown_by(visit.bus.places, found) or "").rstrip().splitlines()
    newest_first, more = window(lines[::-1], visit.number("back"), _TRANSCRIPT_LINES)
    return visit.page(
        "role", role=found, lines=newest_first[::-1], more=more, is_latest=not visit.number("back")
    )


def board(visit: Visit) -> Response:
    tasks = phrases.in_board_order(visit.bus.boards())
    shown, more = window(tasks, visit.number("skip"), 2 * PAGE)
    return visit.page("board", tasks=shown, names=phrases.task_names(tasks), more=more)


def spending(visit: Visit) -> Response:
    clock = Clock.of(visit.request)
    days, since = _period(visit)
    # One day more, since the first of the reader's days may have begun that long ago.
    daily = visit.bus.usage(timestamp(time.time() - (_CHART_DAYS + 1) * 86400), clock.name).by_day
    dates = [clock.now().date() - timedelta(n) for n in reversed(range(_CHART_DAYS))]
    by_day = [(day, daily.get(str(day), Spent())) for day in dates]
    usage = visit.bus.usage(since)
    return visit.page("spending", usage=usage, by_day=by_day, days=days, since=since)


def timeline(visit: Visit) -> Response:
    if query := (visit.param("q") or "").strip():
        skip = visit.number("skip")
        return visit.page(
            "search", query=query, skip=skip, found=visit.bus.search(query, PAGE, skip)
        )
    kind = visit.param("kind")
    since = _period(visit)[1] if kind else None
    asked = ReadLog(
        kinds=[kind] if kind else None,
        since=since,
        before=visit.number("before") or None,
        before_report=visit.number("before_report") or None,
    )
    page = timelines.latest(visit.bus, PAGE, asked)
    older = {**page.older, "kind": kind, "days": visit.number("days")} if page.older else None
    title = TROUBLES.get(kind or "")
    return visit.page("timeline", lines=page.lines[::-1], older=older, title=title, since=since)


def story(visit: Visit) -> Response:
    """Whatever a search has found."""
    found = visit.bus.show(visit.param("id") or "", business=visit.param("business"))
    if found.decision:
        return RedirectResponse(f"/decisions/{found.id}", 303)
    if found.message:
        return RedirectResponse(f"/mail/{found.id}#tapped", 303)
    if found.task:
        return RedirectResponse(task_url(found.task.business, found.id), 303)
    if wanted := found.requirement:
        return RedirectResponse(url("/requirement", business=wanted.business, ref=wanted.ref), 303)
    return visit.page("story", story=found, lines=list(sentences.folded(found.events)))


def more(visit: Visit) -> Response:
    return visit.page("more")


def window(items: list[T], skip: int, size: int) -> tuple[list[T], int | None]:
    """One page of them, and where the next starts if there is one."""
    end = skip + size
    return items[skip:end], (end if len(items) > end else None)


def _listed(visit: Visit, name: str, read: Callable[[int], Listing]) -> Response:
    skip = visit.number("skip")
    return visit.page(name, listing=read(skip), skip=skip)


def _period(visit: Visit) -> tuple[int, str]:
    """How many days the page looks back, and to when."""
    days = min(visit.number("days") or 1, 366)
    return days, timestamp(time.time() - days * 86400)
