"""The pages. Each reads from the daemon, and none writes."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response

from mosaic_broker.config import loading
from mosaic_broker.launcher.screens import shown_by
from mosaic_broker.storage.store import epoch, timestamp
from mosaic_broker.views import phrases, sentences
from mosaic_broker.web.visits import T, Visit
from mosaic_client.blocking import all_decisions, all_requirements
from mosaic_schema.egress import Spent
from mosaic_schema.errors import DaemonUnreachable, InvalidConfiguration, NotFound, Refusal
from mosaic_schema.git import Diff
from mosaic_schema.timeline import Event
from mosaic_schema.wire import BUS, HUMAN

PAGE = 50
_EVENTS, _LINES, _DAYS = 300, 300, 14


def brief(visit: Visit) -> Response:
    granted = [each for each in visit.bus.list_standing().approvals if each.role == BUS]
    return visit.page("brief", brief=visit.bus.brief(), granted=granted)


def waiting(visit: Visit) -> Response:
    decisions = sorted(all_decisions(visit.bus.open_decisions), key=lambda d: d.route_to != HUMAN)
    reviews = [item for item in visit.bus.brief().needs_you if item.kind == "review"]
    standing = visit.bus.list_standing().approvals
    shown, more = _window(decisions, visit.number("skip"), PAGE)
    return visit.page("waiting", decisions=shown, more=more, reviews=reviews, standing=standing)


def decision(visit: Visit) -> Response:
    story = visit.bus.show(visit.word("id") or "")
    if not (found := story.decision):
        raise NotFound("That is no decision. The page Waiting lists them.")
    diff = _diff(visit, partial(visit.bus.diff, decision=found.id)) if found.change else None
    related = phrases.without_notice(story.mail, found.id)[-10:]
    return visit.page("decision", decision=found, diff=diff, related=related)


def mail(visit: Visit) -> Response:
    after = visit.number("after")
    unread = []
    for name in visit.team.projects:
        unread += visit.bus.inbox(None, PAGE + 1, after, business=name).messages
    unread.sort(key=lambda message: message.seq)
    more = unread[PAGE - 1].seq if unread[PAGE:] else None
    shown = [m for m in unread[:PAGE] if not (m.class_ == "DECISION" and m.decision)]
    return visit.page("mail", messages=shown, more=more)


def all_mail(visit: Visit) -> Response:
    events, older = _latest(visit, PAGE, kinds=["message.sent"])
    return visit.page("all_mail", events=events[::-1], older=older)


def thread(visit: Visit) -> Response:
    id = visit.word("id") or ""
    page = visit.bus.thread(id, visit.number("after"))
    message = visit.bus.show(id).message
    shown = page.messages[:PAGE]
    more = shown[-1].seq if page.more or page.messages[PAGE:] else None
    return visit.page("thread", message=message, messages=shown, more=more)


def team(visit: Visit) -> Response:
    return visit.page("team")


def role(visit: Visit) -> Response:
    found = visit.bus.role_status(visit.word("role") or "", visit.word("business"))
    lines = (shown_by(visit.bus.places, found) or "").rstrip().splitlines()
    newest_first, more = _window(lines[::-1], visit.number("back"), _LINES)
    return visit.page("role", role=found, lines=newest_first[::-1], more=more)


def board(visit: Visit) -> Response:
    tasks = phrases.in_board_order(visit.bus.boards())
    shown, more = _window(tasks, visit.number("skip"), 2 * PAGE)
    return visit.page("board", tasks=shown, names=phrases.task_names(tasks), more=more)


def task(visit: Visit) -> Response:
    found = visit.bus.get_task(visit.word("ref") or "", business=visit.word("business"))
    read = partial(visit.bus.diff, found.ref, business=found.business)
    has_change = found.rounds and not found.rounds[-1].nothing_to_merge
    return visit.page("task", task=found, diff=_diff(visit, read) if has_change else None)


def requirements(visit: Visit) -> Response:
    found = all_requirements(partial(visit.bus.read_requirements, None, dropped=True))
    newest_first = sorted(found, key=lambda each: not each.dropped)[::-1]
    shown, more = _window(newest_first, visit.number("skip"), PAGE)
    return visit.page("requirements", requirements=shown, more=more)


def requirement(visit: Visit) -> Response:
    ref, business = visit.word("ref") or "", visit.word("business")
    (found,) = visit.bus.read_requirements(ref, business=business).requirements
    return visit.page("requirement", requirement=found)


def spending(visit: Visit) -> Response:
    days = [date.today() - timedelta(n) for n in reversed(range(_DAYS))]
    usage = visit.bus.usage(timestamp(time.mktime(days[0].timetuple())))
    by_day = [(day, usage.by_day.get(str(day), Spent())) for day in days]
    return visit.page("spending", usage=usage, by_day=by_day)


def timeline(visit: Visit) -> Response:
    if query := (visit.word("q") or "").strip():
        return visit.page("timeline", query=query, hits=visit.bus.search(query, PAGE).hits)
    events, older = _latest(visit, _EVENTS)
    return visit.page("timeline", query="", lines=list(sentences.folded(events))[::-1], older=older)


def story(visit: Visit) -> Response:
    """Whatever a search has found."""
    found = visit.bus.show(visit.word("id") or "")
    if found.decision:
        return decision(visit)
    if found.message and found.kind == "message":
        return thread(visit)
    if found.task:
        query = urlencode({"business": found.task.business, "ref": found.id})
        return RedirectResponse(f"/tasks?{query}", 303)
    if found.requirement:
        return visit.page("requirement", requirement=found.requirement)
    return visit.page("story", story=found, lines=list(sentences.folded(found.events)))


def passkeys(visit: Visit) -> Response:
    found = visit.bus.list_passkeys()
    listed = found.required
    with suppress(InvalidConfiguration):
        businesses = loading.load(visit.bus.places).businesses.items()
        listed = {name: each.settings.require_signature for name, each in businesses}
    return visit.page("passkeys", found=found, listed=listed)


def more(visit: Visit) -> Response:
    return visit.page("more")


def _window(items: list[T], skip: int, size: int) -> tuple[list[T], int | None]:
    """One page of them, and where the next starts if there is one."""
    end = skip + size
    return items[skip:end], end if items[end:] else None


def _diff(visit: Visit, read: Callable[..., Diff]) -> Diff | str:
    """What the page shows of a change: a part of its diff, or the words for why there is none."""
    try:
        return read(offset=visit.number("offset"))
    except DaemonUnreachable:
        raise
    except Refusal as refusal:
        return refusal.message


def _latest(
    visit: Visit, count: int, kinds: list[str] | None = None
) -> tuple[list[Event], dict[str, object] | None]:
    """A page of the log, oldest first, and the query for the one before it."""
    before, until = visit.number("before") or None, visit.word("until")
    events = visit.bus.log(last=count, kinds=kinds, before=before, until=until).events
    if len(events) < count:
        return events, None
    first = next((event.seq for event in events if event.store == "bus"), before)
    return events, {"before": first, "until": timestamp(epoch(events[0].at) + 0.0015)}
