"""A run's environment: what it inherits, its credentials, and its git identity."""

import os
import re
import shutil
from pathlib import Path

from mosaic_broker.config.credentials import read
from mosaic_broker.config.variables import settings_of
from mosaic_broker.launcher import package_managers, package_mirrors, version_managers
from mosaic_broker.launcher.run_files import RunFiles
from mosaic_broker.launcher.workspaces import Workspace
from mosaic_broker.repositories.checkouts import Checkout, as_settings
from mosaic_broker.repositories.git import configured
from mosaic_broker.repositories.remotes import without_password
from mosaic_broker.repositories.working_trees import LFS_FILTER
from mosaic_client import git_lfs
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
    located = name in (*version_managers.LOCATORS, *package_mirrors.LOCATORS)
    return located or _is_inherited(name, value)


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
            path = Path(folder)
            for above in (path, *path.parents):
                if above.resolve() == checkout:
                    folders.append(str(tree / path.relative_to(above)))
        folders.append(folder)
    return os.pathsep.join(dict.fromkeys(folders))


def credential_variable(service: str) -> str:
    return "MOSAIC_CREDENTIAL_" + re.sub(r"\W", "_", service).upper()


def secret(plan: LaunchPlan, service: str) -> str:
    label = f"{service} of {plan.role}"
    outside = list(map(Path, plan.worked_in))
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


def git(plan: LaunchPlan, workspace: Workspace, run_files: RunFiles) -> dict[str, str]:
    """The role's identity, and its way to the project's remote."""
    settings = [
        ("user.name", plan.role),
        ("user.email", f"{plan.role}@{plan.business}.invalid"),
        ("credential.helper", ""),  # Empties the list, which holds the operator's if unconfined.
    ]
    checkout, remote = workspace.checkout, workspace.remote
    if not (checkout and remote):
        return configured(settings)
    if shutil.which("git-lfs"):
        settings += LFS_FILTER
    written = without_password(checkout.address or remote)
    settings += ((f"url.{ADDRESS}.insteadOf", url) for url in dict.fromkeys([remote, written]))
    settings += [
        ("fetch.recurseSubmodules", "false"),
        ("lfs.customtransfer.mosaic.path", str(run_files.mosaic)),
        ("lfs.customtransfer.mosaic.args", git_lfs.VERB),
        (f"lfs.{ADDRESS}.standalonetransferagent", "mosaic"),
    ]
    # These are for the project's repository alone. A run may clone or make others.
    files = [str(git_lfs.SETTINGS)]
    repository = workspace.top / ".git"
    if workspace.shared:
        files.append(run_files.add("git-remote", _shared_remote(checkout)))
        repository = checkout.common_dir
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", str(repository.resolve()))
    for folder in (pattern, f"{pattern}/worktrees/*"):
        settings += ((f"includeIf.gitdir:{folder}.path", file) for file in files)
    # The gate asks for a push's large files itself, so git-lfs's hook has nothing to do.
    return configured(settings) | {"GIT_LFS_SKIP_PUSH": "1"}


def _shared_remote(checkout: Checkout) -> str:
    """What the checkout's own settings lack, which stay as they are."""
    if not checkout.address:
        fetch = "+refs/heads/*:refs/remotes/origin/*"
        return as_settings([("remote.origin.url", ADDRESS), ("remote.origin.fetch", fetch)])
    if without_password(checkout.address) != checkout.address:  # Unconfined, git still sees it.
        return as_settings([(f"remote.{checkout.remote_name}.pushurl", ADDRESS)])
    return ""
