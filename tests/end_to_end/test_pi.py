"""The real Pi, confined, in its own terminal. Only the model is a stand-in."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mosaic_broker.places import role_home
from tests.client.test_mcp import UNCERTAINTY
from tests.support.packages import need

pytestmark = pytest.mark.pi


class Model(ThreadingHTTPServer):
    """Hands each request to the test, and streams back what the test says."""

    def __init__(self):
        self.requests, self.turns = queue.Queue(), queue.Queue()
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                model.requests.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                delta = model.turns.get() | {"role": "assistant"}
                finish = "tool_calls" if "tool_calls" in delta else "stop"
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
                for choice in ({"delta": delta}, {"delta": {}, "finish_reason": finish}):
                    chunk = json.dumps({"choices": [{"index": 0} | choice]})
                    self.wfile.write(f"data: {chunk}\n\n".encode())
                self.wfile.write(b"data: [DONE]\n\n")

        super().__init__(("127.0.0.1", 0), Handler)

    def hears(self):
        """What Pi added to the conversation since the model last spoke."""
        self.request = self.requests.get(timeout=60)
        messages = self.request["messages"]
        spoke = max((n for n, m in enumerate(messages) if m["role"] == "assistant"), default=0)
        return json.dumps(messages[spoke + 1 :])

    def calls(self, tool, arguments):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        id = f"call{len(self.request['messages'])}"
        self.turns.put(
            {"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]}
        )
        return self.hears()

    def rests(self):
        self.turns.put({"content": "Waiting."})


@pytest.fixture
def model():
    with Model() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.rests()
        server.shutdown()


def test_pi_is_woken_reports_is_blocked_and_pushes_once_approved(world, model):
    need("pi", "@earendil-works/pi-coding-agent (npm)")
    start = world.commit_project()
    remote = world.root / "remote.git"
    world.git("clone", "--bare", ".", remote)
    world.git("remote", "add", "origin", remote)
    provider = {"baseUrl": f"http://127.0.0.1:{model.server_port}/v1", "api": "openai-completions"}
    provider |= {"apiKey": "none", "models": [{"id": "m"}]}
    settings = role_home(world.places.data, "acme", "coder") / ".pi" / "agent"
    settings.mkdir(parents=True)
    (settings / "models.json").write_text(json.dumps({"providers": {"standin": provider}}))
    wiring = {"harness": "pi", "model": "standin/m", "harness.args": ["--offline"]}
    world.set_variables(wiring | {"tools": ["read", "bash", "write"]}, "coder")

    assert world.busctl("launch", "coder", "--detach").returncode == 0
    assert world.desk.role_status("coder").confinement == "confined"
    first = world.desk.send("coder", "Ship the cart.")
    assert "from human to coder" in model.hears()
    assert "# Coder" in json.dumps(model.request["messages"][0])
    tools = {tool["function"]["name"] for tool in model.request["tools"]}
    assert {name for name in tools if not name.startswith("mcp__mosaic__")} == {
        "read",
        "bash",
        "write",
    }

    assert "persisted" in model.calls("mcp__mosaic__vsm_report_uncertainty", UNCERTAINTY)
    assert world.desk.reports().reports[0].event["provenance"]["sourceRevision"] == start

    world.desk.send("coder", "Call it basket.", corrects=first.id)
    heard = model.calls("bash", {"command": "git commit --allow-empty -m Basket"})
    assert heard.index("] Basket") < heard.index("Call it basket.")

    push = {"command": "git push origin main"}
    assert "DecisionRequired" in model.calls("bash", push)
    assert world.git("-C", remote, "rev-parse", "main") == start
    model.rests()

    (decision,) = world.busctl("inbox", "--json").json["decisions"]
    assert world.busctl("resolve", decision["id"], "approve").returncode == 0
    assert "approved by human" in model.hears()
    assert "main -> main" in model.calls("bash", push)
    assert decision["target"].endswith(world.git("-C", remote, "rev-parse", "main"))
    assert "DecisionRequired" in model.calls("bash", push)
