"""A model at a cloud provider: Amazon Bedrock, Google's Vertex AI or Microsoft Foundry.

A person switches Claude Code to one of these with variables in their shell, and a confined run gets
none of those unless the business names them. `advice` works out the settings that do so, and
`Cloud.direct` gives a run the route and the key under the names that the provider's client reads.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mosaic_broker.repositories.remotes import without_password

Environment = Mapping[str, str]

_MODELS = (
    *("ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL"),
    *("ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL"),
)
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
#: A credential that is a file, and the variable in which a provider's client looks for it.
_FILES = {
    "MOSAIC_CREDENTIAL_AWS_FILE": "AWS_SHARED_CREDENTIALS_FILE",
    "MOSAIC_CREDENTIAL_GCLOUD_FILE": "GOOGLE_APPLICATION_CREDENTIALS",
}
#: For Codex and Pi, which reach a provider by its address and key alone.
_OTHER_KEYS = {
    "AWS_BEARER_TOKEN_BEDROCK": "Amazon Bedrock",
    "AZURE_OPENAI_API_KEY": "Microsoft Foundry",
    "GOOGLE_CLOUD_API_KEY": "Vertex AI",
}


class Access(NamedTuple):
    """What a business needs in order to reach a provider."""

    base_url: str | None
    hosts: list[str]
    credentials: dict[str, dict[str, str]]
    note: str = ""


class Cloud(NamedTuple):
    name: str
    switch: str
    url_variable: str
    key_variable: str | None
    #: Its variables that hold no secret.
    settings: tuple[str, ...]
    access: Callable[[Environment], Access]

    def direct(self, env: dict[str, str], base_url: str | None, key: str | None) -> None:
        if base_url:
            env[self.url_variable] = base_url
            env.pop("ANTHROPIC_FOUNDRY_RESOURCE", None)  # Claude Code refuses to have both.
        if key and self.key_variable:
            env[self.key_variable] = key
        env |= {variable: env[file] for file, variable in _FILES.items() if file in env}


def _key(environ: Environment, variable: str) -> dict[str, dict[str, str]]:
    return {"model": {"env": variable} if environ.get(variable) else {"file": "/PATH/TO/THE/KEY"}}


def _bedrock(environ: Environment) -> Access:
    region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    host = f"bedrock-runtime.{region}.amazonaws.com"
    url = environ.get("ANTHROPIC_BEDROCK_BASE_URL") or f"https://{host}"
    if environ.get("CLAUDE_CODE_SKIP_BEDROCK_AUTH"):
        return Access(url, [], {})
    file = Path(environ.get("AWS_SHARED_CREDENTIALS_FILE") or Path.home() / ".aws/credentials")
    signing = {
        name.lower().replace("_", "-"): {"env": name} for name in _AWS_KEYS if environ.get(name)
    }
    if not signing and file.is_file():
        signing = {"aws": {"file": str(file)}}
    if signing and not environ.get("AWS_BEARER_TOKEN_BEDROCK"):
        note = (
            "A request is signed inside the run, so the run can read these AWS keys. A Bedrock API "
            "key in AWS_BEARER_TOKEN_BEDROCK would stay outside."
        )
        return Access(None, [host, f"bedrock.{region}.amazonaws.com"], signing, note)
    note = "The key is a Bedrock API key. A run cannot use single sign-on or an instance's role."
    return Access(url, [], _key(environ, "AWS_BEARER_TOKEN_BEDROCK"), note)


def _vertex(environ: Environment) -> Access:
    region = environ.get("CLOUD_ML_REGION") or "us-east5"
    host = f"{region}-aiplatform.googleapis.com"
    if region == "global":
        host = "aiplatform.googleapis.com"
    elif "-" not in region:
        host = f"aiplatform.{region}.rep.googleapis.com"
    url = environ.get("ANTHROPIC_VERTEX_BASE_URL") or f"https://{host}/v1"
    if environ.get("CLAUDE_CODE_SKIP_VERTEX_AUTH"):
        return Access(url, [], {})
    usual = Path.home() / ".config/gcloud/application_default_credentials.json"
    file = environ.get("GOOGLE_APPLICATION_CREDENTIALS") or str(usual)
    note = "The run reads that file, so use a service account that can only call the model."
    return Access(url, ["oauth2.googleapis.com"], {"gcloud": {"file": file}}, note)


def _foundry(environ: Environment) -> Access:
    resource = environ.get("ANTHROPIC_FOUNDRY_RESOURCE") or "YOUR-RESOURCE"
    usual = f"https://{resource}.services.ai.azure.com/anthropic"
    url = environ.get("ANTHROPIC_FOUNDRY_BASE_URL") or usual
    if environ.get("CLAUDE_CODE_SKIP_FOUNDRY_AUTH"):
        return Access(url, [], {})
    note = "The key is the resource's API key. A run cannot use `az login`."
    return Access(url, [], _key(environ, "ANTHROPIC_FOUNDRY_API_KEY"), note)


CLOUDS = (
    Cloud(
        "Amazon Bedrock",
        "CLAUDE_CODE_USE_BEDROCK",
        "ANTHROPIC_BEDROCK_BASE_URL",
        "AWS_BEARER_TOKEN_BEDROCK",
        ("AWS_REGION", "AWS_DEFAULT_REGION", "CLAUDE_CODE_SKIP_BEDROCK_AUTH"),
        _bedrock,
    ),
    Cloud(
        "Vertex AI",
        "CLAUDE_CODE_USE_VERTEX",
        "ANTHROPIC_VERTEX_BASE_URL",
        None,
        ("CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "CLAUDE_CODE_SKIP_VERTEX_AUTH"),
        _vertex,
    ),
    Cloud(
        "Microsoft Foundry",
        "CLAUDE_CODE_USE_FOUNDRY",
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "ANTHROPIC_FOUNDRY_API_KEY",
        ("CLAUDE_CODE_SKIP_FOUNDRY_AUTH",),
        _foundry,
    ),
)


def switched_on(environ: Environment) -> Cloud | None:
    on = ("1", "true", "yes", "on")
    return next((each for each in CLOUDS if environ.get(each.switch, "").lower() in on), None)


def is_passed(names: Iterable[str]) -> bool:
    """Whether `sandbox.env` lets a run be switched to a provider."""
    return not set(names).isdisjoint(cloud.switch for cloud in CLOUDS)


def advice(business: dict[str, Any], environ: Environment) -> str | None:
    """What to add to a business file, so that its runs reach the provider that this shell uses.

    None if the shell uses none, or the file has it all. It names no secret's value.
    """
    values, roles = business.get("vars", {}), list(business.get("roles", {}).values())
    harness = values.get("harness", "claude")
    if harness == "t3":
        harness = values.get("t3.agent", "claude")
    if harness != "claude":
        return _by_address(values, roles, environ)
    if not (cloud := switched_on(environ)):
        return None

    access = cloud.access(environ)
    names = [cloud.switch, *cloud.settings, *_MODELS]
    if "aws" in access.credentials:
        names.append("AWS_PROFILE")
    lists = {"sandbox.env": [name for name in names if environ.get(name)]}
    lists["network.allow"] = access.hosts
    wanted: dict[str, object] = {}
    for key, entries in lists.items():
        if not set(entries) <= set(values.get(key, ())):
            wanted[key] = list(dict.fromkeys([*values.get(key, ()), *entries]))
    if access.base_url and "model.baseUrl" not in values:
        wanted["model.baseUrl"] = without_password(access.base_url)
    lacking = {
        service: reference
        for service, reference in access.credentials.items()
        if any(service not in role.get("credentials", {}) for role in roles)
    }
    steps = []
    if wanted:
        steps.append(f"In the business file's `vars`, set {json.dumps(wanted)}.")
    if lacking:
        steps.append(f"To each role's `credentials`, add {json.dumps(lacking)}. {access.note}")
    if not steps:
        return None
    opening = f"This shell uses {cloud.name} ({cloud.switch}), and a run does not yet."
    return " ".join([opening, *steps, "Then run `busctl reload`."])


def _by_address(
    values: dict[str, Any], roles: list[dict[str, Any]], environ: Environment
) -> str | None:
    variable = next((name for name in _OTHER_KEYS if environ.get(name)), None)
    cloud = switched_on(environ)
    provider = _OTHER_KEYS.get(variable or "") or (cloud and cloud.name)
    has_keys = all("model" in role.get("credentials", {}) for role in roles)
    if not provider or has_keys or "model.baseUrl" in values:
        return None
    return (
        f"This shell has variables for {provider}, and a run gets none of them. To use it, set "
        "`model.baseUrl` to its OpenAI-compatible address and `model` to your model's name there. "
        f"To each role's `credentials`, add {json.dumps(_key(environ, variable or ''))}. "
        "Then run `busctl reload`."
    )
