#!/usr/bin/env python3
"""A scripted agent's turn. The reviewer approves everything, so only the bus stops bad work.

The coder does a requirement by running the program on PATH that has its name.
"""

import json
import re
import subprocess


def sh(script):
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True)


def mosaic(words):
    return json.loads(sh(f"mosaic {words} --json").stdout)


role, messages = mosaic("whoami")["role"], mosaic("inbox")["messages"]
for message in messages:
    if role == "pm" and message["fromRole"] == "human":
        for name in re.findall(r"REQ-\d", message["body"]):
            mosaic(f"task create 'Build {name}' --requirement {name} --assignee coder --key {name}")
for task in mosaic("task list")["tasks"]:
    ref, name, rounds = task["ref"], task["requirementRef"], task["rounds"]
    if role == "coder" and not rounds:
        mosaic(f"task start {ref}")
        sh(f"git fetch -q; git switch -qC {name} origin/main; {name}")
        sh(f"git add -A; git commit -qm {name}; git push -q origin {name}")
        mosaic(f"review request {ref} --candidate {name}")
    elif (
        role == "reviewer"
        and task.get("landing", {}).get("state") == "tested"
        and not rounds[-1]["verdict"]
    ):
        mosaic(f"review verdict {ref} approve --candidate {rounds[-1]['candidate']}")
if messages:
    mosaic("ack " + " ".join(message["id"] for message in messages))
print("The", "turn's work is done.")
