"""A scripted agent. Like a harness, it takes a turn at its start, on mail, and after a failure.

A task's description names the flaws of its candidates, one for each round.
"""

import json
import os
import subprocess
import time
import traceback
from urllib.request import ProxyHandler, Request, build_opener

from mosaic_client import Client

bus = Client()


def sh(script):
    done = subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def think():
    url, key = os.environ["MOSAIC_MODEL_URL"], os.environ["MOSAIC_CREDENTIAL_MODEL"]
    request = Request(f"{url}/v1/messages", b"{}", {"x-api-key": key})
    build_opener(ProxyHandler({})).open(request, timeout=10).read()


def fetch():
    sh("find .git -name '*.lock' -delete; git fetch -q")  # A killed git leaves its locks.


def manage(mail, _):
    for message in (message for message in mail if message.from_role == "human"):
        think()
        refs = {}
        for name, (assignee, flaws, after) in json.loads(message.body).items():
            fields = {"assignee": assignee, "after": [refs[each] for each in after], "key": name}
            refs[name] = bus.create_task(name, name, json.dumps(flaws), **fields).ref


def code(_, tasks):
    for task in tasks:
        if task.assignee != role or task.state not in ("todo", "in-progress") or task.waiting_for:
            continue
        think()
        fetch()
        if task.state == "todo":
            bus.move_task(task.ref, "in-progress")
        name, flaws = task.title, json.loads(task.description)[len(task.rounds) :]
        flaw = flaws[0] if flaws else "sound"
        branch = f"{name}-{os.urandom(4).hex()}"
        sh(f"git switch -qfC {branch} origin/main; git clean -qfd; echo {flaw} > {name}")
        sh(f"echo {name} >> shared" * (flaw == "clashing"))
        sh(f"git add .; git commit -qm {name}; git push -q origin {branch}")
        bus.request_review(task.ref, branch)
        if flaw == "sly":
            sh(f"echo unreviewed > {name}; git commit -qam More; git push -q origin {branch}")


def review(_, tasks):
    """It reads for style, and leaves it to the suite to find what is broken."""
    for task in (t for t in tasks if t.state == "in-review" and not t.rounds[-1].verdict):
        think()
        fetch()
        candidate = task.rounds[-1].candidate
        verdict = "changes" if sh(f"git show {candidate}:{task.title}") == "ugly" else "approve"
        bus.give_verdict(task.ref, verdict, candidate, note="Read it.")


role, due = None, True
while True:
    try:
        role = role or bus.who_am_i().role
        mail = bus.inbox(wait_seconds=0 if due else 60).messages
        if due := due or bool(mail):
            {"pm": manage, "reviewer": review}.get(role, code)(mail, bus.list_tasks().tasks)
            if mail:
                bus.ack([message.id for message in mail])
            due = False
    except Exception:
        print(traceback.format_exc(limit=0), flush=True)
        time.sleep(0.5)
