"""The verbs that set a team up, add to it, rehearse it, examine it, and hand it to systemd."""

import copy
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import tell, verb, verb_group
from mosaic_broker.config import businesses, credentials, editing, loading, schemas
from mosaic_broker.config.editing import Draft
from mosaic_broker.config.files import check_name, files_in
from mosaic_broker.doctor import Finding, forges, machine
from mosaic_broker.doctor.teams import of_rehearsal
from mosaic_broker.host.places import Places
from mosaic_broker.host.processes import user_name
from mosaic_broker.host.service import uninstall, unit_folder
from mosaic_broker.landing import rehearsals
from mosaic_broker.launcher.harnesses import HARNESSES
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.setup import drafting, forge_access, starting, survey
from mosaic_broker.setup.rehearsal import Rehearser, last_lines
from mosaic_schema.errors import InvalidConfiguration, Usage
from mosaic_schema.inert import inert
from mosaic_schema.runs import Reference

_NEXT = """
Next:
  busctl up
  busctl send pm 'REQ-1: what you want built.'
  busctl standing landings --uses 10 --for 10h
  busctl brief"""

_suite_option = click.option(
    "--suite", "suites", multiple=True, metavar="COMMAND", help="Tests the project. Repeatable."
)
_prepare_option = click.option(
    "--prepare", "setup", multiple=True, metavar="COMMAND", help="For `workspace.setup`."
)

_SYSTEMCTL = "systemctl --user"


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()


@verb("setup", "setup --yes --harness codex --key-file ~/keys/openai --suite 'make check'")
@click.option("-y", "--yes", is_flag=True, help="Ask nothing.")
@click.option("--business", metavar="ID", help="The team's name.  [default: the project's]")
@click.option("--project", "root", default=".", type=_path, metavar="PATH", help="Its folder.")
@click.option("--harness", type=click.Choice(list(HARNESSES)))
@click.option("--model", metavar="NAME")
@click.option("--base-url", metavar="URL", help="The model's API.")
@click.option("--key-file", type=_path, metavar="PATH", help="Holds its key, with mode 0600.")
@click.option("--dollars-per-day", type=drafting.dollars, metavar="N", help="For the team.")
@click.option("--tokens-per-day", type=click.IntRange(0), metavar="N", help="For each role.")
@_suite_option
@_prepare_option
@click.option("--allow", multiple=True, metavar="HOST", help="For `network.allow`. Repeatable.")
@click.option("--forge-token-file", type=_path, metavar="PATH", help="For GitHub or Gitea.")
@click.option("--notify-file", type=_path, metavar="PATH", help="Holds an Apprise URL.")
@click.option("--brief-at", metavar="TIME", help="When to send the daily brief, as 07:00.")
def setup(business: str | None, root: Path, **given: Any) -> None:
    """Set up a team that can be left alone, start the bus, and rehearse.

    It asks only for what it cannot find. For a business that exists, it keeps what you have
    edited, shows what it would change, and asks. The exit status is 1 if the rehearsal fails. The
    files are then written all the same, and the bus runs.
    """
    places = Places.from_environment()
    choices = drafting.Choices(**given)
    root = root.resolve()
    for file, check in (
        (choices.key_file, credentials.check_token),
        (choices.forge_token_file, credentials.check_token),
        (choices.notify_file, credentials.check),
    ):
        if file:
            check(Reference(str(file)), "that you named", [root, places.data])
    here = businesses.place_of(places, root)
    if here and business in (None, here.business.id):
        business, project, root = here.business.id, here.project, here.root
    else:
        survey.default_branch(root)  # It refuses a folder that cannot be a project.
        here = None
        project = editing.name_for(root)
        business = business or project
    path = places.config / "businesses" / f"{business}.json"
    if path.exists() and not here:
        loading.load(places)
        raise InvalidConfiguration(
            f"The business {business} has no project in {root}. Add it with `busctl project add "
            f"{root} --business {business}`, or name a new business with --business."
        )
    if not here:
        editing.scaffold(places, business, project, root, user_name())
    try:
        config = loading.load(places)
        if not here:
            rehearsals.forget(config.data_root, business)
        proposal = drafting.for_business(places, business, root, choices)
        owner = config.business(business)
        content = proposal.draft.open(owner.path)
        forge_access.add(places, proposal, content, owner.project(project), choices)
        if here and proposal.draft.changed:
            print(inert(proposal.draft.diff()), file=sys.stderr)
            if not choices.yes and not click.confirm("Make these changes?", err=True):
                raise InvalidConfiguration("Nothing was changed. Run it again when you want to.")
        proposal.draft.apply(places)
    except BaseException as error:
        if not here:
            path.unlink()
        if isinstance(error, click.Abort) and not sys.stdin.isatty():
            raise Usage("There is nobody to ask. Give --yes, and flags for the answers.") from None
        raise
    for file, secret in proposal.secrets.items():
        editing.replace(file, f"{secret}\n".encode())
    for kind in schemas.KINDS:
        text = editing.as_text(schemas.schema_of(kind))
        editing.replace(places.config / "schemas" / f"{kind}.json", text.encode())
    facts = {"Business": f"{business}, in {path}"} | proposal.facts
    facts["Daemon"] = starting.start(places)
    rehearser = Rehearser(places, business, project, choices.yes, asks=True)
    facts |= rehearser.facts(rehearser.run())
    findings = machine.examine(places)
    report = {"business": business, "facts": facts, "output": rehearser.output}
    lines = [*last_lines(rehearser.output), *_fact_lines(facts)]
    _conclude(report, findings, lines, _what_next(findings, proposal))


