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

_THINK = (
    "import os, sys, urllib.request as web;"
    "web.urlopen(os.environ['MOSAIC_MODEL_URL'], b'x' * int(sys.argv[1])).read()"
)
_REQUIREMENTS = (
    "REQ-7: Customers can get a discount on their cart.",
    "REQ-8: Each order gets a receipt.",
    "REQ-9: Customers can pay with a gift card.",
)
_CHANGES = {
    "Add discounts": ("REQ-7", "discounts", "echo 'echo $(($1 + $2 - ${3:-0}))' > total.sh"),
    "Refuse a negative total": (
        "REQ-7",
        "negative",
        "printf 'total=$(($1 + $2 - ${3:-0}))\\n[ $total -ge 0 ] || exit 1\\n' > total.sh;"
        "echo 'echo $total' >> total.sh;"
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
    """Until Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), team_at_work() as stage:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with subprocess.Popen([*BUSCTL, "web", f"--port={port}"], env=stage.env) as desk:
            try:
                print("Decisions are waiting. Ctrl-C ends the demo.", flush=True)
                desk.wait()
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
        roles = ("human", "pm", "coder", "reviewer")
        _work(*(cast.enter_context(closing(Player(stage, lambda _: None, role))) for role in roles))
        cast.callback(subprocess.run, [*BUSCTL, "down"], env=stage.env, capture_output=True)
        yield stage


def _work(human: Player, pm: Player, coder: Player, reviewer: Player) -> None:
    def think(player: Player, size: int) -> None:
        player.type(shlex.join([sys.executable, "-c", _THINK, str(size)]))

    for requirement in _REQUIREMENTS:
        human.type(f"busctl send pm '{requirement}'")
    think(pm, 9000)
    for number, (title, (requirement, branch, edit)) in enumerate(_CHANGES.items(), 1):
        pm.type(f"mosaic task create '{title}' --requirement {requirement} --assignee coder")
        coder.type(
            f"mosaic task start {number} && git fetch -q && git switch -qc {branch} origin/main"
        )
        think(coder, 17_000 * number)
        coder.type(f"{edit}; git add . && git commit -qm '{title}' && git push -q origin {branch}")
        to = "human" if number == len(_CHANGES) else "reviewer"
        coder.type(f"mosaic review request {number} --candidate {branch} --reviewer {to}")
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
    pm.type("mosaic send human 'Discounts are on main. Receipts wait for your review.'")
