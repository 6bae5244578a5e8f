"""The benchmark's client, which runs as a launched run. The same loop drives the bus and Redis.

It takes orders as JSON lines on stdin, and answers each with one.
"""

import itertools
import json
import os
import socket
import sys
import threading
import time

BODY = "x" * 300


def connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    return connection


def exchange(connection, request, end):
    connection.sendall(request)
    reply = connection.recv(1 << 16)
    while not reply.endswith(end):
        reply += connection.recv(1 << 16)
    if reply.startswith((b"-", b'{"error"')):
        sys.exit(reply)
    return reply


def call(method, **parameters):
    envelope = {"method": f"io.mosaicbus.Agent.{method}", "parameters": parameters}
    return json.dumps(envelope).encode() + b"\0"


def sender(redis, to):
    """A function that makes one durable send. The bus's has a key, as the real client's has."""
    if redis:
        words = ("XADD", "mail", "*", "to", to, "body", BODY)
        command = f"*{len(words)}\r\n" + "".join(f"${len(w)}\r\n{w}\r\n" for w in words)
        connection, request = connect(redis), command.encode()
        return lambda: exchange(connection, request, b"\r\n")
    template = call("Send", to=to, body=BODY, key="%x%x")
    return lambda: exchange(bus, template % (time.time_ns(), os.getpid()), b"\0")


def flood(redis, start, seconds):
    """Sends a second."""
    send, count = sender(redis, "sink"), 0
    time.sleep(max(start - time.monotonic(), 0))
    while time.monotonic() < start + seconds:
        send()
        count += 1
    return count / (time.monotonic() - start)


def paced(to, count):
    """When each send began, and how long it took."""
    send, times = sender(None, to), []
    for _ in range(count):
        time.sleep(0.004)
        start = time.monotonic()
        send()
        times.append((start, time.monotonic() - start))
    return times


def listen(count):
    """When each message arrived."""
    wait, times = call("Inbox", waitSeconds=3600), []
    while len(times) < count:
        reply = exchange(bus, wait, b"\0")
        now = time.monotonic()
        ids = [message["id"] for message in json.loads(reply[:-1])["parameters"]["messages"]]
        times += [now] * len(ids)
        time.sleep(0.001)  # Keeps the acknowledgement's commit out of the sender's time.
        exchange(bus, call("Ack", ids=ids), b"\0")
    return times


def hammer(file, connections, seconds):
    """Makes the calls that the file lists, over and over. Returns how many were answered."""
    with open(file) as listed:
        requests = [call(method, **parameters) for method, parameters in json.load(listed)]
    answered, end = [], time.monotonic() + seconds

    def loop():
        with connect(os.environ["MOSAIC_BUS_SOCKET"]) as connection:
            for request in itertools.cycle(requests):
                connection.sendall(request)
                while not (part := connection.recv(1 << 20)).endswith(b"\0"):
                    assert part, f"the daemon hung up on {request[:80]}"
                answered.append(1)
                if time.monotonic() > end:
                    return

    threads = [threading.Thread(target=loop) for _ in range(connections)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(answered)


def fetch(count):
    request, times = call("Inbox", limit=10), []
    for _ in range(count):
        start = time.monotonic()
        exchange(bus, request, b"\0")
        times.append(time.monotonic() - start)
    return times


bus = connect(os.environ["MOSAIC_BUS_SOCKET"])
print("null", flush=True)
for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps(globals()[name](*arguments)), flush=True)
