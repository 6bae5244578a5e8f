"""Each build system for real, from `busctl setup` to a landed change."""

import pytest

from tests.support.teams import Team
from tests.toolchains.machine import SECRET_PATTERN, Machine
from tests.toolchains.projects import ANSWER, PROJECTS

pytestmark = [pytest.mark.toolchains, pytest.mark.timeout(600)]


def probe(machine):
    """Fails if a planted secret is in its own file, in the environment, or in a copy's place."""
    places = " ".join(
        f'"{top}/{name}"'
        for name in machine.planted
        for top in (machine.home, "$HOME", "$(dirname $CARGO_HOME)")
    )
    return f"! (env; cat {places}) 2>/dev/null | grep '{SECRET_PATTERN}'"


@pytest.mark.parametrize("name", PROJECTS)
def test_setup_alone_gives_a_team_that_lands_a_tested_change(name):
    project = PROJECTS[name]
    with Machine(project.named, project.old) as machine:
        project.write(machine)
        machine.publish()
        downloads = machine.registry.downloads
        downloads.clear()
        settings = machine.set_up()
        suites = "\n".join(f"({line}) >&2" for line in settings["suites"])
        assert any(line.startswith(project.suite) for line in settings["suites"])
        assert downloads, "the rehearsal had no package to fetch"
        assert machine.execute("sh", "-c", probe(machine)).returncode == 1

        team = Team(machine, {})
        coder = team.coder
        downloads.clear()
        coder.must(suites)
        if name.startswith(("maven", "gradle")):  # These fetch their test runner only now.
            downloads.clear()
        coder.must("\n".join(f"({line}) >&2" for line in settings["workspace.setup"]))
        assert downloads == []
        assert coder.must("git status --porcelain") == ""
        coder.must(probe(machine))
        if project.named:  # So all that was fetched has crossed the proxy.
            host, port = machine.registry.host.split(":")
            connect = f"import socket; socket.create_connection(('{host}', {port}))"
            assert "Refused" in coder.execute("python3", "-c", connect).stderr

        change = f"git grep -lF '{ANSWER}' -- ':!tools' | xargs sed -i 's/{ANSWER}/{{}}/'"
        coder.must(change.format("40 + 3"))
        assert coder.execute("sh", "-ec", suites).returncode != 0, "the suite tests nothing"
        coder.must("git checkout -q .")

        downloads.clear()
        machine.busctl("standing", "landings", "--uses", 2, "--for", "1h").check_returncode()
        outcome = machine.outcome(team.approved("change", change.format("41 + 1")))
        assert outcome.kind == "task.closed", outcome.body
        assert machine.git("-C", machine.remote, "grep", "-lF", "41 + 1", "main")
        assert downloads == []

        machine.set_variables({"workspace.setup": [], "suites": [probe(machine)]})
        outcome = machine.outcome(team.approved("probed"))
        assert outcome.kind == "task.closed", outcome.body
