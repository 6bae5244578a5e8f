"""A run's environment: what it inherits, its credentials, and its git identity."""

import os
import re
import shlex
import site
from pathlib import Path

from mosaic_broker.config.variables import settings_of
from mosaic_broker.host.remotes import host_of, is_local
from mosaic_schema.runs import LaunchPlan

#: Variables that name certificate files, which a confined run must then be shown.
TRUST = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
)
_INHERITED = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|TERM|COLORTERM|NO_COLOR|USER|LOGNAME|SHELL|" + "|".join(TRUST)
)
_PROXIES = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_OUTSIDE_ONLY = ("TMUX", "TMUX_PANE", "NOTIFY_SOCKET")
_FORGES = ("gitea", "forgejo", "github", "gitlab", "git")


def inherited(plan: LaunchPlan, *, confined: bool) -> dict[str, str]:
    """What the run gets of the launcher's environment. Never another role's secret."""

    passed = settings_of(plan.variables).sandbox_env

    def allowed(name: str, value: str) -> bool:
        open_proxy = _PROXIES.fullmatch(name) and "@" not in value
        return bool(_INHERITED.fullmatch(name) or open_proxy or name in passed)

    withheld = {reference.env for reference in plan.withheld}.union(_OUTSIDE_ONLY)
    return {
        name: value
        for name, value in os.environ.items()
        if name not in withheld and (allowed(name, value) or not confined)
    }


def user_packages() -> dict[str, str]:
    """Lets a program from `pip install --user` find its packages under another HOME."""
    return {"PYTHONUSERBASE": site.getuserbase()}


def credential_variable(service: str) -> str:
    return "MOSAIC_CREDENTIAL_" + re.sub(r"\W", "_", service).upper()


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


def git(plan: LaunchPlan, remote: str | None, mosaic: Path) -> dict[str, str]:
    """The role's identity, and a helper that gives its token to the project's forge alone."""
    settings = [
        ("user.name", plan.role),
        ("user.email", f"{plan.role}@{plan.business}.invalid"),
        ("credential.helper", ""),  # Empties the list, which holds the operator's if unconfined.
    ]
    service = next((name for name in _FORGES if name in plan.credentials), None)
    if service and remote and not is_local(remote):
        web = re.match(r"https?://[^/]+", remote)
        forge = settings_of(plan.variables).forge_base_url or f"https://{host_of(remote)}"
        forge = web[0] if web else forge.rstrip("/")
        helper = [str(mosaic), "git-credential", plan.role, credential_variable(service)]
        settings.append((f"credential.{forge}.helper", f"!{shlex.join(helper)}"))
        if not web and (ssh := re.match(r"[a-z+]+://[^/]+/|[^:]+:", remote)):
            settings.append((f"url.{forge}/.insteadOf", ssh[0]))  # A run has no SSH key.
    env = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env
