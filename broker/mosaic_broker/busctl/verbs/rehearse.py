"""The verb that tries a landing's commands before the night."""

import sys

import click

from mosaic_broker.busctl.doctor import services
from mosaic_broker.busctl.doctor.findings import Finding, of_rehearsal
from mosaic_broker.busctl.setup.rehearsal import Rehearser, last_lines
from mosaic_broker.busctl.verbs.declaring import business_option, project_option, verb
from mosaic_broker.busctl.verbs.doctor import conclude, fact_lines
from mosaic_broker.config import loading
from mosaic_broker.host.places import Places


@verb("rehearse", "rehearse --yes --fresh")
@click.option("-y", "--yes", is_flag=True, help="Allow the public hosts that it needs, unasked.")
@click.option("--fresh", is_flag=True, help="Empty the project's cache first.")
@click.option("--role", "author", metavar="ROLE", help="In its sandbox.  [default: the coder's]")
@business_option
@project_option
def rehearse(
    yes: bool, fresh: bool, author: str | None, business: str | None, project: str | None
) -> None:
    """Run the set-up and the suites on the default branch, as a landing would.

    It names the cause of a failure and its fix, and offers to allow a host or to show a path. It
    needs no daemon, and Ctrl-C ends it. The exit status is 1 if no change could land.
    """
    places = Places.from_environment()
    owner = loading.load(places).business(business)
    rehearser = Rehearser(
        places, owner.id, owner.project(project).id, yes, sys.stdin.isatty(), author, fresh
    )
    facts, findings = run(rehearser)
    findings += (each for each in services.daemon(places) if each.fix == services.RELOAD)
    report = {"facts": facts, "output": rehearser.output}
    conclude(report, findings, [*last_lines(rehearser.output), *fact_lines(facts)])


def run(rehearser: Rehearser) -> tuple[dict[str, str], list[Finding]]:
    result = rehearser.run()
    return rehearser.facts(result), list(of_rehearsal(rehearser.project_id, result))
