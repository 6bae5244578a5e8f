"""Loopback ports, for servers that cannot take a socket."""

import socket


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]
