"""A model whose every answer is the test's. It serves one harness, on loopback."""

import copy
import json
import queue
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harnesses.dialects import DIALECTS

KEY = "dummy-key-for-a-scripted-model"
FOUND = "The search found a page on marzipan."
_ERRORS = {401: "authentication_error", 429: "rate_limit_error", 500: "api_error"}
_ERRORS[529] = "overloaded_error"
STREAM = {"Content-Type": "text/event-stream"}


def as_sent(event):
    name, data = event
    return (f"event: {name}\n" if name else "") + f"data: {data}\n\n"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.count += 1
        model.received.append((self.path, request))
        keys = self.headers["x-api-key"], self.headers["Authorization"]
        if not self.path.startswith(model.dialect.base + "/") or "count_tokens" in self.path:
            answer = model.refusal(404, {"message": "No such route."})
        elif KEY not in keys and f"Bearer {KEY}" not in keys:
            answer = model.refusal(401, {"message": "No key was sent."})
        elif self.path.endswith("/search"):
            answer = 200, {}, json.dumps({"output": FOUND})
        elif model.dialect.is_chatter(request):
            answer = model.stream(text="{}")
        elif not (answer := model.outage):
            answers = queue.Queue()
            model.listener(request).requests.put((request, time.perf_counter(), answers))
            answer = answers.get()
        status, headers, body = answer
        with suppress(OSError):  # The harness was stopped, or gave the request up.
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            for part in [body] if isinstance(body, str | bytes) else body:
                self.wfile.write(part if isinstance(part, bytes) else part.encode())

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """Each request waits until the test has heard it and answered."""

    block_on_close = False

    def __init__(self, harness):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.dialect, self.requests = DIALECTS[harness](), queue.Queue()
        self.url = f"http://127.0.0.1:{self.server_port}{self.dialect.base}"
        #: While it is set, every request gets this answer, and the test does not hear it.
        self.outage = None
        #: Requests of every kind, also those that the test does not hear.
        self.count, self.received = 0, []
        self._subagents = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def subagent(self, words):
        """A script of its own, for the requests that hold these words."""
        script = self._subagents[words] = copy.copy(self)
        script.requests = queue.Queue()
        return script

    def listener(self, request):
        text = json.dumps(request)
        return next((script for words, script in self._subagents.items() if words in text), self)

    def hears(self, seconds=60):
        """Waits for a request. Returns what it adds to the conversation since the model spoke."""
        self.request, self.heard_at, self._answers = self.requests.get(timeout=seconds)
        return json.dumps(self.dialect.news(self.request), ensure_ascii=False)

    def says(self, text="Done for now.", headers=None):
        """Ends the turn."""
        status, usual, body = self.stream(text=text)
        self.answers(status, usual | (headers or {}), body)

    def answers(self, status, headers, body):
        """`body` may be an iterator, whose parts are sent as they come."""
        self._answers.put((status, headers, body))

    def calls(self, call):
        self._answers.put(self.stream(call=call))

    def runs(self, command):
        self.calls(self.dialect.shell(command))
        return self.hears()

    def writes(self, path, text):
        self.calls(self.dialect.write(str(path), text))
        return self.hears()

    def uses(self, tool, **arguments):
        self.calls(self.dialect.bus(tool, arguments))
        return self.hears()

    def fails(self, status, message="It failed."):
        """Refuses the waiting request, and every later one until `recovers`."""
        self.refuses(self.refusal(status, {"type": _ERRORS[status], "message": message}))

    def reaches_its_limit(self, resets_at):
        self.refuses(self.refusal(429, *self.dialect.usage_limit(resets_at)))

    def recovers(self):
        self.outage = None

    def refuses(self, refusal):
        self.outage = refusal
        self._answers.put(refusal)

    def stream(self, **reply):
        return 200, STREAM, "".join(map(as_sent, self.dialect.stream(**reply)))

    def refusal(self, status, error, headers=None):
        # Claude Code would otherwise try again by itself for three minutes.
        headers = {"Content-Type": "application/json", "x-should-retry": "false"} | (headers or {})
        return status, headers, json.dumps({"type": "error", "error": error})
