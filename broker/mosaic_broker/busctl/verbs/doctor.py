"""The verb that examines the machine and the installation."""

import click

from mosaic_broker.busctl.verbs.declaring import tell, verb
from mosaic_broker.host.places import Places


@verb("doctor", "doctor --json")
def doctor() -> None:
    """Examine this machine and installation, and name each fix.

    It changes no file and needs no daemon. The exit status is 1 only if a finding is `fail`.
    """
    from mosaic_broker.busctl.doctor.examination import examine

    findings = examine(Places.from_environment())
    lines = []
    for finding in findings:
        lines.append(f"{finding.level:<6}{finding.check:<15}{finding.message}")
        if finding.fix:
            lines.append(f"{'':<21}Fix: {finding.fix}")
    failed = list(dict.fromkeys(finding.check for finding in findings if finding.level == "fail"))
    verdict = f"Failed: {', '.join(failed)}." if failed else "Nothing failed."
    error = {"error": "Unhealthy", "message": verdict} if failed else {}
    tell(error | {"ok": not failed, "findings": findings}, "\n".join([*lines, "", verdict]))
    click.get_current_context().exit(1 if failed else 0)
