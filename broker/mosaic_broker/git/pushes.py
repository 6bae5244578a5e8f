"""Judges each ref of a push that the bus carries, and records what came of it."""

import re
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from mosaic_broker.decisions import authority
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.repositories.remotes import HEADS, TAGS, Listing
from mosaic_broker.server import effects, events
from mosaic_broker.server.callers import Actor, Holder
from mosaic_broker.server.effects import Effect
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import queue
from mosaic_schema.decisions import Allowed
from mosaic_schema.errors import InvalidParameter, Refusal
from mosaic_schema.git import Changeset

_LONGEST_NAME = 250
#: Git could take a branch or tag of such a name for another ref, or for a commit.
_AMBIGUOUS = re.compile(r"refs/\w+/((refs|heads|tags|origin)/.*|HEAD|[0-9a-f]{40}|[0-9a-f]{64})")


class Update(Struct, frozen=True, omit_defaults=True):
    """One ref of a push. `old` is None for a new ref, and `new` is None for a deletion."""

    ref: str
    old: str | None = None
    new: str | None = None


class Push(Effect, frozen=True):
    id: str
    project: str
    role: str
    run: str | None
    updates: list[Update]
    atomic: bool
    #: For each ref, the right that is used if the remote takes it.
    allowed: dict[str, Allowed]
    #: Until then nothing else may use these.
    approvals: list[str]

    @property
    def lane(self) -> str:
        return lane_of(self.id)

    @property
    def matter(self) -> str:
        return f"a push of {self.role}'s to {', '.join(update.ref for update in self.updates)}"


def lane_of(id: str) -> str:
    """Each push has its own, so that a slow one holds up no other."""
    return f"push {id}"


def check(update: Update, remote: Listing) -> None:
    ref = update.ref
    if (
        not ref.isprintable()
        or len(ref) > _LONGEST_NAME
        or (update.new and _AMBIGUOUS.fullmatch(ref))
    ):
        raise InvalidParameter("This name could be misread. Choose a plainer one.", parameter="ref")
    if update.old != remote.refs.get(ref):
        raise InvalidParameter("The remote has moved it. Fetch first.", parameter="ref")


def request_for(
    caller: Holder, url: str, remote: Listing, update: Update, *, forced: bool
) -> authority.ActionRequest:
    settings, branch = caller.seat.settings, update.ref.removeprefix(HEADS)
    # A remote on a file system that ignores case would take Main for main.
    globs = [glob.lower() for glob in settings.protected_branches]
    protected = (
        update.ref in remote.aliases
        or branch.lower() == remote.default_branch.lower()
        or any(fnmatchcase(branch.lower(), glob) for glob in globs)
    )
    reasons = [
        *[f"force, over {update.old}"] * forced,
        *[f"delete, at {update.old}"] * (update.new is None),
        *["tag"] * update.ref.startswith(TAGS),
    ]
    working = (
        update.ref.startswith(HEADS)
        and not (protected or reasons)
        and any(fnmatchcase(branch, glob) for glob in settings.working_branches)
    )
    target = f"{url} {update.ref} {update.new or '-'}" + (
        f" ({', '.join(reasons)})" if reasons else ""
    )
    return authority.ActionRequest(
        f"git.push.{'working' if working else 'protected'}", target, layer="gate"
    )


def admit(
    tx: Ledger,
    caller: Holder,
    id: str,
    requests: dict[Update, authority.ActionRequest],
    *,
    atomic: bool,
) -> tuple[int | None, dict[str, Refusal]]:
    """Stores the push of the refs that may go. Returns its effect, and why each other is held."""
    allowed, held = dict[str, Allowed](), dict[str, Refusal]()
    for update, request in requests.items():
        try:
            request = request._replace(
                change=request.change and with_verdict(tx, caller, request.change)
            )
            allowed[update.ref] = right = authority.clear(tx, caller, request, None)
        except Refusal as refusal:
            held[update.ref] = refusal
        else:
            if right.decision and decision_queries.standing(tx, right.decision):
                # Spent at once, so that the next ref finds the uses that are really left.
                authority.use(tx, caller, allowed.pop(update.ref), "gate")
    updates = [update for update in requests if update.ref not in held]
    if not updates or (held and atomic):
        return None, held
    approvals = [right.decision for right in allowed.values() if right.decision]
    push = Push(
        id, caller.project.id, caller.role, caller.run_id, updates, atomic, allowed, approvals
    )
    return effects.add(tx, caller.business.id, push), held


def with_verdict(tx: Ledger, caller: Actor, change: Changeset) -> Changeset:
    verdict = queue.verdict_on(tx, caller.business.id, change.commit)
    return replace(change, verdict=verdict) if verdict else change


def settle(tx: Ledger, by: Actor, push: Push, refused: dict[str, str]) -> dict[str, str]:
    """A ref that the remote did not take leaves its approval unspent."""
    for update in push.updates:
        facts = {"ref": update.ref, "old": update.old, "new": update.new, "project": push.project}
        if update.ref in refused:
            events.record(tx, by, "git.refused", None, **facts, reason=refused[update.ref])
            continue
        if right := push.allowed.get(update.ref):
            authority.use_held(tx, by, right, "gate")
        events.record(tx, by, "git.pushed", None, **facts)
    return refused