def _what_next(findings: list[Finding], proposal: drafting.Proposal) -> str:
    lacks = []
    if any((each.check, each.level) == ("harness", "warn") for each in findings):
        lacks.append("a harness on PATH")
    if proposal.needs_login:
        lacks.append("a key or a login")
    if lacks:
        lacking = " and ".join(lacks)
        return f"The rehearsal passed, but no agent can work without {lacking}.\n{_NEXT}"
    return f"Nothing failed.\n{_NEXT}"


role = verb_group("role", "Add a role to a business.", "role add coder2 --definition coder")


@verb("role add coder2 --definition coder", name="add", group=role)
@click.argument("name")
@click.option("--definition", metavar="NAME", help="A file in roles/.  [default: from NAME]")
@params.business
def add_role(name: str, definition: str | None, business: str | None) -> None:
    """Add a role. It gets the settings and the model key of one with the same definition."""
    places = Places.from_environment()
    path = loading.load(places).business(business).path
    draft = Draft()
    roles = draft.open(path)["roles"]
    if name in roles:
        raise InvalidConfiguration(f"{path} has a role {name} already. Choose another name.")
    if not definition:
        known = [file.stem for file in files_in(places.config / "roles", ".json")]
        definition = name if name in known else name.rstrip("0123456789-_")
    like: dict[str, Any] = next(
        (each for each in roles.values() if each["definition"] == definition), {}
    )
    keys = (each.get("credentials", {}).get("model") for each in (like, *roles.values()))
    key = next(filter(None, keys), None)
    values = copy.deepcopy(like.get("vars", {}))
    values.pop("tracker.user", None)
    roles[name] = {
        "definition": definition,
        "vars": values,
        "reporting": like.get("reporting", editing.GRANTS.get(definition, {})),
        "credentials": {"model": key} if key else {},
    }
    changed = _apply(places, draft)
    facts = {"Added": f"{name}, as a {definition}. `busctl up {name}` starts it"}
    lines = _fact_lines(facts | {"Wrote": ", ".join(changed)})
    tell({"changed": changed, "facts": facts}, "\n".join(lines))


project = verb_group("project", "Add a project to a business.", "project add ~/src/till")


@verb("project add ~/src/till", name="add", group=project)
@click.argument("root", type=_path, metavar="PATH")
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, as without a terminal.")
@click.option("--id", metavar="NAME", help="By default, the folder's name.")
@_suite_option
@_prepare_option
@params.business
def add_project(root: Path, yes: bool, id: str | None, business: str | None, **given: Any) -> None:
    """Add a project, and rehearse it.

    Its branch and its tests go into its own .mosaic/project.json. The exit status is 1 if the
    rehearsal fails. The project is then added all the same.
    """
    places = Places.from_environment()
    owner = loading.load(places).business(business)
    root = root.resolve()
    id = id or editing.name_for(root)
    check_name(id, owner.path, "--id")
    if id in owner.projects or root in (each.root for each in owner.projects.values()):
        raise InvalidConfiguration(f"{owner.id} has that name or folder already. Give another.")
    proposal = drafting.Proposal()
    content = proposal.draft.open(owner.path)
    content["projects"][id] = {"root": str(root)}
    choices = drafting.Choices(yes=yes or not sys.stdin.isatty(), **given)
    lands = Checkout.of(root) is not None or any(given.values())
    if lands:
        drafting.for_project(places, proposal, content, root, choices, first=True)
    changed = _apply(places, proposal.draft)
    findings: list[Finding] = []
    facts = {"Added": f"{id}, in {root}"} | proposal.facts
    rehearser = Rehearser(places, owner.id, id, choices.yes, asks=True)
    if lands:
        outcome, findings = _rehearse(rehearser)
        config = loading.load(places)
        owner = config.business(owner.id)
        findings += forges.examine(config, owner, owner.project(id))
        facts |= outcome
    lines = [*last_lines(rehearser.output), *_fact_lines(facts | {"Wrote": ", ".join(changed)})]
    _conclude({"changed": changed, "facts": facts, "output": rehearser.output}, findings, lines)


