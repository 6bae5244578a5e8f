"""Serves the stand-in over HTTP, with the hooks through which a test makes it fail."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.support.vikunja.project import Project
from tests.support.vikunja.routes import Call, Problem


class Vikunja(Project):
    """`before` and `after` get the method and the path, such as /api/v2/tasks/1, with no query.

    Either may block, return a status to answer with, or raise ConnectionError to hang up.
    """

    def __init__(self):
        super().__init__()
        self.requests = []
        self.comments_enabled = True
        self.before = self.after = None
        #: The seconds until the rate limit's window ends, as a 429 tells them.
        self.limit_resets_in = 0

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.vikunja = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        with suppress(ConnectionError):
            headers = {"Content-Type": "application/json"}
            try:
                status, body = self.answer(headers)
            except Problem as problem:
                status, body = problem.status, problem.body
            if status == 429:
                reset = int(time.time()) + self.server.vikunja.limit_resets_in
                limits = {"Limit": 100, "Remaining": 0, "Reset": reset}
                headers |= {f"X-RateLimit-{name}": value for name, value in limits.items()}
            if status in (301, 302, 307, 308):
                headers["Location"] = "/elsewhere"
            content = b"" if body is None else json.dumps(body).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def answer(self, headers):
        server = self.server.vikunja
        path, _, query = self.path.partition("?")
        length = int(self.headers["Content-Length"] or 0)
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionError
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        username, scopes = server.tokens.get(token, (None, ()))
        server.requests.append((username, self.command, path))
        self.hook(server.before, path)
        body = json.loads(content or "{}")
        call = Call(server, username, self.command, dict(parse_qsl(query)), body, self.headers)
        try:
            with server.lock:
                if path.startswith("/api/v2") and server.version.startswith(("v0.", "v1.")):
                    raise Problem(404, "Not Found")
                if self.command == "GET" and path in ("/api/v1/info", "/api/v2/info"):
                    return 200, {
                        "version": server.version,
                        "task_comments_enabled": server.comments_enabled,
                    }
                return call.answer(path, scopes)
        finally:
            headers |= call.reply_headers
            self.hook(server.after, path)

    def hook(self, hook, path):
        if hook and (status := hook(self.command, path)):
            raise Problem(status, self.responses[status][0], 11 if status == 401 else None)

    def log_message(self, *_):
        """Tests read `requests` instead."""
