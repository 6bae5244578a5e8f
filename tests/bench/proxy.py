"""Beside a direct connection: the route's delay, a tunnel's speed, and the supervisor's memory."""

import statistics
import sys
from pathlib import Path

from tests.bench.figures import Figure
from tests.bench.harnesses import peak_mb
from tests.support.replies import STREAMS
from tests.support.servers import Server, events
from tests.support.world import World

ROUNDS, REQUESTS, MEGABYTES = 5, 100, 500

# Runs inside a run. A request has 100 KB, as one in the middle of a conversation does.
CLIENT = """
import http.client, json, os, statistics, sys, time, urllib.parse
server, requests = sys.argv[1], int(sys.argv[2])
model = urllib.parse.urlsplit(os.environ.get("MOSAIC_MODEL_URL", f"http://{server}"))
line, times = http.client.HTTPConnection(model.netloc), []
for _ in range(requests):
    start = time.perf_counter()
    line.request("POST", model.path + "/v1/messages", b"x" * 100_000)
    (reply := line.getresponse()).read(1)
    times.append(time.perf_counter() - start)
    reply.read()
line = http.client.HTTPConnection(os.environ.get("HTTPS_PROXY", server).removeprefix("http://"))
if "HTTPS_PROXY" in os.environ:
    line.set_tunnel(server)
start, size = time.perf_counter(), 0
line.request("GET", "/big")
reply = line.getresponse()
while data := reply.read(2**20):
    size += len(data)
print(json.dumps([statistics.median(times) * 1e3, size / 1e6 / (time.perf_counter() - start)]))
"""


def _answer(request):
    big = request.path == "/big"
    return 200, {}, [bytes(10**6)] * MEGABYTES if big else events(*STREAMS["messages"])


def measure():
    with World() as world, Server(_answer) as server:
        world.start_daemon()
        world.give_credential("model", "a-key", "coder")
        settings = {"network.allow": [server.address]}
        world.set_variables(
            settings | {"model.baseUrl": server.url, "limits.tokensPerDay": 10**9}, "coder"
        )
        runs = [world.launch("cto", confined=False), world.launch("coder")]
        command = (sys.executable, "-c", CLIENT, server.address, REQUESTS)
        rounds = [[n for run in runs for n in run.execute(*command).json] for _ in range(ROUNDS)]
        peak = peak_mb(Path(f"/proc/{runs[1].launcher.pid}/status").read_text())
        plain = peak_mb(Path(f"/proc/{runs[0].launcher.pid}/status").read_text())
    direct, speed, routed, tunnelled = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{routed:.2f} ms against {direct:.2f} ms, {routed / direct:.1f} x"
    yield Figure("The route adds to the first byte", routed - direct, "ms", detail, 5)
    detail = f"{tunnelled / speed:.2f} x direct, {speed:.0f} MB/s"
    yield Figure("Through CONNECT", tunnelled, "MB/s", detail, 100, higher_is_better=True)
    yield Figure("Supervisor's peak with a proxy", peak, "MB", f"{peak / plain:.1f} x without", 60)
