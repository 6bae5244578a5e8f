"""The least that a Python server can do for a durable send: it parses and checks nothing.

`python floor.py KIND SOCKET FOLDER` answers as Redis does, so the same client drives it.
"""

import itertools
import os
import select
import socket
import sys
import time
from pathlib import Path

import msgspec

from mosaic_broker.host.processes import Process
from mosaic_broker.server.poller import BURST_SECONDS
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import link, new_id
from mosaic_schema.mail import Send

BODY, HASH, AT, RUN = "x" * 300, bytes(32), "2000-01-01T00:00:00.000Z", new_id()
MESSAGE = (
    "INSERT INTO messages (seq, at, id, business, from_role, from_run, to_role, class, key, "
    "body, hash) VALUES (?, ?, ?, 'team', 'w0', ?, 'sink', 'INFO', ?, ?, ?)"
)
DELIVERY = (
    "INSERT INTO deliveries (seq, at, message, op, transport, hash) "
    "VALUES (?, ?, ?, 'routed', 'socket', ?)"
)


def appending(folder):
    """Stores as Redis does: one write to the end of a file, and a sync."""
    folder.mkdir()
    descriptor = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def store(count):
        os.write(descriptor, BODY.encode() * count)
        os.fdatasync(descriptor)

    return store


def inserting(folder):
    """Stores a send's two rows in a real bus.sqlite, with its indexes and guards, but no chain."""
    execute, seqs = Ledger.open(folder / "bus.sqlite").db.cursor().execute, itertools.count(100, 2)

    def store(count):
        execute("BEGIN IMMEDIATE")
        for seq in itertools.islice(seqs, count):
            execute(MESSAGE, (seq, AT, new_id(), RUN, f"{seq:020x}", BODY, HASH))
            execute(DELIVERY, (seq + 1, AT, seq, HASH))
        execute("COMMIT")

    return store


def checking(folder):
    """Adds what no send may skip, in one function: decoding, two pidfds, the key and the chain."""
    execute, seqs = Ledger.open(folder / "bus.sqlite").db.cursor().execute, itertools.count(100, 2)
    decode, call = msgspec.json.Decoder(Send).decode, msgspec.json.encode(Send("sink", BODY, RUN))
    peer, supervisor = (Process(pid, os.pidfd_open(pid)) for pid in (os.getpid(), os.getppid()))
    earlier = "SELECT 1 FROM messages WHERE key = ? AND business = 'team' AND from_role = 'w0'"

    def store(count):
        execute("BEGIN IMMEDIATE")
        for seq in itertools.islice(seqs, count):
            key = f"{seq:020x}"
            if not (peer.alive and supervisor.alive) or execute(earlier, (key,)).fetchall():
                sys.exit("A process has ended, or a key was used twice.")
            row = (seq, AT, new_id(), RUN, key, decode(call).body)
            execute(MESSAGE, (*row, hash := link(HASH, "messages", row)))
            row = (seq + 1, AT, seq)
            execute(DELIVERY, (*row, link(hash, "deliveries", row)))
        execute("COMMIT")

    return store


def ready(epoll):
    """Stays awake as long as the daemon does in a burst."""
    until = time.monotonic() + BURST_SECONDS
    while not (found := epoll.poll(0)) and time.monotonic() < until:
        os.sched_yield()
    return found or epoll.poll()


def serve(path, store):
    listener, epoll, clients = socket.create_server(path, family=socket.AF_UNIX), select.epoll(), {}
    epoll.register(listener, select.EPOLLIN)
    print("ready", flush=True)
    while True:
        senders = []
        for descriptor, _ in ready(epoll):
            if not (client := clients.get(descriptor)):
                client = listener.accept()[0]
                clients[client.fileno()] = client
                epoll.register(client, select.EPOLLIN)
            elif client.recv(65536):
                senders.append(client)
            else:
                clients.pop(descriptor).close()
        if senders:
            store(len(senders))
        for client in senders:
            client.send(b"+OK\r\n")


if __name__ == "__main__":
    kind, path, folder = sys.argv[1:]
    serve(
        path,
        {"appending": appending, "inserting": inserting, "checking": checking}[kind](Path(folder)),
    )
