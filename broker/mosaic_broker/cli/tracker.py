"""The verb that prepares Vikunja to hold the tasks."""

from pathlib import Path

import click
import trio

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import tell, verb, verb_group
from mosaic_broker.config import loading
from mosaic_broker.host.places import Places
from mosaic_broker.tasks.vikunja.setup import Readiness, set_up, spelled

tracker = verb_group("tracker", "Prepare Vikunja to hold the tasks.", "tracker setup")


@verb("tracker setup", "tracker setup --project shop", name="setup", group=tracker)
@params.business
@click.option("--project", metavar="ID", help="By default, each of them.")
def set_up_tracker(business: str | None, project: str | None) -> None:
    """Create the missing buckets, and list the tokens to mint.

    It uses your own token, from `credentials.vikunja` in the business file, and needs no daemon.
    Run it again to see which tokens work.
    """
    config = loading.load(Places.from_environment())
    team = config.business(business)
    projects = [team.project(project)] if project else list(team.projects.values())
    if team.settings.tracker_kind == "local":
        words = f"{team.id} uses the local tracker, so there is nothing to set up."
        tell({"kind": "local", "projects": []}, words)
        return
    found = [trio.run(set_up, config, team, each) for each in projects]
    words = "\n\n".join(_instructions(readiness, team.path) for readiness in found)
    tell({"kind": "vikunja", "projects": found}, words)


def _instructions(found: Readiness, business_file: Path) -> str:
    created = ", ".join(found.created_buckets)
    lines = [
        f"{found.project}: project {found.project_id} of Vikunja {found.version} at {found.url}",
        f"Created the buckets {created}." if created else "It has all five buckets.",
        "",
    ]
    for bot in found.bots:
        lines.append(f"  {'to do' if bot.problem else 'works'}  {bot.username}  {bot.field}")
        if bot.problem:
            lines.append(f"         {bot.problem}")
    if any(bot.problem for bot in found.bots):
        where = "" if found.exact_scopes else ", where Vikunja offers them"
        lines += [
            "\nFor each that is still to do, logged in to Vikunja:",
            "1. Create the bot user, and share the project with it for reading and writing.",
            f"2. Mint a token for it with these scopes{where}:",
            *(f"     {line}" for line in spelled(found.scopes)),
            "3. Keep the token in a file with mode 0600, outside the projects and the data root.",
            f'4. In {business_file}, set the field above to {{"file": PATH}}.',
            "Then run this again, and `busctl reload` if the daemon is running.",
        ]
    return "\n".join(lines)
