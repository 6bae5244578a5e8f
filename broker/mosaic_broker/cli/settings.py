"""The verbs that write, check, show and reload the configuration, and `demo` and `completion`."""

import json
import shlex
from functools import partial
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import as_json, connection, tell, verb
from mosaic_broker.config import credentials, loading, roles, schemas
from mosaic_broker.config.editing import name_for, scaffold
from mosaic_broker.config.files import files_in, invalid
from mosaic_broker.config.model import Config, Seat
from mosaic_broker.host.places import Places
from mosaic_broker.host.processes import user_name
from mosaic_broker.views.tables import print_table
from mosaic_schema.errors import InvalidConfiguration, UnknownName


@verb("check", "check --json")
def check() -> None:
    """Validate every configuration file and credential reference.

    It needs no daemon. It tries each notification's URL, and sends nothing.
    """
    from mosaic_broker.doctor.teams import bound_credentials

    places = Places.from_environment()
    config = loading.load(places)
    places.check_runtime()
    findings = list(bound_credentials(config))
    failures = [f"{each.message} {each.fix}" for each in findings if each.level == "fail"]
    if failures:
        raise InvalidConfiguration("\n".join(failures), reason="credential")
    warnings = [f"{each.message} {each.fix}" for each in findings if each.level == "warn"]
    warnings += loading.warnings(config)
    lines = [f"Warning: {warning}" for warning in warnings]
    lines.append(f"The configuration of {', '.join(config.businesses)} is valid.")
    tell({"businesses": list(config.businesses), "warnings": warnings}, "\n".join(lines))


@verb("config coder", "config coder --project shop --json", name="config")
@click.argument("role")
@params.business_and_project
def show_config(role: str, business: str | None, project: str | None) -> None:
    """Show a role's variables, and the layer that set each.

    These are the files as they stand. The daemon follows them after `busctl reload`.
    """
    team = loading.load(Places.from_environment()).business(business)
    place = team.project(project)
    seat = place.seat(role)
    held = [
        {"service": service, "kind": "env" if ref.env else "file", "usedBy": _user_of(service)}
        for service, ref in sorted(seat.credentials.items())
    ]
    variables = {
        key: {"value": value, "layer": seat.provenance[key]}
        for key, value in sorted(seat.variables.items())
    }

    def draw() -> None:
        rows = (
            (key, found["layer"], json.dumps(found["value"], ensure_ascii=False))
            for key, found in variables.items()
        )
        print_table(("Variable", "Set by", "Value"), rows, f"{role} in {team.id}/{place.id}")
        if held:
            print()
            print_table(("Credential", "Kind", "Used by"), (list(row.values()) for row in held))

    names = {"business": team.id, "project": place.id, "role": role}
    tell(names | {"variables": variables, "credentials": held}, draw)


@verb("schema business > business.schema.json")
@click.argument("kind", type=click.Choice(schemas.KINDS))
def schema(kind: str) -> None:
    """Print the JSON Schema of one kind of file, for an editor."""
    found = schemas.schema_of(kind)
    tell(found, json.dumps(found, indent=2))


@verb("resolve-role coder", "resolve-role roles/researcher.json", name="resolve-role")
@click.argument("role")
@params.business_and_project
def resolve_role(role: str, business: str | None, project: str | None) -> None:
    """Print a role's limits as shell assignments.

    ROLE is a role file's path, an instance's name, or a definition's name. An instance comes
    before a definition of the same name, and has its limits as the layers narrowed them.
    """
    seat = None
    if "/" in role or role.endswith(".json"):
        definition = _definition(Path(role))
    else:
        config = loading.load(Places.from_environment())
        seat = _instance(config, role, business, project)
        definition = seat.definition if seat else _definition(_role_file(config, role, business))
    resolved = {
        "MOSAIC_ROLE_TOOLS": ",".join(seat.settings.tools if seat else definition.tools),
        "MOSAIC_ROLE_NETWORK": seat.settings.network if seat else definition.network,
    }
    if definition.contract_path:
        resolved["MOSAIC_ROLE_CONTRACT"] = str(definition.contract_path)
    tell(resolved, "\n".join(f"{name}={shlex.quote(value)}" for name, value in resolved.items()))


def _user_of(service: str) -> str:
    if service in (*credentials.FORGES, *credentials.DAEMON_ONLY):
        return "daemon"
    return "proxy" if service == "model" else "run"


def _instance(config: Config, role: str, business: str | None, project: str | None) -> Seat | None:
    having = [team for team in config.scope(business) if role in team.roles]
    if len(having) > 1:
        raise UnknownName(f"Several businesses have a {role}. Name one with --business.")
    return having[0].project(project).seat(role) if having else None


def _role_file(config: Config, role: str, business: str | None) -> Path:
    files = {path.stem: path for path in files_in(config.folder / "roles", ".json")}
    if role not in files:
        known = {name for name, path in files.items() if not roles.is_policy(path)}
        known.update(*(team.roles for team in config.scope(business)))
        raise UnknownName(
            f"There is no role {role!r}. Use one of {', '.join(sorted(known))}, or a file's path."
        )
    return files[role]


def _definition(path: Path) -> roles.Definition:
    if roles.is_policy(path):
        raise invalid(path, "", "this is a policy file, not a role. Name a role file.")
    return roles.load_definition(path)


@verb("init", "init --business acme --project ~/src/shop")
@click.option("--business", metavar="ID", help="The team's name.  [default: the project's]")
@click.option("--project", "root", default=".", type=click.Path(path_type=Path), help="Its folder.")
def init(business: str | None, root: Path) -> None:
    """Write a first configuration, with four roles.

    A file that exists is never overwritten.
    """
    root = root.expanduser().resolve()
    project = name_for(root)
    outcome = scaffold(Places.from_environment(), business or project, project, root, user_name())
    lines = [f"{what:<8}{path}" for what, paths in outcome.items() for path in paths]
    lines.append("\nNext: start `mosaic-busd`, then `busctl launch coder -- bash`.")
    tell(outcome, "\n".join(lines))


@verb("reload")
def reload() -> None:
    """Apply edited configuration files.

    If one is invalid, the daemon keeps the last valid set.
    """
    reloaded = connection().reload()
    lines = [f"Warning: {warning}" for warning in reloaded.warnings]
    tell(reloaded, "\n".join([*lines, f"Reloaded {', '.join(reloaded.businesses)}."]))


@verb("demo", "demo --web")
@click.option("--web", is_flag=True, help="Leave a scripted team running, at the web desk.")
def demo(web: bool) -> None:
    """Show the whole story, in a temporary place."""
    from mosaic_broker.demo.story import tell_story
    from mosaic_broker.demo.web_story import keep_running

    if web:
        keep_running()
    elif as_json():
        lines: list[str] = []
        tell_story(lines.append)
        tell({"story": lines}, "")
    else:
        tell_story(partial(print, flush=True))


@verb("completion bash >> ~/.bashrc", "completion fish > ~/.config/fish/completions/busctl.fish")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes verbs, roles and decisions."""
    kind = get_completion_class(shell)
    assert kind is not None
    script = kind(click.get_current_context().find_root().command, {}, "busctl", "_BUSCTL_COMPLETE")
    tell({"script": script.source()}, script.source())
