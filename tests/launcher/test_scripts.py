"""A project's own commands run under limits of their own."""

import socket
from pathlib import Path

from tests.support.teams import LANDING, Team

#: Notes its arguments, and becomes the command after `--`, as the real one does.
SYSTEMD_RUN = """#!/bin/sh
echo "$@" >> {log}
while [ "${{1#--}}" != "$1" ]; do shift; done
exec "$@"
"""


def test_a_suite_is_the_first_to_go_when_memory_runs_out(landing):
    landing.world.set_variables({"suites": ["grep -x 1000 /proc/self/oom_score_adj"]})
    landing.land(landing.approved("a"))


def test_suites_get_a_scope_of_their_own_where_systemd_answers(stopped, tmp_path):
    program, log = tmp_path / "bin/systemd-run", tmp_path / "log"
    program.parent.mkdir()
    program.write_text(SYSTEMD_RUN.format(log=log))
    program.chmod(0o755)
    stopped.env["PATH"] = f"{program.parent}:{stopped.env['PATH']}"
    manager = Path(stopped.env["XDG_RUNTIME_DIR"], "systemd/private")
    manager.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as stand_in:
        stand_in.bind(str(manager))
    stopped.commit_project()
    stopped.add_remote()
    stopped.start_daemon()
    team = Team(stopped, LANDING)
    stopped.set_variables({"suites": ["true"]})
    team.land(team.approved("a"))
    scoped = [line for line in log.read_text().splitlines() if "launcher.scripts" in line]
    assert scoped
    assert all("--scope" in line and "Delegate=yes" in line for line in scoped)
