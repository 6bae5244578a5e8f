"""The seccomp filter of a sandbox, which denies a run the system calls that no tool needs."""

import errno
import os
import socket
import struct
import termios

#: Each machine's column in the tables below, and the number by which the kernel names it.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
#: Each call's number on those two. No tool needs them, and the kernel's flaws are often in them.
_DENIED = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "open_by_handle_at": (304, 265),
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
    "kexec_load": (246, 104),
    "kexec_file_load": (320, 294),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
}
#: A call, which of its arguments, and the value. A vsock leads out of any network namespace.
_DENIED_WITH = (
    ((41, 198), 0, socket.AF_VSOCK),
    ((16, 29), 1, termios.TIOCSTI),
    ((16, 29), 1, termios.TIOCLINUX),
)
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_X32_CALLS = 0x40000000
_ALLOW, _DENY = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x50000 | errno.EPERM)


def has_seccomp() -> bool:
    return os.uname().machine in _ARCHITECTURES


def seccomp_filter() -> bytes:
    """Classic BPF. A jump gives the steps to skip if its test holds, and if it does not."""
    column, architecture = _ARCHITECTURES[os.uname().machine]
    # A 32-bit program has other numbers, so it gets no call at all.
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _DENY]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _DENY]
    for numbers in _DENIED.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[column]), _DENY]
    for numbers, argument, value in _DENIED_WITH:
        steps += [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, 3, numbers[column])]
        steps += [(_LOAD, 0, 0, _ARGUMENTS + 8 * argument), (_IF_EQUAL, 0, 1, value), _DENY]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, _ALLOW))
