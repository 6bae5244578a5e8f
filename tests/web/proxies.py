"""A reverse proxy with HTTPS on loopback, as people put in front of the desk."""

import http.client

from tests.support.servers import Server, certificate

_OWN = ("connection", "content-length", "transfer-encoding", "date")


class Proxy(Server):
    """It passes no byte of a reply on until it has all of them, and has its own error page."""

    def __init__(self, folder, port):
        super().__init__(self._carry, certificate(folder, "desk.test"))
        self._port, self.origin = port, f"https://desk.test:{self.server_port}"

    def _carry(self, request):
        desk = http.client.HTTPConnection("127.0.0.1", self._port)
        try:
            desk.request(request.method, request.path, request.body or None, request.headers)
            reply = desk.getresponse()
            body = reply.read()
        except (OSError, http.client.HTTPException):
            return 502, {"content-type": "text/html"}, [b"<h1>502 Bad Gateway</h1>"]
        finally:
            desk.close()
        headers = {name: value for name, value in reply.getheaders() if name.lower() not in _OWN}
        return reply.status, headers, [body] if body else []
