"""Judges each ref of a push that the bus carries, and records what came of it.

A push to a working branch is the action `git.push.working`, which most roles may take. Any other is
`git.push.protected`, which the human must approve: one to a protected branch or a tag, a deletion,
a forced push over somebody else's, and one in which `screening` has found harm.
"""

import re
from fnmatch import fnmatchcase

from msgspec import Struct, field
from msgspec.structs import replace

from mosaic_broker.config.variables import Settings
from mosaic_broker.decisions import authority, routing
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.git import queries
from mosaic_broker.repositories.remotes import HEADS, TAGS, Listing
from mosaic_broker.server import effects, events
from mosaic_broker.server.callers import Actor, Holder
from mosaic_broker.server.effects import Effect
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks import queue
from mosaic_schema.decisions import Allowed
from mosaic_schema.errors import InvalidParameter, Refusal
from mosaic_schema.git import Changeset

#: How the name starts of each branch from which the bus opens a pull request.
PULL_BRANCHES = "mosaic-landing/"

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
    #: For each ref, the commits that it brings to the remote.
    commits: dict[str, list[str]] = field(default_factory=dict)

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


def is_protected(settings: Settings, remote: Listing, ref: str) -> bool:
    # A remote on a file system that ignores case would take Main for main.
    branch = ref.removeprefix(HEADS).lower()
    return (
        ref in remote.aliases
        or f"{branch}/".startswith(PULL_BRANCHES)
        or branch == remote.default_branch.lower()
        or any(fnmatchcase(branch, glob.lower()) for glob in settings.protected_branches)
    )


def pushers_to(tx: Ledger, business: str, project: str, ref: str, tip: str | None) -> set[str]:
    """The roles that have made the ref what it is. Empty if anybody else has moved it too."""
    roles = set()
    for role, old, new in queries.moves_of(tx, business, project, ref):
        if new != tip:
            break
        roles.add(role)
        if old is None:
            return roles
        tip = old
    return set()


def request_for(
    tx: Ledger,
    caller: Holder,
    url: str,
    remote: Listing,
    update: Update,
    *,
    forced: bool,
    harms: list[str],
) -> authority.ActionRequest:
    settings, ref = caller.seat.settings, update.ref
    is_working = (
        ref.startswith(HEADS)
        and not is_protected(settings, remote, ref)
        and any(fnmatchcase(ref.removeprefix(HEADS), glob) for glob in settings.working_branches)
    )
    reasons = []
    if forced:
        pushers = pushers_to(tx, caller.business.id, caller.project.id, ref, update.old)
        if not is_working or pushers != {caller.role}:
            reasons.append(f"force, over {update.old}")
    if update.new is None:
        reasons.append(f"delete, at {update.old}")
    if ref.startswith(TAGS):
        reasons.append("tag")
    target = f"{url} {ref} {update.new or '-'}"
    if reasons or harms:
        target += f" ({', '.join(reasons + harms)})"
    action = "git.push.working" if is_working and not (reasons or harms) else "git.push.protected"
    return authority.ActionRequest(action, target, layer="gate")


def admit(
    tx: Ledger,
    caller: Holder,
    id: str,
    requests: dict[Update, authority.ActionRequest],
    commits: dict[str, list[str]],
    *,
    atomic: bool,
) -> tuple[int | None, dict[str, Refusal]]:
    """Stores the push of the refs that may go. Returns its effect, and why each other is held."""
    allowed: dict[str, Allowed] = {}
    held: dict[str, Refusal] = {}
    for update, request in requests.items():
        try:
            if request.change:
                request = request._replace(change=with_verdict(tx, caller, request.change))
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
        id,
        caller.project.id,
        caller.role,
        caller.run_id,
        updates,
        atomic,
        allowed,
        approvals,
        commits,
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
        _withdraw_held(tx, by, push.project, update.ref)
    arrived = dict.fromkeys(
        each for ref, commits in push.commits.items() if ref not in refused for each in commits
    )
    task = _only_task(tx, by) if arrived else None
    for commit in arrived:
        tx.append(
            "commits",
            business=by.business.id,
            op="pushed",
            commit_id=commit,
            role=by.role,
            ref=task,
        )
    return refused


def _withdraw_held(tx: Ledger, by: Actor, project: str, ref: str) -> None:
    """An earlier push of the role's to this ref, which is held, can no longer be made."""
    for asked in decision_queries.unclosed_from(tx, by.business.id, by.role, "approval"):
        is_push = asked.action == "git.push.protected" and asked.change and asked.state == "open"
        if is_push and asked.project == project and f" {ref} " in (asked.target or ""):
            routing.close(tx, by, asked, "withdrawn", note="A later push has replaced it.")


def _only_task(tx: Ledger, by: Actor) -> str | None:
    """The task that the role is working on, unless it has started several."""
    started = [ref for _, ref in task_queries.locked_by(tx, by.business.id, by.role)]
    return started[0] if len(started) == 1 else None
