"""A run's environment: what it inherits, its credentials, and its git identity."""

import os
import re
import shutil
from pathlib import Path

from mosaic_broker.config.credentials import read
from mosaic_broker.config.variables import settings_of
from mosaic_broker.host.checkouts import Checkout
from mosaic_broker.host.furnishing import LFS_FILTER
from mosaic_broker.host.plain_git import configured
from mosaic_broker.host.remotes import without_password
from mosaic_broker.launching import package_managers, version_managers
from mosaic_broker.launching.workspaces import Workspace
from mosaic_client.git_remote import ADDRESS
from mosaic_schema.runs import LaunchPlan

#: Variables that name certificate files, which a confined run must then be shown.
_TRUST = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
)
_INHERITED = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|TERM|COLORTERM|NO_COLOR|USER|LOGNAME|SHELL|"
    + "|".join([*_TRUST, version_managers.SELECTORS])
)
_PROXIES = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_OUTSIDE_ONLY = ("TMUX", "TMUX_PANE", "NOTIFY_SOCKET")


def is_general(name: str, value: str) -> bool:
    """Whether a run or its sandbox depends on this variable unasked, and it holds no secret."""
    return name in version_managers.LOCATORS or _is_inherited(name, value)


def is_proxy(name: str) -> bool:
    return bool(_PROXIES.fullmatch(name))


def _is_inherited(name: str, value: str) -> bool:
    if is_proxy(name):
        return "@" not in value
    return bool(_INHERITED.fullmatch(name)) or package_managers.is_mirror_variable(name, value)


def inherited(plan: LaunchPlan, *, confined: bool) -> dict[str, str]:
    """What the run gets of the launcher's environment. Never another role's secret."""

    passed = settings_of(plan.variables).sandbox_env
    withheld = {reference.env for reference in plan.withheld}.union(_OUTSIDE_ONLY)
    return {
        name: value
        for name, value in os.environ.items()
        if name not in withheld and (_is_inherited(name, value) or name in passed or not confined)
    }


def certificates(env: dict[str, str]) -> list[Path]:
    return [Path(env[name]) for name in _TRUST if env.get(name)]


def search_path(checkout: Path, tree: Path) -> str:
    """The operator's PATH. Before a folder of their checkout comes the same folder of `tree`."""
    folders: list[str] = []
    for folder in os.get_exec_path():
        if os.path.isabs(folder):
            if ".." in Path(folder).parts:  # A sandbox may lack the folder that it steps out of.
                folder = os.path.realpath(folder)
            above = (path for path in Path(folder, "-").parents if path.resolve() == checkout)
            folders += (str(tree / Path(folder).relative_to(top)) for top in above)
        folders.append(folder)
    return os.pathsep.join(dict.fromkeys(folders))


def credential_variable(service: str) -> str:
    return "MOSAIC_CREDENTIAL_" + re.sub(r"\W", "_", service).upper()


def secret(plan: LaunchPlan, service: str) -> str:
    label, outside = f"{service} of {plan.role}", list(map(Path, plan.worked_in))
    return read((plan.credentials | plan.routed)[service], label, outside)


def credentials(plan: LaunchPlan, folder: Path | None) -> dict[str, str]:
    """`folder` is where a sandbox shows the files. Without one, they are where they lie."""
    env = {}
    for service, reference in plan.credentials.items():
        name = credential_variable(service)
        if reference.env:
            env[name] = env[reference.env] = os.environ[reference.env]
        else:
            env[f"{name}_FILE"] = str(folder / service if folder else reference.file)
    return env


def git(plan: LaunchPlan, workspace: Workspace) -> dict[str, str]:
    """The role's identity, and its way to the project's remote."""
    settings = [
        ("user.name", plan.role),
        ("user.email", f"{plan.role}@{plan.business}.invalid"),
        ("credential.helper", ""),  # Empties the list, which holds the operator's if unconfined.
    ]
    checkout, remote = workspace.checkout, workspace.remote
    if checkout and checkout.uses_large_files and shutil.which("git-lfs"):
        settings += LFS_FILTER
    if checkout and remote:
        # The bus carries no large files. Its gate says so, where git-lfs would only fail.
        skipped = {"GIT_LFS_SKIP_PUSH": "1", "GIT_LFS_SKIP_SMUDGE": "1"}
        return configured(settings + _through_the_bus(checkout, remote, workspace.shared)) | skipped
    return configured(settings)


def _through_the_bus(checkout: Checkout, remote: str, shared: bool) -> list[tuple[str, str]]:
    """The checkout's own settings stay as they are, and the remote's address leads to the bus."""
    written = without_password(checkout.address or remote)
    settings = [(f"url.{ADDRESS}.insteadOf", url) for url in dict.fromkeys([remote, written])]
    settings.append(("fetch.recurseSubmodules", "false"))
    if shared and not checkout.address:
        settings.append(("remote.origin.url", ADDRESS))
        settings.append(("remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"))
    elif shared and written != checkout.address:  # Unconfined, git still sees the password.
        settings.append((f"remote.{checkout.remote_name}.pushurl", ADDRESS))
    return settings
