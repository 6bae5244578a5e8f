"""What needs no real T3 Code. `make test-t3` has the rest."""

import json
import os

from tests.support.servers import Server


def test_a_business_with_a_seat_in_t3_and_an_arbiter_that_has_no_instance_loads(stopped):
    for name in ("pm-gitea", "pm-vikunja", "coder-gitea"):
        (stopped.home / name).write_text("a token")
        (stopped.home / name).chmod(0o600)

    def file(name):
        return {"file": str(stopped.home / name)}

    pm = {"gitea": file("pm-gitea"), "vikunja": file("pm-vikunja")}
    coder = {"gitea": file("coder-gitea"), "vikunja": {"env": "MOSAIC_VIKUNJA_TOKEN_CODER"}}
    with Server() as tracker, stopped.editing() as business:
        business["vars"] = {
            "tracker.kind": "vikunja",
            "tracker.baseUrl": tracker.url,
            "tracker.projectId": 1,
        }
        business["roles"] = {
            "pm": {"definition": "pm", "vars": {"harness": "t3"}, "credentials": pm},
            "coder": {"definition": "coder", "vars": {"harness": "pi"}, "credentials": coder},
        }
    checked = stopped.busctl("check")
    assert (checked.returncode, "harness" in checked.stdout) == (0, False), checked.stderr
    assert "not paired with T3" in stopped.busctl("doctor").stdout


def test_a_version_that_the_adapter_does_not_know_is_named(stopped):
    stopped.set_variables({"harness": "t3"}, "pm")
    about = json.dumps({"environmentId": "e", "serverVersion": "0.1.0"}).encode()
    with Server(lambda _: (200, {}, [about])) as t3:
        (data := stopped.home / ".t3" / "userdata").mkdir(parents=True)
        (data / "server-runtime.json").write_text(
            json.dumps({"pid": os.getpid(), "origin": t3.url})
        )
        refused = stopped.busctl("t3", "setup", "--program", "false")
    assert "T3 is at version 0.1.0, and Mosaic Bus knows only 0.0.42" in refused.stderr
    assert len(t3.requests) == 1
