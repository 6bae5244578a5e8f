"""Git remotes: the project's own, and the parts of any remote's address."""

import os
import re
import subprocess
from pathlib import Path

_USERINFO = re.compile(r"^(https?://)[^/]*@", re.IGNORECASE)
_WEB = re.compile(
    r"http(s)?://(?:[^/]*@)?(?:\[[^]]*]|[^/:]+)(?::(\d{1,5}))?(?=[/?#]|$)", re.IGNORECASE
)
_HOST = re.compile(r"^(?:[a-z+]+://)?(?:[^/]*@)?(\[[^]]*]|[^/:]+)", re.IGNORECASE)


def project_remote(root: Path) -> str | None:
    """The address of `origin`, else of the first remote, without any password in it."""
    if not (root / ".git").exists():
        return None
    # Read as a plain file where it is one: a run that shared the root may have left a redirect.
    source = ["--file", ".git/config"] if (root / ".git").is_dir() else ["--local"]
    listed = subprocess.run(
        ["git", "-C", str(root), "config", *source, "--get-regexp", r"^remote\..*\.url$"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=3,
    )
    urls = dict(line.partition(" ")[::2] for line in os.fsdecode(listed.stdout).splitlines())
    url = urls.get("remote.origin.url") or next(iter(urls.values()), None)
    if url and is_local(url) and "://" not in url:
        return os.path.normpath(root / Path(url).expanduser())
    return url and without_password(url)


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
