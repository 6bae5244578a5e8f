"""Role definitions: what a role is and may do, whichever business uses it."""

import os
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from mosaic_broker.config.files import check_name, invalid, read_json, read_text, repeated, shaped
from mosaic_schema.actions import ACTIONS, GATED_ONLY
from mosaic_schema.wire import Request, Text

Tool = Literal["read", "write", "edit", "bash", "grep", "find", "ls", "web"]
Network = Literal["none", "api-only", "open"]


class Authority(Request):
    within_role: list[str] = field(default_factory=list)
    cross_role: list[str] = field(default_factory=list)


class Need(Request):
    service: Text
    scopes: list[Text]


class VersionOne(Request):
    role_version: Literal[1, 2]
    name: str
    tools: list[Tool]
    network: Network


class VersionTwo(VersionOne):
    title: Text
    contract: Text
    authority: Authority
    credentials: list[Need] = field(default_factory=list)


class Definition(Struct, frozen=True):
    """A checked role file. Version 1 is a ceiling only, with no contract and no authority."""

    name: str
    tools: list[Tool]
    network: Network
    title: str
    contract_path: Path | None = None
    contract: str = ""
    authority: Authority = field(default_factory=Authority)
    needs: list[Need] = field(default_factory=list)


def is_policy(path: Path) -> bool:
    """Whether this is a policy file, which may lie among the roles and is not one."""
    raw = read_json(path)
    return isinstance(raw, dict) and "policyVersion" in raw and "roleVersion" not in raw


def load_definition(path: Path) -> Definition:
    raw = read_json(path)
    version = raw.get("roleVersion") if isinstance(raw, dict) else None
    if version not in (1, 2):
        raise invalid(path, "roleVersion", "this is not a role file of version 1 or 2. Set it.")
    role = shaped(raw, VersionOne if version == 1 else VersionTwo, path)
    check_name(role.name, path, "name")
    if role.name != path.stem:
        problem = f"{role.name!r} is not the file's name. Set it to {path.stem!r}."
        raise invalid(path, "name", problem)
    if tool := repeated(role.tools):
        raise invalid(path, "tools", f"{tool!r} is listed twice. Keep one.")
    if not isinstance(role, VersionTwo):
        return Definition(role.name, role.tools, role.network, role.name)
    _check_authority(role.authority, path)
    for need in role.credentials:
        check_name(need.service, path, "credentials")
    if service := repeated(need.service for need in role.credentials):
        raise invalid(path, "credentials", f"{service!r} is listed twice. Join the scopes.")
    contract = _contract_path(role.contract, path)
    return Definition(
        role.name,
        role.tools,
        role.network,
        role.title,
        contract,
        read_text(contract).strip(),
        role.authority,
        role.credentials,
    )


def check_actions(actions: list[str], path: Path, where: str) -> None:
    for action in actions:
        if action not in ACTIONS:
            listable = ", ".join(name for name in ACTIONS if name not in GATED_ONLY)
            raise invalid(path, where, f"{action!r} is not an action. Use one of {listable}.")
        if action in GATED_ONLY:
            problem = f"{action!r} always needs the human's approval. Remove it."
            raise invalid(path, where, problem)


def _check_authority(authority: Authority, path: Path) -> None:
    check_actions(authority.within_role, path, "authority.withinRole")
    check_actions(authority.cross_role, path, "authority.crossRole")
    if action := repeated(authority.within_role + authority.cross_role):
        raise invalid(path, "authority", f"{action!r} is listed twice. Keep it in one class.")


def _contract_path(contract: str, path: Path) -> Path:
    roles = path.absolute().parent
    if contract.isprintable() and contract.endswith(".md"):
        found = Path(os.path.realpath(roles.parent / contract))
        if found.is_relative_to(roles.resolve()) and os.path.isfile(found):
            return found
    problem = f"{contract!r} is not a Markdown file in {roles}. Write roles/{path.stem}.md there."
    raise invalid(path, "contract", problem)
