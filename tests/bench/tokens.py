"""What a team reads, beside a lone agent: the real Claude Code, and one scripted model for both.

With `FIRST_REQUESTS=FOLDER`, it also writes each role's first request there.
"""

import json
import os
import re
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

from tests.bench.figures import Figure
from tests.harnesses.model import KEY, Model
from tests.harnesses.seat import is_isolated
from tests.support import ordinary
from tests.support.world import World

BYTES_PER_TOKEN = 4
TASKS, LATER_TASKS = 3, 7
ROLES = ("pm", "coder", "reviewer", "cto")
SPEC = "REQ-1: Prices in the shop.\n\n" + "".join(
    f"- Rule {n}: a price of kind {n} is a whole number of cents, is never negative, and is "
    "rounded half to even after its discount.\n"
    for n in range(15)
)
SUITE = "for test in check_*.sh; do sh $test; done"


def source(name):
    """About 2 KB."""
    return "".join(f"def {name}_{n}(cents):\n    return max(cents - {n}, 0)\n\n" for n in range(40))


def work(number):
    """The 15 commands of a task."""
    name = f"price{number:02}"
    check = f"echo 'grep -n def.*0 {name}.py' > check_{name}.sh"
    return [
        "ls",
        "git log --oneline -5",
        *(f"cat {file}.py" for file in ("cart", "till", "stock")),
        "grep -n '_1.(' cart.py till.py stock.py",
        f"cat > {name}.py <<'END'\n{source(name)}END",
        check,
        SUITE,
        f"sed -i 's/max(/max(0, /' {name}.py",
        SUITE,
        f"cat {name}.py",
        "git status --short",
        f"git add -A && git commit -m 'Add {name}'",
        "git push origin HEAD",
    ]


def title(number):
    return f"Add the prices of kind {number:02}"


