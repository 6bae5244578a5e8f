"""A VFS that goes wrong at its Nth write or sync.

It models the contents of files. Creating and deleting one count as durable at once.
"""

import os
import random
import signal
import threading
from collections import defaultdict
from pathlib import Path

import apsw


class FaultyDisk(apsw.VFS):
    """Becomes the default VFS, and counts `operations` on files whose names start with `file`.

    At the `at`th, it creates `notes`/struck, and by `mode`:
      fail   raises an I/O error, once
      kill   kills the process, and leaves in `notes` what was synced, for the next disk to go by
      cut    kills the process, and drops every unsynced write to any file
      tear   the same, but each unsynced sector survives by the toss of a coin

    SIGPWR is a cut at any time.
    """

    def __init__(self, notes, mode, at, file="", operations=("write", "sync"), seed=0):
        super().__init__("faulty", "", makedefault=True)
        self.notes, self.mode, self.left = Path(notes), mode, at
        self.file, self.operations, self.dice = file, operations, random.Random(seed)
        self.lock = threading.RLock()
        self.synced = {}
        #: For each path, (offset, bytes). None for the bytes is a truncation.
        self.unsynced = defaultdict(list)
        signal.signal(signal.SIGPWR, lambda *_: self.cut())

    def xOpen(self, name, flags):
        path = Path(name.filename() if isinstance(name, apsw.URIFilename) else name)
        with self.lock:
            if path not in self.synced:  # No lock is held on it yet, so reading it drops none.
                seen = path.read_bytes() if path.exists() else b""
                left = self.notes / path.name
                self.synced[path] = bytearray(left.read_bytes() if left.exists() else seen)
                self.unsynced[path] = [(len(seen), None), (0, seen)] if left.exists() else []
            return _File(self, path, name, flags)

    def xDelete(self, name, sync_folder):
        with self.lock:
            self.synced.pop(Path(name), None)
            super().xDelete(name, sync_folder)

    def count(self, operation, path):
        if operation not in self.operations or not path.name.startswith(self.file):
            return
        self.left -= 1
        if self.left:
            return
        (self.notes / "struck").write_text(f"{operation} {path.name}")
        if self.mode == "fail":
            raise apsw.IOError("the disk failed")
        if self.mode != "kill":
            self.cut()
        for each, content in self.synced.items():
            (self.notes / each.name).write_bytes(content)
        os.kill(os.getpid(), signal.SIGKILL)

    def cut(self):
        with self.lock:
            for path, content in self.synced.items():
                if self.mode == "tear":
                    sectors = _sectors(self.unsynced[path])
                    share = self.dice.choice((0.5, 0.99))  # The second lets whole frames through.
                    _apply(content, [each for each in sectors if self.dice.random() < share])
                if path.exists():
                    path.write_bytes(content)
            os.kill(os.getpid(), signal.SIGKILL)


class _File(apsw.VFSFile):
    def __init__(self, disk, path, name, flags):
        super().__init__("unix", name, flags)
        self.disk, self.path = disk, path

    def xWrite(self, data, offset):
        with self.disk.lock:
            self.disk.count("write", self.path)
            super().xWrite(data, offset)
            self.disk.unsynced[self.path].append((offset, bytes(data)))

    def xLock(self, level):
        try:
            super().xLock(level)
        except apsw.IOError:  # Closing a read-only file tries for a write lock, and expects this.
            raise apsw.BusyError from None

    def xTruncate(self, size):
        with self.disk.lock:
            super().xTruncate(size)
            self.disk.unsynced[self.path].append((size, None))

    def xSync(self, flags):
        with self.disk.lock:
            self.disk.count("sync", self.path)
            _apply(self.disk.synced[self.path], self.disk.unsynced.pop(self.path, ()))


def _sectors(writes):
    for offset, data in writes:
        if data is None:
            yield offset, None
        else:
            yield from ((offset + at, data[at : at + 512]) for at in range(0, len(data), 512))


def _apply(content, writes):
    for offset, data in writes:
        content.extend(bytes(max(offset - len(content), 0)))
        if data is None:
            del content[offset:]
        else:
            content[offset : offset + len(data)] = data
