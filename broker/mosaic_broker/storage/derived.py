"""A database that is computed from bus.sqlite, and can be thrown away.

It notes the last row that it has taken in, with that row's hash. If the ledger has another hash
there, or the file is damaged or has an older schema, it is deleted and built again.
"""

import logging
import threading
import zlib
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import apsw

from mosaic_broker.storage import database
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import Head
from mosaic_schema.errors import StoreRefused

log = logging.getLogger(__name__)

DAMAGE = (apsw.CorruptError, apsw.NotADBError, apsw.SQLError)
_STRIDE = 20_000


class Derived:
    """`schema` declares a table `progress (seq, hash)`. `advance` takes in the rows of the attached
    `bus` from `:after` to `:until`, and may call the `functions` by name. After `open`, any thread
    may use it.
    """

    def __init__(
        self, path: Path, bus: Path, schema: str, advance: str, *functions: Callable[..., Any]
    ) -> None:
        self.path, self._bus = path, bus
        self._schema, self._advance, self._functions = schema, advance, functions
        self._version = zlib.crc32(schema.encode()) >> 1
        self.lock = threading.Lock()
        self.seq = 0
        #: If this changes during a read, the read may have seen an index that was still empty.
        self.rebuilds = 0

    def open(self, ledger: Ledger, *, examine: bool) -> None:
        """Starts afresh if the file belongs to another history, or is found to be damaged."""
        try:
            self._connect()
            self.seq, hash = self.db.execute("SELECT seq, hash FROM progress").get
            current = self.db.pragma("user_version") == self._version
            fits = current and ledger.hash_at(self.seq) == hash
            if fits and not (examine and is_damaged(self.path)):
                return
        except (*DAMAGE, TypeError):
            pass
        self.start_afresh()

    def start_afresh(self) -> None:
        log.warning("rebuilding %s, which is damaged or out of date", self.path.name)
        with self.lock:
            self.seq = 0
            self.rebuilds += 1
            self.db.close()
            for suffix in ("-wal", "-shm", ""):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            self._connect()

    def advance(self, head: Head) -> None:
        """Takes in every row up to `head`, which must have been committed."""
        with self.lock:
            if head.seq <= self.seq:
                return
            with self.db:
                for after in range(self.seq, head.seq, _STRIDE):
                    until = min(after + _STRIDE, head.seq)
                    self.db.execute(self._advance, {"after": after, "until": until})
                self.db.execute("UPDATE progress SET seq = ?, hash = ?", (head.seq, head.hash))
            self.seq = head.seq

    def close(self) -> None:
        with self.lock:
            self.db.close()

    def _connect(self) -> None:
        self.db = database.connect(self.path, writable=True)
        for function in self._functions:
            self.db.create_scalar_function(function.__name__, function, deterministic=True)
        # A power cut may undo the last advances, and leaves the file consistent.
        self.db.execute(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1000;"
            "PRAGMA journal_size_limit = 4194304"
        ).fetchall()
        if not self.db.pragma("user_version"):
            with self.db:
                self.db.execute(self._schema)
                self.db.pragma("user_version", self._version)
        self.db.execute("ATTACH ? AS bus", (f"{self._bus.as_uri()}?mode=ro",))


def is_damaged(path: Path) -> bool:
    try:
        with closing(database.connect(path, writable=False)) as db:
            return bool(db.execute("PRAGMA quick_check(1)").get != "ok")
    except DAMAGE:
        return True
    except (apsw.Error, StoreRefused):  # Such as a file that is not there.
        return False