def size(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def tokens(request):
    return size([request.get(part) for part in ("tools", "system", "messages")]) / BYTES_PER_TOKEN


class Player:
    """Answers each request from a script, which gives a turn's calls for the text that began it."""

    def __init__(self, model, script):
        #: The requests of each turn, and how many of them were in turns with nothing to do.
        self.turns, self.needless = [], 0
        self._model, self._script = model, script
        threading.Thread(target=self._play, daemon=True).start()

    def _play(self):
        model = self._model
        while True:
            calls = self._script(model.dialect, model.hears(None))
            self.turns.append(requests := [model.request])
            self.needless += not calls
            for call in calls:
                model.calls(call)
                model.hears(None)
                requests.append(model.request)
            model.says("Done.")


def manage(dialect, heard):
    if "from human" not in heard:
        return []
    facts = {"requirementRef": "REQ-1", "assignee": "coder"}
    return [
        dialect.bus("create_task", facts | {"title": title(n), "description": description(n)})
        for n in range(1, TASKS + 1)
    ]


def description(number):
    return f"Build rule {number:02} in a module of its own. It is done when its check passes."


def code(dialect, heard):
    if not (found := re.search(r"about task \S+/(\d+) .*new branch", heard)):
        return []
    commands = work(number := int(found[1]))
    if number > TASKS:  # Only their first requests are measured.
        commands = [" && ".join([f"echo {number} > kind{number}", *commands[-2:]])]
    asking = dialect.bus("request_review", {"ref": found[1], "candidate": f"task-{number}"})
    return [*map(dialect.shell, commands), asking]


def review(dialect, heard):
    if not (found := re.search(r"about task \S+/(\d+) .*at the candidate (\w+)", heard)):
        return []
    commands = ["git diff origin/main...HEAD", SUITE] if int(found[1]) <= TASKS else []
    verdict = {"ref": found[1], "verdict": "approve", "candidate": found[2]}
    return [*map(dialect.shell, commands), dialect.bus("give_verdict", verdict)]


def advise(dialect, heard):
    return [dialect.shell("mosaic send human 'Whole cents.'")] if "from human" in heard else []


def _fill(world):
    for name in ("cart", "till", "stock"):
        (world.project / f"{name}.py").write_text(source(name))
    (world.project / "check_cart.sh").write_text("grep -c def cart.py\n")
    world.commit_project()
    world.add_remote()


def _team():
    """Each role's player, and all that the models were sent until the first tasks had landed."""
    scripts = {"pm": manage, "coder": code, "reviewer": review, "cto": advise}
    with ExitStack() as stack:
        models = {role: stack.enter_context(Model("claude")) for role in ROLES}
        world = stack.enter_context(World())
        _fill(world)
        world.start_daemon()
        world.set_variables({"suites": [SUITE], "harness": "claude"})
        for role, model in models.items():
            world.give_credential("model", KEY, role)
            world.set_variables({"model.baseUrl": model.url}, role)
        players = {role: Player(models[role], scripts[role]) for role in ROLES}

        def land(count):
            world.wait_for("task.closed", count=count)
            for role in ROLES:
                world.await_state(role, "idle")

        world.desk.grant_standing("bus", "git.merge.protected", "*", 50, 3600)
        world.busctl("up").check_returncode()
        world.busctl("send", "pm", SPEC).check_returncode()
        land(TASKS)
        sent = [request for model in models.values() for _, request in model.received]
        for n in range(TASKS + 1, TASKS + LATER_TASKS + 1):
            world.desk.create_task(title(n), "REQ-1", description(n), "coder")
            land(n)
        world.desk.send("cto", "Are prices kept in cents?")
        world.wait_for("turn.ended", role="cto")
    return players, sent


def _alone(tools, groups):
    """Claude Code with no bus, and the coder's own tools. Each group of tasks is a conversation."""
    with World() as world, Model("claude") as model:
        _fill(world)
        env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": KEY}
        env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        env |= {
            f"GIT_{who}_{what}": "a"
            for who in ("AUTHOR", "COMMITTER")
            for what in ("NAME", "EMAIL")
        }
        waiting = list(groups)
        Player(
            model, lambda dialect, _: [dialect.shell(c) for n in waiting.pop(0) for c in work(n)]
        )
        options = ["--tools", tools, "--allowedTools", tools, "--permission-mode", "manual"]
        options += ["--settings", json.dumps({"disableBundledSkills": True})]
        for _ in groups:
            world.execute("claude", "--print", *options, input=SPEC, env=env).check_returncode()
        return [request for _, request in model.received]


def _prefix(request):
    return json.dumps([request["tools"], request["system"]])


def _figures(players, sent):
    firsts = {role: [turn[0] for turn in player.turns] for role, player in players.items()}
    coder = firsts["coder"]
    own = [tool["name"] for tool in coder[0]["tools"] if not tool["name"].startswith("mcp__")]
    numbers = range(1, TASKS + 1)
    team = sum(map(tokens, sent))
    for name, groups, bounds in (
        ("Team's input", [numbers], (2, 1.5)),
        ("The same, if it clears between tasks", [[n] for n in numbers], ()),
    ):
        requests = _alone(",".join(own), groups)
        alone = sum(map(tokens, requests))
        detail = f"{team:,.0f} tokens in {len(sent)} requests, and {alone:,.0f} in {len(requests)}"
        yield Figure(name, team / alone, "x a lone agent", detail, *bounds)
    needless = sum(player.needless for player in players.values())
    yield Figure("Requests for mere news", needless, "", f"in {len(coder)} tasks", 0)
    tools = [tool for tool in coder[0]["tools"] if tool["name"] not in own]
    detail = f"{len(tools)} tools"
    yield Figure("The coder's bus tools", size(tools) / BYTES_PER_TOKEN, "tokens", detail, 2500)
    first, tenth = tokens(coder[0]), tokens(coder[9])
    detail = f"{tenth:,.0f} and {first:,.0f} tokens"
    yield Figure("Tenth task's first request", tenth / first, "x the first's", detail, 1.1)
    kinds = max(len(set(map(_prefix, requests))) for requests in firsts.values())
    detail = f"{len(_prefix(coder[0])) / BYTES_PER_TOKEN:,.0f} tokens of the coder's"
    yield Figure("Different prefixes of a role", kinds, "", detail, 1)


def measure():
    isolated = ordinary.python("-m", __name__, harnesses=True, stdout=subprocess.PIPE, check=True)
    figures, requests = json.loads(isolated.stdout)
    if folder := os.environ.get("FIRST_REQUESTS"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, request in requests.items():
            Path(folder, f"{name}.json").write_text(json.dumps(request, indent=2))
            Path(folder, f"{name}.txt").write_text(_readable(request))
    return [Figure(*fields) for fields in figures]


def _readable(request):
    parts = [f"== tool {tool['name']}\n{tool['description']}" for tool in request["tools"]]
    for message in [{"role": "system", "content": request["system"]}, *request["messages"]]:
        content = message["content"]
        texts = [content] if isinstance(content, str) else [b.get("text", "") for b in content]
        parts += [f"== {message['role']}\n{text}" for text in texts]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    assert is_isolated()
    players, sent = _team()
    requests = {role: player.turns[0][0] for role, player in players.items()}
    requests["coder-tenth"] = players["coder"].turns[9][0]
    print(json.dumps([list(_figures(players, sent)), requests]))
