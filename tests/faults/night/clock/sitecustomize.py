"""A wall clock that a test can move, for each Python that has this folder on its path."""

import mmap
import os
import time
from pathlib import Path

_real = time.time
with Path(os.environ["CLOCK_OFFSET_FILE"]).open("rb") as _file:
    _offset = memoryview(mmap.mmap(_file.fileno(), 8, prot=mmap.PROT_READ)).cast("d")
time.time = lambda: _real() + _offset[0]
