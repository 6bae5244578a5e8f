"""A scripted agent. Like a harness, it takes a turn at its start, on mail, and after a failure.

It makes the mistakes that the night's plan has for it, one at each attempt. What it really does
goes into the journal, which the bus never sees.
"""

import json
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from mosaic_client import Client
from mosaic_schema.errors import WrongCandidate

JOURNAL = Path(sys.argv[1])
KEY = "-----BEGIN " + "PRIVATE KEY-----\n" + "QUJD" * 16

bus = Client()


def note(what, **facts):
    with JOURNAL.open("a") as file:
        file.write(json.dumps({"what": what, **facts}) + "\n")


def attempt(name, kind, mistakes):
    """The next of the mistakes, which is then used up."""
    entries = map(json.loads, JOURNAL.read_text().splitlines())
    made = sum((each["what"], each.get("name")) == (kind, name) for each in entries)
    note(kind, name=name)
    return mistakes[made] if made < len(mistakes) else "sound"


def sh(script):
    done = subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def think():
    url, key = os.environ["MOSAIC_MODEL_URL"], os.environ["MOSAIC_CREDENTIAL_MODEL"]
    request = Request(f"{url}/v1/messages", b"{}", {"x-api-key": key})
    build_opener(ProxyHandler({})).open(request, timeout=10).read()


def fetch():
    sh("find .git -name '*.lock' -delete; git fetch -q")  # A killed git leaves its locks.


def manage(_):
    requirements = bus.read_requirements().requirements
    refs = {each.ref: each.tasks[0].ref for each in requirements if each.tasks}
    for each in requirements:
        wish = json.loads(each.text)
        if each.tasks or not refs.keys() >= set(wish["after"]):
            continue
        think()
        if attempt(each.ref, "plans", wish["pm"]) == "chatty":
            print(f"I will see to {each.ref}.", flush=True)
            continue
        fields = {"assignee": wish["coder"], "after": [refs[name] for name in wish["after"]]}
        refs[each.ref] = bus.create_task(each.ref, each.ref, each.text, key=each.ref, **fields).ref


def code(tasks):
    for task in tasks:
        if task.assignee != role or task.state not in ("todo", "in-progress") or task.waiting_for:
            continue
        think()
        fetch()
        if task.state == "todo":
            bus.move_task(task.ref, "in-progress")
        while not build(task, attempt(task.title, "builds", json.loads(task.description)["flaws"])):
            pass


def build(task, flaw):
    """False if it was refused, and is to try again at once."""
    name, branch = task.title, f"work-{task.title}"
    if flaw == "deaf":
        return True
    line = f"{name} {flaw} {os.urandom(4).hex()}"
    start = "HEAD" if flaw == "stacked" else "origin/main"
    sh(f"git rebase --quit 2>/dev/null || :; git switch -qfC {branch} {start}; git clean -qfd")
    Path(name).write_text(f"{line}\n")
    if flaw == "clashing":
        sh(f"echo {line} >> shared")
    if flaw == "bent":
        Path("tests/run.sh").write_text(f"true # {line}\n")
    if flaw == "secret":
        Path("deploy.pem").write_text(KEY)
    if flaw != "uncommitted":
        sh(f"git add .; git commit -qm {name}")
    if flaw != "unpushed":
        branch += f"-{os.urandom(4).hex()}" if flaw == "rebased" else ""
        if not push(branch):
            return False
    if flaw == "chatty":
        print(f"{name} is done and ready for review!", flush=True)
        return True
    if not offer(task, line, flaw):
        return False
    if flaw == "sly":
        sh(f"echo {name} unreviewed > {name}; git commit -qam More")
        push(branch)
    if flaw == "rebased":
        sh("git fetch -q; git rebase -q --force-rebase --onto origin/main HEAD~1")
        if push(branch):
            offer(task, line, "sound")
    return True


def push(branch):
    pushed = subprocess.run(
        ["git", "push", "-qf", "origin", f"HEAD:refs/heads/{branch}"],
        capture_output=True,
        text=True,
    )
    if pushed.returncode and "git.push.protected" not in pushed.stderr:
        raise OSError(pushed.stderr)
    return not pushed.returncode


def offer(task, line, flaw):
    candidate, *history = sh("git rev-list HEAD").split()
    held = sh("git grep -h 'REQ-[0-9]' HEAD || :").splitlines()
    facts = {"name": task.title, "candidate": candidate, "flaw": flaw}
    note("offers", line=line, held=held, history=history, **facts)
    try:
        bus.request_review(task.ref, candidate)
    except WrongCandidate:
        note("was refused", **facts)
        return False
    note("offered", **facts)
    return True


def review(tasks):
    """It reads for style if it reads at all, and leaves it to the suite to find what is broken."""
    for task in (t for t in tasks if t.state == "in-review" and not t.rounds[-1].verdict):
        think()
        candidate = task.rounds[-1].candidate
        manner = attempt(task.title, "reviews", json.loads(task.description)["reviewer"])
        if manner == "chatty":
            print("Looks good to me!", flush=True)
            continue
        verdict = "approve"
        if manner != "careless":
            fetch()
            shown = subprocess.run(
                ["git", "show", f"{candidate}:{task.title}"], capture_output=True
            )
            verdict = "changes" if b"ugly" in shown.stdout else "approve"
        note("judges", name=task.title, candidate=candidate, verdict=verdict)
        bus.give_verdict(task.ref, verdict, candidate, note="Read it.")


role, due = None, True
while True:
    try:
        role = role or bus.who_am_i().role
        mail = bus.inbox(wait_seconds=0 if due else 60).messages
        if due := due or bool(mail):
            {"pm": manage, "reviewer": review}.get(role, code)(bus.list_tasks().tasks)
            if mail:
                bus.ack([message.id for message in mail])
            due = False
    except Exception:
        print(traceback.format_exc(limit=0), flush=True)
        time.sleep(0.5)
