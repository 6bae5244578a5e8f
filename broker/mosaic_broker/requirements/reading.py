"""Gives requirements back: in a listing, one in full, with a task, and attached to mail."""

from mosaic_broker.requirements import names, queries
from mosaic_broker.requirements.queries import Version
from mosaic_broker.server import lookup
from mosaic_broker.storage.ledger import Ledger
from mosaic_client import rendering
from mosaic_schema.errors import InvalidParameter, NotFound
from mosaic_schema.inert import one_line, quoted
from mosaic_schema.requirements import Cited, CitingTask, Requirement, Requirements

_WORDINGS = 50


def read(
    tx: Ledger, businesses: list[str], ref: str | None, skip: int | None, dropped: bool = False
) -> Requirements:
    if ref:
        return Requirements([in_full(tx, businesses[0], ref)])
    found = []
    for business in businesses:
        tasks = queries.tasks_by_name(tx, business)
        for version in queries.every(tx, business):
            if dropped or not version.dropped:
                found.append(_view(business, version, tasks.get(version.ref.upper(), [])))
    page, more = lookup.page(found[skip:])
    return Requirements(page, (skip or 0) + len(page) if more else None)


def in_full(tx: Ledger, business: str, ref: str) -> Requirement:
    version = find(tx, business, ref)
    if not version and (tasks := queries.tasks_of(tx, business, ref.strip())):
        return Requirement(names.in_capitals(ref.strip()), None, business, None, False, tasks, [])
    version = version or require(tx, business, ref)
    found = _view(business, version, queries.tasks_of(tx, business, version.ref))
    found.earlier = queries.wordings(tx, business, version.ref, _WORDINGS)[:-1]
    return found


def find(tx: Ledger, business: str, ref: str) -> Version | None:
    """A bare number stands for REQ-n."""
    ref = ref.strip()
    return queries.latest(tx, business, ref) or queries.latest(tx, business, f"REQ-{ref}")


def require(tx: Ledger, business: str, ref: str) -> Version:
    if version := find(tx, business, ref):
        return version
    raise NotFound(f"The human has given no requirement {ref!r}. List them to find its name.")


def name_to_cite(tx: Ledger, business: str, ref: str) -> str:
    """The name as the human spells it, for a task that is to cite it."""
    version = find(tx, business, ref)
    if version and version.dropped:
        message = f"The human has dropped {version.ref}. Cite another requirement, or ask."
        raise InvalidParameter(message, parameter="requirementRef")
    return version.ref if version else names.in_capitals(ref)


def cited(tx: Ledger, business: str, ref: str | None) -> Cited | None:
    if version := queries.latest(tx, business, ref or ""):
        return Cited(version.ref, version.text, version.dropped or None, version.source)
    return Cited(ref, None) if ref else None


def mention(tx: Ledger, business: str, ref: str | None) -> str:
    """For the words of a mail, so that nobody looks for a text that is not there."""
    if version := queries.latest(tx, business, ref or ""):
        return f"the requirement {version.ref}"
    return f"the requirement {one_line(ref)}, which has no text" if ref else "no requirement"


def attachment(tx: Ledger, business: str, ref: str | None) -> str | None:
    """What the bus adds to mail about a task that cites `ref`."""
    version = queries.latest(tx, business, ref or "")
    if version and version.dropped:
        return f"The human has dropped the requirement {version.ref}."
    return block(version.ref, version.text, version.source) if version else None


def block(ref: str, text: str, source: str | None) -> str:
    if source:
        whose = rendering.whose_words(source)
        return f"Requirement {ref}, {whose}\n{quoted(text)}\nEnd of requirement {ref}."
    return (
        f"Requirement {ref}, in the human's own words. The bus attached it, and no agent can "
        f"change it:\n{text.rstrip()}\nEnd of requirement {ref}."
    )


def _view(business: str, version: Version, tasks: list[CitingTask]) -> Requirement:
    return Requirement(
        version.ref,
        version.text,
        business,
        version.at,
        version.dropped,
        tasks,
        source=version.source,
    )
