"""What a scripted agent does in a turn: all that is its role's to do, by `mosaic` and git alone."""

import json
import re
import subprocess
import sys


def sh(script):
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True)


def mosaic(words):
    return json.loads(sh(f"mosaic {words} --json").stdout)


def manage(mail, _):
    for message in mail:
        for name in (
            re.findall(r"REQ-\d", message["body"]) if message["fromRole"] == "human" else ()
        ):
            mosaic(f"task create 'Build {name}' --requirement {name} --assignee coder --key {name}")


def code(_, tasks):
    """Each task adds a line at the end of one file, so that all but the first conflict."""
    sh("git fetch -q")
    for task in (task for task in tasks if task["state"] in ("todo", "in-progress")):
        ref, name = task["ref"], task["requirementRef"]
        mosaic(f"task start {ref}")
        if task["rounds"]:
            sh(f"git switch -qf {name}; git merge -q origin/main || true")
            sh("git show origin/main:features > features")
        else:
            sh(f"git switch -qfC {name} $(git rev-list --max-parents=0 origin/main)")
        sh(f"echo {name} >> features; git add .; git commit -qm {name}; git push -q origin {name}")
        mosaic(f"review request {ref} --candidate {name}")


def review(_, tasks):
    for task in tasks:
        if task.get("landing", {}).get("state") != "tested" or task["rounds"][-1]["verdict"]:
            continue
        candidate = task["rounds"][-1]["candidate"]
        sh(f"git fetch -q; git switch -qd {candidate}; make test")
        mosaic(f"review verdict {task['ref']} approve --candidate {candidate}")


messages = mosaic("inbox")["messages"]
{"pm": manage, "coder": code, "reviewer": review}[sys.argv[1]](
    messages, mosaic("task list")["tasks"]
)
if messages:
    mosaic("ack " + " ".join(message["id"] for message in messages))
print("The", "turn's work is done.")
