"""Tells from a project's remote which forge hosts it, and connects with the business's token."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Business, Config, Project
from mosaic_broker.config.variables import Settings, seconds
from mosaic_broker.forges.interface import Forge
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import is_true
from mosaic_broker.repositories.remotes import is_local, on_the_web

if TYPE_CHECKING:
    from mosaic_broker.forges.connection import Connection

_GITHUB = re.compile(r"https://(?:www\.|ssh\.)?(github\.com|[\w-]+\.ghe\.com)(?::443)?")
_OTHERS = re.compile(r"https://(gitlab\.com|bitbucket\.org|(ssh\.)?dev\.azure\.com|git\.sr\.ht)")
_REPOSITORY = re.compile(r"(?:(.*)/)?([\w.-]+/[\w.-]+?)(?:\.git)?/*")
#: What has answered at an address, for one token.
_kinds: dict[tuple[str, str | None], str | None] = {}


class Site(NamedTuple):
    #: The forge's own address, and OWNER/NAME.
    root: str
    repository: str


def site_of(remote: str | None, settings: Settings) -> Site | None:
    named = settings.forge_base_url
    if not remote or (is_local(remote) and not named):
        return None
    root, start = on_the_web(remote, named)
    if not (found := _REPOSITORY.fullmatch(remote.removeprefix(start))):
        return None
    if remote.startswith("http") and found[1]:  # A forge may be served under a path.
        root += f"/{found[1]}"
    return Site((named or root).rstrip("/"), found[2])


def is_github(site: Site, settings: Settings) -> bool:
    """As far as can be told without asking."""
    return settings.forge_kind == "github" or bool(_GITHUB.fullmatch(site.root))


def token_of(config: Config, business: Business) -> str | None:
    reference = business.credentials.get("git")
    if not reference:
        return None
    return credentials.read(reference, f"git of {business.id}", config.worked_in())


@asynccontextmanager
async def of_project(
    config: Config, business: Business, project: Project, checkout: Checkout
) -> AsyncIterator[Forge | None]:
    """None with no token, and for a forge that the bus does not know."""
    site = site_of(checkout.remote, project.settings)
    if site and (token := token_of(config, business)):
        async with connected(site, token, project.settings, checkout) as forge:
            yield forge
    else:
        yield None


@asynccontextmanager
async def connected(
    site: Site, token: str | None, settings: Settings, checkout: Checkout
) -> AsyncIterator[Forge | None]:
    # A daemon whose projects have no forge never loads httpx.
    from mosaic_broker.forges.connection import Connection, Network
    from mosaic_broker.forges.gitea import Gitea
    from mosaic_broker.forges.github import GitHub

    on_the_site = (checkout.remote or "").startswith(f"{site.root}/")
    http = await checkout.http_settings(str(checkout.remote) if on_the_site else site.root)
    network = Network(
        http.get("proxy") or None,
        os.environ.get("GIT_SSL_CAINFO") or http.get("sslcainfo"),
        is_true(http.get("sslverify", "true")),
    )
    timeout, hosted = seconds(settings.git_timeout), _GITHUB.fullmatch(site.root)
    async with aclosing(Connection(site.root, token, network, timeout)) as connection:
        kind = settings.forge_kind or ("github" if hosted else await _kind(connection, token))
        if kind == "github":
            api = f"https://api.{hosted[1]}" if hosted else f"{site.root}/api/v3"
            yield GitHub(connection, api, site.repository)
        elif kind == "gitea":
            yield Gitea(connection, f"{site.root}/api/v1", site.repository)
        else:
            yield None


async def _kind(connection: "Connection", token: str | None) -> str | None:
    """Each is known by an answer that only it gives, also to a token that it refuses."""
    key = connection.root, token
    if key not in _kinds and not _OTHERS.fullmatch(connection.root):
        marks = (
            ("gitea", "v1/version", rb'\{\s*"version"|/api/swagger"|Only signed in user'),
            ("github", "v3/meta", rb'"verifiable_password_authentication"|"documentation_url"'),
        )
        for kind, path, mark in marks:
            reply = await connection.send("GET", f"{connection.root}/api/{path}")
            if reply.status in (200, 401, 403) and re.search(mark, reply.content):
                _kinds[key] = kind
                break
        _kinds.setdefault(key, None)
    return _kinds.get(key)