def _apply(places: Places, draft: Draft) -> list[str]:
    """Returns the files that it has changed."""
    changed = list(map(str, draft.changed))
    draft.apply(places)
    starting.reload_daemon(places)
    return changed


@verb("rehearse", "rehearse --yes --fresh")
@click.option("-y", "--yes", is_flag=True, help="Allow the public hosts that it needs, unasked.")
@click.option("--fresh", is_flag=True, help="Empty the project's cache first.")
@click.option("--role", "author", metavar="ROLE", help="In its sandbox.  [default: the coder's]")
@params.business_and_project
def rehearse(
    yes: bool, fresh: bool, author: str | None, business: str | None, project: str | None
) -> None:
    """Run the set-up and the suites on the default branch, as a landing would.

    It names the cause of a failure and its fix, and offers to allow a host or to show a path. It
    needs no daemon, and Ctrl-C ends it. The exit status is 1 if no change could land.
    """
    places = Places.from_environment()
    owner = loading.load(places).business(business)
    project = owner.project(project).id
    rehearser = Rehearser(places, owner.id, project, yes, sys.stdin.isatty(), author, fresh)
    facts, findings = _rehearse(rehearser)
    findings += (each for each in machine.daemon(places) if each.fix == machine.RELOAD)
    report = {"facts": facts, "output": rehearser.output}
    _conclude(report, findings, [*last_lines(rehearser.output), *_fact_lines(facts)])


def _rehearse(rehearser: Rehearser) -> tuple[dict[str, str], list[Finding]]:
    result = rehearser.run()
    return rehearser.facts(result), list(of_rehearsal(rehearser.project_id, result))


@verb("doctor", "doctor --json")
def doctor() -> None:
    """Examine this machine and installation, and name each fix.

    It changes no file and needs no daemon. The exit status is 1 only if a finding is `fail`.
    """
    _conclude({}, machine.examine(Places.from_environment()))


def _conclude(
    facts: Mapping[str, object],
    findings: list[Finding],
    before: Sequence[str] = (),
    success: str = "Nothing failed.",
) -> None:
    """Prints the findings, and exits 1 if one fails.

    `facts` go into the JSON. With lines to print `before`, only warnings and failures follow them.
    """
    lines = [*before, ""] if before else []
    for finding in findings:
        if not before or finding.level in ("warn", "fail"):
            lines.append(f"{finding.level:<6}{finding.check:<15}{finding.message}")
            if finding.fix:
                lines.append(f"{'':<21}Fix: {finding.fix}")
    if lines[-1]:
        lines.append("")
    failed = list(dict.fromkeys(finding.check for finding in findings if finding.level == "fail"))
    verdict = f"Failed: {', '.join(failed)}." if failed else success
    error = {"error": "Unhealthy", "message": verdict} if failed else {}
    tell({**error, **facts, "ok": not failed, "findings": findings}, "\n".join([*lines, verdict]))
    click.get_current_context().exit(1 if failed else 0)


def _fact_lines(facts: dict[str, str]) -> list[str]:
    return [f"{label:<10}{words}" for label, words in facts.items()]


service = verb_group(
    "service", "Install or remove the systemd user service.", "service install", "service uninstall"
)


@verb("service install", "service install --web", group=service)
@click.option("--web", is_flag=True, help="Also a unit for `busctl web`.")
def install(web: bool) -> None:
    """Write the units, and print the commands that start them.

    The daemon gets this shell's PATH, XDG_CONFIG_HOME and XDG_DATA_HOME. Install again when one
    of them changes.
    """
    written, steps = starting.install_service(Places.from_environment(), web=web)
    commands = list(map(shlex.join, steps))
    _tell_units("written", written, "Stop any mosaic-busd that you started by hand, then", commands)


@verb("service uninstall", name="uninstall", group=service)
def uninstall_service() -> None:
    """Remove the units. Configuration and data stay."""
    folder = unit_folder(Places.from_environment())
    if removed := uninstall(folder):
        names = dict.fromkeys(path.name for path in removed)
        commands = [f"{_SYSTEMCTL} stop {' '.join(names)}", f"{_SYSTEMCTL} daemon-reload"]
        _tell_units("removed", removed, "To stop the daemon,", commands)
    else:
        tell({"removed": [], "commands": []}, f"There is no unit of Mosaic Bus in {folder}.")


def _tell_units(done: str, paths: list[Path], lead: str, commands: list[str]) -> None:
    lines = [f"{done} {path}" for path in paths]
    lines += [f"\n{lead} run:", *(f"  {command}" for command in commands)]
    tell({done: list(map(str, paths)), "commands": commands}, "\n".join(lines))
