"""Servers of a test's own, on loopback."""

import json
import os
import select
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.packages import need

#: For `openssl req`. An RSA key takes a hundred times as long to make.
NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass


class Loopback(ThreadingHTTPServer):
    """Serves on a free port from `start` until its `with` block ends."""

    block_on_close, request_queue_size = False, 1024

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)

    def start(self, *certificate_and_key):
        if certificate_and_key:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate_and_key)
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # A client has hung up.


class _Handler(QuietHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        if self.headers.get("Transfer-Encoding"):
            self.rfile.readline()
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(request := Request(self.command, self.path, headers, body))
        status, headers, pieces = self.server.answer(request)
        self.send_response(status)
        for name, value in (headers | {"Transfer-Encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD" or status in (204, 304):
            return
        self.close_connection = True
        with suppress(OSError):  # The client has gone, or the test cuts the reply.
            for piece in pieces:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")
            self.close_connection = False

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = serve


class Server(Loopback):
    """`answer` gives a request's status, headers and pieces. A `certificate` gives it TLS."""

    def __init__(self, answer=lambda _: (200, {}, [b"served"]), certificate=None):
        super().__init__(_Handler)
        self.answer, self.requests = answer, []
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http{'s' * bool(certificate)}://{self.address}"
        if certificate:
            self.start(certificate, certificate.with_suffix(".key"))
        else:
            self.start()


class Forwarder(Loopback):
    """An operator's own proxy, for which every host is one of the test's two servers."""

    def __init__(self, plain, secure):
        forwarder = self

        class Handler(_Handler):
            def do_CONNECT(self):
                forwarder.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
                to = plain if self.path.endswith(":80") else secure
                with socket.create_connection(to.server_address) as server, suppress(OSError):
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    other = {server: self.connection, self.connection: server}
                    while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                        other[ready].sendall(data)
                self.close_connection = True

        super().__init__(Handler)
        self.tunnels, self.requests = [], plain.requests
        self.answer = lambda request: plain.answer(request)
        self.start()


def certificate(folder, *names):
    """One that vouches for itself."""
    file, alternatives = (
        folder / "server.pem",
        ",".join(["IP:127.0.0.1", *(f"DNS:{n}" for n in names)]),
    )
    making = ["req", "-x509", *NEW_KEY, "-subj", "/CN=test"]
    making += ["-addext", f"subjectAltName={alternatives}", "-out", file]
    # conda-forge's openssl has its settings in the checkout, which may be closed to this user.
    making += ["-config", os.devnull, "-addext", "basicConstraints=critical,CA:TRUE"]
    subprocess.run(
        [need("openssl"), *making, "-keyout", file.with_suffix(".key")],
        check=True,
        capture_output=True,
    )
    return file


def events(*parts):
    return [b"data: %s\n\n" % json.dumps(part).encode() for part in parts]
