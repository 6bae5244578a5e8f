"""What can be found out about a project and this machine without asking anyone."""

import shutil
from contextlib import suppress
from pathlib import Path

from mosaic_broker.busctl.setup import registries as package_registries
from mosaic_broker.host import destinations, plain_git
from mosaic_broker.host.access import Access
from mosaic_broker.host.checkouts import Checkout
from mosaic_broker.host.destinations import Destination
from mosaic_broker.host.remotes import HEADS, Listing
from mosaic_broker.launching.harnesses import HARNESSES
from mosaic_schema.errors import GitFailed, InvalidConfiguration

_SECONDS = 20


def harness() -> str | None:
    return next((name for name in HARNESSES if shutil.which(name)), None)


def default_branch(root: Path) -> str:
    """The remote's. If that does not answer, the likeliest of the checkout's own."""
    if not (checkout := Checkout.of(root)) or not plain_git.ask("-C", root, "rev-parse", "HEAD"):
        raise InvalidConfiguration(
            f"{root} is in no git repository with a commit. Run `git init` there, and commit."
        )
    if url := checkout.remote:
        with suppress(GitFailed):
            if (remote := Access.operators(checkout, url).listing(_SECONDS)).refs:
                return remote.default_branch
    own, tracking = (
        Listing.parse(plain_git.run("ls-remote", "--symref", checkout.top)),
        f"refs/remotes/{checkout.remote_name}/",
    )
    if fetched := own.aliases.get(f"{tracking}HEAD"):
        return fetched.removeprefix(tracking)
    usual = Listing(
        {ref: to for ref, to in own.refs.items() if ref.startswith(HEADS)}, {}
    ).default_branch
    return usual if HEADS + usual in own.refs else own.default_branch


def registries(root: Path) -> list[Destination]:
    """Those that the machine's package managers say that they use."""
    found = []
    for url in package_registries.registries(root):
        with suppress(ValueError):
            found.append(destinations.of_url(url))
    return list(dict.fromkeys(found))


def is_checked_out(repository: Path, ref: str) -> bool:
    """Whether git refuses a push to `ref` there, because a working tree is on it."""
    checkout = Checkout.of(repository.parent if repository.name == ".git" else repository)
    if not checkout or checkout.folder.parts:
        return False
    rule = dict(checkout.settings).get("receive.denycurrentbranch", "refuse")
    on_it = plain_git.ask("-C", checkout.top, "symbolic-ref", "HEAD") == ref
    return on_it and rule in ("refuse", "true")
