"""The verb that examines the machine and the installation."""

import click

from mosaic_broker.busctl.verbs.declaring import tell, verb
from mosaic_broker.host.places import Places


@verb("doctor", "doctor --json")
def doctor() -> None:
    """Examine this machine and installation, and name each fix.

    It changes no file and needs no daemon. The exit status is 1 only if a finding is `fail`.
    """
    conclude({}, [], [])


def conclude(facts: dict[str, object], before: list[str], after: list[str]) -> None:
    """Examines, reports and exits. After words of its own, a verb shows only the troubles."""
    from mosaic_broker.busctl.doctor.examination import examine

    findings, lines = examine(Places.from_environment()), list(before)
    for finding in findings:
        if not before or finding.level in ("warn", "fail"):
            lines.append(f"{finding.level:<6}{finding.check:<15}{finding.message}")
            lines += [f"{'':<21}Fix: {finding.fix}"] * bool(finding.fix)
    failed = list(dict.fromkeys(finding.check for finding in findings if finding.level == "fail"))
    verdict = f"Failed: {', '.join(failed)}." if failed else "Nothing failed."
    error = {"error": "Unhealthy", "message": verdict} if failed else {}
    report = error | facts | {"ok": not failed, "findings": findings}
    tell(report, "\n".join([*lines, "", verdict, *([] if failed else after)]))
    click.get_current_context().exit(1 if failed else 0)
