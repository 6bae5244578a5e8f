"""Runs every check."""

from collections.abc import Callable, Iterator

from mosaic_broker.doctor import machine, teams
from mosaic_broker.doctor.findings import Finding, cause_and_fix
from mosaic_broker.host.places import Places
from mosaic_broker.host.processes import user_name
from mosaic_schema.errors import Refusal


def examine(places: Places) -> list[Finding]:
    """Every check runs, whatever the others found."""
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "kernel": machine.kernel,
        "bubblewrap": machine.sandbox,
        "tmux": machine.tmux,
        "path": machine.first_on_path,
        "configuration": lambda: teams.configuration(places),
        "runtime": lambda: machine.runtime(places),
        "permissions": lambda: machine.permissions(places),
        "data root": lambda: machine.file_system(machine.data_root(places), machine.mount_table()),
        "daemon": lambda: machine.daemon(places),
        "service": lambda: machine.units(places),
        "systemd": machine.failed_units,
        "linger": lambda: machine.linger(machine.LINGER, user_name()),
    }
    findings: list[Finding] = []
    for name, check in checks.items():
        try:
            findings.extend(check())
        except Refusal as refusal:
            findings.append(Finding(name, "fail", *cause_and_fix(refusal)))
        except OSError as error:
            fix = "Give this user access, then run `busctl doctor` again."
            findings.append(Finding(name, "fail", f"It cannot be examined: {error}.", fix))
    operator = (
        "Any process of this user outside a run counts as the operator, "
        "including an agent that was started by hand or by an editor."
    )
    return [*findings, Finding("operator", "info", operator, "Start agents with `busctl launch`.")]
