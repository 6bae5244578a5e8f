"""The command of a launched run, which a test steers through its stdin, a socket.

It hands the test connections that it opened, and starts commands as its own children. To the
daemon, both are that run: a connection belongs to the process that connected.
"""

import json
import os
import socket
import subprocess
import threading


def start(order, descriptors):
    stdin, stdout, stderr, status = descriptors
    try:
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        env = os.environ | order["env"]
        code = subprocess.call(order["start"], cwd=order["cwd"], env=env, **streams)
    except OSError as error:
        os.write(stderr, str(error).encode())
        code = 127
    os.write(status, b"%d" % code)
    for descriptor in descriptors:
        os.close(descriptor)


control = socket.socket(fileno=0)
control.send(b"ready")
while (received := socket.recv_fds(control, 1 << 18, 4))[0]:
    order = json.loads(received[0])
    if "connect" in order:
        with socket.socket(socket.AF_UNIX) as connection:
            error = connection.connect_ex(order["connect"] or os.environ["MOSAIC_BUS_SOCKET"])
            socket.send_fds(control, [b"%d" % error], [] if error else [connection.fileno()])
    else:
        threading.Thread(target=start, args=(order, received[1]), daemon=True).start()
