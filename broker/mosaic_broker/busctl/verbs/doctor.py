"""The verb that examines the machine and the installation."""

from collections.abc import Mapping, Sequence

import click

from mosaic_broker.busctl.doctor.findings import Finding
from mosaic_broker.busctl.verbs.declaring import tell, verb
from mosaic_broker.host.places import Places


@verb("doctor", "doctor --json")
def doctor() -> None:
    """Examine this machine and installation, and name each fix.

    It changes no file and needs no daemon. The exit status is 1 only if a finding is `fail`.
    """
    from mosaic_broker.busctl.doctor.examination import examine

    conclude({}, examine(Places.from_environment()))


def conclude(
    facts: Mapping[str, object],
    findings: list[Finding],
    before: Sequence[str] = (),
    success: str = "Nothing failed.",
) -> None:
    """Reports and exits. After words of its own, a verb shows only the troubles."""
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


def fact_lines(facts: dict[str, str]) -> list[str]:
    return [f"{label:<10}{words}" for label, words in facts.items()]
