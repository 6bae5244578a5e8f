"""A real OpenTelemetry Collector, the one inside otel-tui, takes the record as the manual says."""

import os
import re
import signal
from contextlib import contextmanager

import httpx
import pytest

from tests.manual.reference import CHECKOUT
from tests.support.packages import need
from tests.support.ports import free_port
from tests.support.screens import Screen
from tests.support.world import until

pytestmark = pytest.mark.collector


def answers(address):
    try:
        return httpx.get(address, trust_env=False) is not None
    except httpx.ConnectError:
        return False


@contextmanager
def collector(world, port):
    listening = ("--host", "127.0.0.1", "--http", port, "--grpc", 0, "--disable-internal-metrics")
    with Screen(world, need("otel-tui"), *listening, width=200) as screen:
        pid = int(screen.tmux("display-message", "-p", "#{pane_pid}"))
        try:
            yield screen
        finally:
            os.kill(pid, signal.SIGKILL)  # It outlives its terminal.


def test_each_batch_is_accepted_and_each_run_is_drawn(world, coder, pm):
    need("curl")
    for _ in range(1200):
        coder.send("pm", "é" * 200)
    pm.send("coder", "In the last batch.")
    port = free_port()
    address = f"http://127.0.0.1:{port}/v1/traces"
    manual = (CHECKOUT / "docs/record.md").read_text()
    (sending,) = re.findall(r"```sh\n(busctl export --format otlp-lines.*?)```", manual, re.DOTALL)
    sending = sending.replace("http://127.0.0.1:4318/v1/traces", address)
    assert address in sending

    with collector(world, port) as screen:
        until(lambda: answers(address))
        sent = world.execute("sh", "-c", sending)
        assert (sent.returncode, sent.stderr) == (0, "")
        assert re.fullmatch(r'(\{"partialSuccess":\{\}\}){2,}', sent.stdout)  # No span rejected.
        screen.shows("mosaic-bus", "run coder", "run pm")

        spoilt = sending.replace("|", """| sed 's/"traceId":"/&0/' |""", 1)
        assert "400" in world.execute("sh", "-c", spoilt).stderr
