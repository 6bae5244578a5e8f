"""A scripted team that has worked for a while and now waits for the human, at the web desk."""

import json
import shlex
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mosaic_broker.demo.stage import Player, Stage
from mosaic_broker.demo.story import open_shop
from mosaic_broker.host.processes import BUSCTL
from mosaic_broker.launcher import sandbox

#: An agent's request to the model, of as many bytes as its argument says.
_THINK = (
    "import os, sys, urllib.request as web;"
    "web.urlopen(os.environ['MOSAIC_MODEL_URL'], b'x' * int(sys.argv[1])).read()"
)
_REQUIREMENTS = {
    "REQ-7": """Customers can get a discount on their cart.

- A discount is **a whole number of cents**, the third argument of `total.sh`.
- A total is never below zero.
""",
    "REQ-8": "Each order gets a receipt.",
    "REQ-9": "Customers can pay with a gift card.",
}
_GUESS = {
    "subject": "Several discounts on one cart, in REQ-7",
    "decision": "A cart takes only one discount.",
    "reason": "REQ-7 does not say whether discounts add up.",
    "alternatives": ["Add them up", "Take the largest"],
    "consequence": "A customer with two vouchers can use only one.",
    "impact": "high",
    "evidence": [{"class": "file", "ref": "total.sh"}],
}
_NEWS = """**Discounts are on main.** Two things wait for you:

1. The landing that refuses a negative total, which changes `test.sh`.
2. Your review of the receipt.
"""
#: A desk that ends with another status has failed, and would fail again.
_STOPPED = (0, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP)
#: By its task's title: the requirement, the branch, and the shell text that makes the change.
_CHANGES = {
    "Add discounts": ("REQ-7", "discounts", "echo 'echo $(($1 + $2 - ${3:-0}))' > total.sh"),
    "Refuse a negative total": (
        "REQ-7",
        "negative",
        "printf 'total=$(($1 + $2 - ${3:-0}))\\n[ $total -ge 0 ] || exit 1\\n' > total.sh;"
        "echo 'echo $total' >> total.sh;"
        "sed -i 's/250 199)\" = 449/250 199 49)\" = 400 || exit 1/' test.sh;"
        "echo '! sh total.sh 100 0 250' >> test.sh",
    ),
    "Print a receipt": (
        "REQ-8",
        "receipt",
        "echo 'echo \"Total: $(sh total.sh $*)\"' > receipt.sh",
    ),
}


class _Model(BaseHTTPRequestHandler):
    """Bills by the length of what it is sent."""

    def do_POST(self) -> None:
        size = len(self.rfile.read(int(self.headers["Content-Length"])))
        usage = {
            "input_tokens": size,
            "cache_read_input_tokens": 9 * size,
            "output_tokens": size // 5,
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"model": "scripted", "usage": usage}).encode())

    def log_message(self, *_: object, **__: object) -> None:
        pass


def keep_running() -> None:
    """Until Ctrl-C or SIGTERM. A desk that is stopped is started again, at the same address."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), team_at_work() as stage:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        file = stage.places.config / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"web.port": port}))
        folders = " ".join(f"{name}={value}" for name, value in stage.env.items() if "XDG" in name)
        print(f"To command it from another terminal: env {folders} busctl status")
        print("Decisions are waiting. Ctrl-C ends the demo.", flush=True)
        while _serve_desk(stage) in _STOPPED:
            print("The desk has stopped, and starts again.", flush=True)
        print("The desk has failed. The team goes on, and `busctl web` serves it.", flush=True)
        signal.pause()


def _serve_desk(stage: Stage) -> int:
    with subprocess.Popen([*BUSCTL, "web"], env=stage.env) as desk:
        try:
            return desk.wait()
        finally:
            desk.terminate()


@contextmanager
def team_at_work() -> Iterator[Stage]:
    sandbox.require_bubblewrap()
    with Stage() as stage, ExitStack() as cast:
        print(f"A scripted team is at work in {stage.root}, which is removed after.", flush=True)
        model = cast.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Model))
        threading.Thread(target=model.serve_forever, daemon=True).start()
        metered = {
            "limits.tokensPerDay": 2_000_000,
            "model.prices": {"*": {"input": 3, "cached": 0.3, "output": 15}},
            "model.baseUrl": f"http://127.0.0.1:{model.server_port}",
        }
        open_shop(stage, confined=True, more=metered)
        stage.start_daemon()
        players = [
            cast.enter_context(closing(Player(stage, lambda _: None, role)))
            for role in ("human", "pm", "coder", "reviewer")
        ]
        _work(*players)
        cast.callback(subprocess.run, [*BUSCTL, "down"], env=stage.env, capture_output=True)
        yield stage


def _work(human: Player, pm: Player, coder: Player, reviewer: Player) -> None:
    def think(player: Player, size: int) -> None:
        player.type(shlex.join([sys.executable, "-c", _THINK, str(size)]))

    human.type("busctl rehearse")
    for name, text in _REQUIREMENTS.items():
        human.type(f"busctl requirement add --name {name} {shlex.quote(text)}")
    think(pm, 9000)
    for number, (title, (requirement, branch, edit)) in enumerate(_CHANGES.items(), 1):
        pm.type(f"mosaic task create '{title}' --requirement {requirement} --assignee coder")
        coder.type(
            f"mosaic task start {number} && git fetch -q && git switch -qc {branch} origin/main"
        )
        think(coder, 17_000 * number)
        coder.type(f"{edit}; git add . && git commit -qm '{title}' && git push -q origin {branch}")
        if number == 1:
            coder.type("mosaic report uncertainty", stdin=_GUESS)
        to = "human" if number == len(_CHANGES) else "reviewer"
        coder.type(
            f"mosaic review request {number} --candidate {branch} --reviewer {to} "
            "--note 'I ran `sh test.sh`, and tried it by hand.'"
        )
        if to == "reviewer":
            think(reviewer, 14_000)
            candidate = coder.look_up(f"mosaic task show {number}")["rounds"][0]["candidate"]
            reviewer.type(
                f"mosaic review verdict {number} approve --candidate {candidate} "
                "--note 'It is tested.'"
            )
            task = human.await_task(number, lambda task: task["landing"]["state"] == "waiting")
        if number == 1:
            human.type(f"busctl resolve {task['landing']['decision']} approve")
            human.await_task(number, lambda task: task["state"] == "done")
    pm.type("mosaic task create 'Redeem gift cards' --requirement REQ-9 --assignee coder --after 3")
    coder.type("mosaic act deploy --target staging --reason 'To try discounts by hand.'", expect=3)
    options = "--option 'never=They never expire' --option 'year=After one year'"
    pm.type(
        f"mosaic ask 'When do gift cards expire? REQ-9 does not say.' {options} --recommend year"
    )
    pm.type(f"mosaic send human {shlex.quote(_NEWS)}")
