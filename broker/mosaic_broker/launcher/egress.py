"""Works out a run's proxy: its routes, its hosts, and the variables that lead to it.

A route exists for each credential that stays outside the run: the model's key or login, and the
forge's token. The run gets a placeholder in the credential's variable, and the route's address.
"""

import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from mosaic_broker.config import credentials
from mosaic_broker.config.variables import T3, settings_of
from mosaic_broker.host import destinations
from mosaic_broker.launcher.environment import credential_variable, secret
from mosaic_broker.launcher.harnesses import HARNESSES
from mosaic_broker.launcher.proxy.logins import Content, Login
from mosaic_broker.launcher.proxy.policies import PORT, Policy, Route
from mosaic_broker.repositories.remotes import is_local, on_the_web
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan

_FORGE_APIS = {"gitea": "/api/v1", "forgejo": "/api/v1", "gitlab": "/api/v4", "github": "/api/v3"}
_GITHUB, _GITHUB_API = "https://github.com", "https://api.github.com"


@dataclass(frozen=True)
class Egress:
    policy: Policy
    #: On the machine's own loopback, for a run that is not sealed.
    listener: socket.socket | None
    env: dict[str, str]

    @classmethod
    def of(
        cls,
        plan: LaunchPlan,
        remote: str | None,
        home: Path,
        inherited: Mapping[str, str],
        *,
        confined: bool,
        is_harness: bool,
    ) -> "Egress | None":
        """None for a run that needs no proxy. `home` and `inherited` are the run's."""
        settings = settings_of(plan.variables)
        if confined and settings.network == "none":
            return None
        sealed = confined and settings.is_sealed
        forge = _forge(plan, remote)
        routes = {"model": _model_route(plan)}
        login, content = _login(plan, home if confined else None, inherited)
        if login and content and not HARNESSES[settings.agent].has_other_provider(home):
            upstream = login.base_url or login.subscription.token(content).api
            routes["model"] = _route("model", upstream, None, login)
        if service := credentials.forge_service(plan.routed):
            routes[service] = _forge_route(plan, service, forge)
        kept = {service: route for service, route in routes.items() if route}
        if not (sealed or kept):
            return None

        harness = HARNESSES.get(settings.agent) if is_harness else None
        needs_vendor = "model" not in kept and not content
        trusted = list(harness.login_hosts) if harness and needs_vendor else []
        placeholder = f"mosaic-placeholder-{os.urandom(16).hex()}"
        chatter = list(harness.chatter) if harness else []
        if harness and settings.harness_mode == "interactive" and settings.harness != T3:
            chatter += harness.terminal_chatter
        policy = Policy(
            sealed, settings.network_allow, trusted, chatter, [*kept.values()], placeholder
        )

        listener = None if sealed else socket.create_server(("127.0.0.1", 0))
        base = f"http://127.0.0.1:{listener.getsockname()[1] if listener else PORT}"
        env = proxy_variables() if sealed else _no_proxy_variables()
        for service, route in kept.items():
            env[f"MOSAIC_{route.name.upper()}_URL"] = f"{base}/{route.name}"
            if reference := plan.routed.get(service):
                env[credential_variable(service)] = placeholder
                if reference.env:
                    env[reference.env] = placeholder
            if route.login and content:
                env[credential_variable(service)] = placeholder
                env |= route.login.subscription.variables(content, placeholder)
        return cls(policy, listener, env)

    @property
    def lends_login(self) -> bool:
        return any(route.login for route in self.policy.routes)

    @property
    def model_url(self) -> str | None:
        return self.env.get("MOSAIC_MODEL_URL")


def proxy_variables() -> dict[str, str]:
    """For a sealed sandbox. Some tools read only one of the two spellings."""
    env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), f"http://127.0.0.1:{PORT}")
    env["NO_PROXY"] = "localhost,127.0.0.1,::1,0.0.0.0"
    return env | {name.lower(): value for name, value in env.items()} | {"NODE_USE_ENV_PROXY": "1"}


def _no_proxy_variables() -> dict[str, str]:
    """The operator's own proxy must not be asked for a route."""
    hosts = os.environ.get("NO_PROXY") or os.environ.get("no_proxy") or ""
    if hosts != "*":
        hosts = f"{hosts},127.0.0.1".lstrip(",")
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def login_of(plan: LaunchPlan, harness: str) -> Login | None:
    """None for a harness that cannot borrow one."""
    if not (kind := HARNESSES.get(harness)):
        return None
    url = settings_of(plan.variables).model_base_url
    return kind.login_of(Path(plan.data_root), plan.business, plan.role, url)


def uses_subscription(plan: LaunchPlan, egress: Egress | None, env: Mapping[str, str]) -> bool:
    """Whether its login is one that `busctl login` made. `env` is the run's."""
    if egress and egress.model_url:
        return egress.lends_login
    login = login_of(plan, settings_of(plan.variables).agent)
    return bool(login and login.is_inside and not _has_other_access(login, env))


def _has_other_access(login: Login, env: Mapping[str, str]) -> bool:
    return any(env.get(name) for name in login.subscription.other_access)


def _login(
    plan: LaunchPlan, home: Path | None, inherited: Mapping[str, str]
) -> tuple[Login | None, Content | None]:
    """The login that is kept outside for the run, unless the operator has given it other access."""
    login = login_of(plan, settings_of(plan.variables).agent)
    if not login or "model" in plan.routed or (home and login.is_inside):
        return None, None
    if _has_other_access(login, inherited):
        return None, None
    if not login.base_url and (variable := login.subscription.url_variable):
        login = replace(login, base_url=inherited.get(variable))
    return login, login.find(home)


def _model_route(plan: LaunchPlan) -> Route | None:
    """None if the role has neither a key nor a `model.baseUrl`."""
    settings = settings_of(plan.variables)
    key = secret(plan, "model") if "model" in plan.routed else None
    url = settings.model_base_url
    if key and not url:
        harness = HARNESSES.get(settings.agent)
        url = harness.usual_url(settings, plan.routed["model"]) if harness else None
        if not url:
            raise LaunchRefused(
                f"The bus cannot tell which API the `model` credential of {plan.role} is for. "
                "Set `model.baseUrl`."
            )
    return _route("model", url, key) if url else None


def _forge(plan: LaunchPlan, remote: str | None) -> str | None:
    named = settings_of(plan.variables).forge_base_url
    return on_the_web(remote, named)[0] if remote and not is_local(remote) else named


def _forge_route(plan: LaunchPlan, service: str, forge: str | None) -> Route | None:
    if not forge or service not in _FORGE_APIS:
        return None
    named = (settings_of(plan.variables).forge_base_url or forge).rstrip("/")
    url = _GITHUB_API if named == _GITHUB else named + _FORGE_APIS[service]
    return _route("forge", url, secret(plan, service))


def _route(
    name: Literal["model", "forge"], url: str, key: str | None, login: Login | None = None
) -> Route:
    try:
        destinations.of_url(url)
    except ValueError as error:
        message = f"The proxy cannot reach {url}: {error}. Correct the address."
        raise LaunchRefused(message) from None
    if key and not (key.isascii() and key.isprintable()):
        raise LaunchRefused(f"The credential for the {name} is not one line of ASCII. Correct it.")
    return Route(name, url, key, login)
