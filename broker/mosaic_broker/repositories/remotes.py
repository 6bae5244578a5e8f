"""Git remotes: the parts of an address, and of what a remote lists."""

import re
from pathlib import Path
from typing import NamedTuple

HEADS, TAGS = "refs/heads/", "refs/tags/"

_USERINFO = re.compile(r"^(https?://)[^/]*@", re.IGNORECASE)
_WEB = re.compile(
    r"http(s)?://(?:[^/]*@)?(?:\[[^]]*]|[^/:]+)(?::(\d{1,5}))?(?=[/?#]|$)", re.IGNORECASE
)
_USUAL_BRANCHES = ("main", "master", "trunk", "develop")
_HOST = re.compile(r"^(?:[a-z+]+://)?(?:[^/]*@)?(\[[^]]*]|[^/:]+)", re.IGNORECASE)


def without_password(url: str) -> str:
    return _USERINFO.sub(r"\1", url)


def is_local(url: str) -> bool:
    return url.startswith("file://") or ":" not in url.partition("/")[0]


def host_of(url: str) -> str | None:
    found = None if is_local(url) else _HOST.match(url)
    return found[1].lower() if found else None


def forge_of(url: str) -> str | None:
    """The host, with its port if the address is a web one. An SSH port says nothing of that."""
    host, web = host_of(url), _WEB.match(url)
    return f"{host}:{int(web[2] or (443 if web[1] else 80))}" if host and web else host


def local_path(url: str) -> Path:
    return Path(url.removeprefix("file://"))


def on_the_web(url: str, forge_base_url: str | None) -> tuple[str, str]:
    """Where a token reaches a remote: the forge, and the start of `url` which that replaces."""
    if web := re.match(r"https?://[^/]+", url):
        return web[0], f"{web[0]}/"
    ssh = re.match(r"[a-z+]+://[^/]+/|[^:]+:/?", url)
    return (forge_base_url or f"https://{host_of(url)}").rstrip("/"), ssh[0] if ssh else ""


class Listing(NamedTuple):
    """A remote's refs."""

    refs: dict[str, str]
    #: The symbolic refs, each with the ref that it stands for.
    aliases: dict[str, str]

    @classmethod
    def parse(cls, listed: str) -> "Listing":
        """From the output of `git ls-remote --symref`."""
        listing = cls({}, {})
        for line in filter(None, listed.split("\n")):
            target, _, ref = line.partition("\t")
            if target.startswith("ref: "):
                listing.aliases[ref] = target.removeprefix("ref: ")
            elif not ref.endswith("^{}"):
                listing.refs[ref] = target
        return listing

    @property
    def default_branch(self) -> str:
        """A bare repository's HEAD often names a branch that nobody ever pushed."""
        head = self.refs.get("HEAD")
        same = [ref for ref, to in self.refs.items() if ref.startswith(HEADS) and to == head]
        likely = (self.aliases.get("HEAD"), *(HEADS + name for name in _USUAL_BRANCHES), *same)
        return next((ref for ref in likely if ref and ref in self.refs), "main").removeprefix(HEADS)
