"""The command of a launched run, which a test steers through its stdin, a socket.

It hands the test connections that it opened, and starts commands as its own children. To the
daemon, both are that run: a connection belongs to the process that connected.

Most tests start one, so it loads next to nothing: `socket` and `subprocess` would treble its start.
"""

import _signal
import _socket
import _thread
import marshal
import os
import sys

RIGHTS = _socket.SOL_SOCKET, _socket.SCM_RIGHTS


def start(order, descriptors):
    if not (child := os.fork()):
        become(order, descriptors[:3])
    _thread.start_new_thread(report, (child, descriptors))


def become(order, streams):
    try:
        for own, given in enumerate(streams):
            os.dup2(given, own)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        for number in _signal.SIGPIPE, _signal.SIGXFSZ:
            _signal.signal(number, _signal.SIG_DFL)
        os.chdir(order["cwd"] or ".")
        os.execvpe(order["start"][0], order["start"], os.environ | order["env"])
    except OSError as error:
        os.write(2, str(error).encode())
    finally:
        os._exit(127)


def report(child, descriptors):
    os.write(descriptors[3], b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    for descriptor in descriptors:
        os.close(descriptor)


def connect(path):
    connection = _socket.socket(_socket.AF_UNIX)
    error = connection.connect_ex(path or os.environ["MOSAIC_BUS_SOCKET"])
    descriptor = connection.fileno().to_bytes(4, sys.byteorder)
    control.sendmsg([b"%d" % error], [] if error else [(*RIGHTS, descriptor)])
    connection.close()


control = _socket.socket(fileno=0)
control.send(b"ready")
while (received := control.recvmsg(1 << 18, _socket.CMSG_LEN(16)))[0]:
    order = marshal.loads(received[0])
    if "connect" in order:
        connect(order["connect"])
    else:
        start(order, list(memoryview(received[1][0][2]).cast("i")))
