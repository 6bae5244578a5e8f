"""Warnings about settings that load, and yet do not do what their writer must have meant."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from mosaic_broker.config.model import Config, Seat
from mosaic_client.hook import HARNESSES

_NO_BRANCH = re.compile(r"^(origin|refs)/|\.\.|[~^:\\;|]|^/|/$|//|\{.*\}")


def warnings(config: Config) -> list[str]:
    """Each once, with all the roles that it concerns."""
    roles: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for business in config.businesses.values():
        for project in business.projects.values():
            for seat in project.seats.values():
                for problem in _problems(seat):
                    roles[business.id, problem][seat.role] = None
    told = [f"{name} ({', '.join(found)}): {problem}" for (name, problem), found in roles.items()]
    retired = (each for business in config.businesses.values() for each in business.retired)
    return [*dict.fromkeys(retired), *told]


def _problems(seat: Seat) -> Iterator[str]:
    settings = seat.settings
    if settings.agent not in HARNESSES and not settings.command:
        near = [name for name in HARNESSES if name in settings.harness.lower()] or HARNESSES
        yield (
            f"`harness` is {settings.harness!r}, which no launch can start. "
            f"Use {' or '.join(near)}, or set `command`."
        )
    for key, globs in (
        ("git.protectedBranches", settings.protected_branches),
        ("git.workingBranch", settings.working_branches),
    ):
        for glob in filter(_NO_BRANCH.search, globs):
            yield f"`{key}` has {glob!r}, which names no branch. Give one such as dev or release/*."
    for key, paths in (
        ("sandbox.readOnly", settings.sandbox_read_only),
        ("sandbox.writable", settings.sandbox_writable),
    ):
        for path in paths:
            if not os.path.exists(os.path.expanduser(path)):
                yield f"`{key}` has {path}, which does not exist. Create it, or correct it."
    for key, commands in (
        ("suites", settings.suites),
        ("workspace.setup", settings.workspace_setup),
    ):
        if any("\N{NO-BREAK SPACE}" in command for command in commands):
            yield f"`{key}` has a no-break space, at which a shell splits no words. Retype it."
    if settings.tracker_kind == "local" and (
        settings.tracker_base_url or settings.tracker_project_id
    ):
        yield "A tracker is named, but `tracker.kind` is local. Set it to vikunja to use that."
    for action in set(settings.discord_answerable) & set(settings.require_signature):
        yield f"{action} needs a passkey, so it cannot be answered in Discord. Take it out of one."
    for item in seat.beyond_role:
        yield f"{item} is not in the role's file, and a variable can only narrow. Add it there."
