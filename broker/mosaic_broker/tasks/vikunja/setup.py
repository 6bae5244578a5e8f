"""Gives a Vikunja project its buckets, and finds out which tokens a person has yet to mint."""

from contextlib import aclosing, suppress
from typing import Any

from msgspec import Struct

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Business, Config, Project
from mosaic_broker.tasks.vikunja import api
from mosaic_broker.tasks.vikunja.api import Page, User
from mosaic_broker.tasks.vikunja.project import find_board
from mosaic_broker.tasks.vikunja.session import Session, Transport, require_version
from mosaic_schema.errors import InvalidConfiguration, Refusal, TrackerRefused
from mosaic_schema.wire import HUMAN


class Bot(Struct, rename="camel"):
    role: str
    username: str
    #: Where the reference to its token goes in the business file.
    field: str
    #: None if it works.
    problem: str | None


class Readiness(Struct, rename="camel"):
    project: str
    project_id: int
    url: str
    version: str
    created_buckets: list[str]
    scopes: dict[str, list[str]]
    #: Whether the server confirmed the names of the scopes.
    exact_scopes: bool
    bots: list[Bot]


def spelled(scopes: dict[str, list[str]]) -> list[str]:
    return [f"{group}: {', '.join(actions)}" for group, actions in scopes.items()]


async def set_up(config: Config, business: Business, project: Project) -> Readiness:
    token = _operators_token(config, business)
    url, id = project.vikunja()
    async with aclosing(Transport(url)) as transport:
        operator = Session(transport, id, HUMAN, token)
        with transport.deadline():
            info = await require_version(transport)
            needed = api.for_roles(comments=info.task_comments_enabled)
            board = await find_board(operator)
            for title in board.missing:
                await operator.write(api.NEW_BUCKET, id, board.view.id, title=title)
            offered = None
            with suppress(TrackerRefused):  # Then every name that a scope may have is given.
                offered = await operator.read(dict[str, dict[str, Any]], api.SCOPES)
            shares = await operator.every(Page[User], api.SHARES, id)
        readers = {user.username for user in shares if user.permission < 1}
        bots = []
        for role, username in project.tracker_users().items():
            problem = await _problem(config, project, transport, role, needed)
            if not problem and username in readers:
                problem = "The project is shared with it read-only. Let it write."
            elif not problem and all(user.username != username for user in shares):
                problem = "The project is not shared with this user. Share it for writing."
            bots.append(Bot(role, username, f"roles.{role}.credentials.vikunja", problem))
    scopes = api.scopes(needed, offered)
    return Readiness(
        project.id, id, transport.url, info.version, board.missing, scopes, bool(offered), bots
    )


def _operators_token(config: Config, business: Business) -> str:
    if reference := business.credentials.get("vikunja"):
        return credentials.read(reference, "credentials.vikunja", config.worked_in())
    scopes = "; ".join(spelled(api.scopes(api.FOR_OPERATOR)))
    raise InvalidConfiguration(
        f"{business.path} has no top-level credentials.vikunja. Mint a token of your own in "
        'Vikunja, keep it in a file with mode 0600, and refer to it there with {"file": PATH}. '
        f"Its scopes, where Vikunja offers them: {scopes}.",
        file=str(business.path),
    )


async def _problem(
    config: Config, project: Project, transport: Transport, role: str, needed: list[api.Endpoint]
) -> str | None:
    if not (reference := project.seat(role).credentials.get("vikunja")):
        return "It has no token yet."
    try:
        token = credentials.read(reference, f"vikunja of {role}", config.worked_in())
        session = Session(transport, project.vikunja()[1], role, token)
        # A new label is under no id, so trying that endpoint might make one.
        tried = [endpoint for endpoint in needed if endpoint is not api.NEW_LABEL]
        with transport.deadline():
            lacking = [each.scope for each in tried if not await session.may(each)]
            if len(lacking) == len(tried):
                return "Its token is wrong or has expired. Mint another."
            if lacking:
                return f"Its token lacks {', '.join(lacking)}. Mint another."
            await find_board(session)
    except Refusal as refusal:
        return refusal.message
    return None
