"""Published libraries, as `fetch` has downloaded them, each with a change that breaks it."""

import shutil
from pathlib import Path
from typing import NamedTuple

from tests.toolchains.registry import DEBIAN, GO_MODULE, TOOLS


class Library(NamedTuple):
    #: A glob, since Debian's version is in a folder's name.
    source: Path
    file: str
    #: What starts a comment there.
    comment: str
    #: For sed. The file still compiles afterwards, and the library's own tests fail.
    breaking: str

    def copy_to(self, machine):
        (folder,) = self.source.parent.glob(self.source.name)
        shutil.copytree(folder, machine.project, dirs_exist_ok=True)
        machine.publish()


LIBRARIES = {
    "humanize": Library(
        TOOLS / "libraries/humanize", "src/humanize/time.py", "#", 's/"a moment"/"a while"/'
    ),
    "shell-quote": Library(
        TOOLS / "libraries/shell-quote", "index.js", "//", "s/join(' ')/join()/"
    ),
    "itoa": Library(DEBIAN / "cargo/registry/itoa-*", "src/lib.rs", "//", "s/= b'-'/= b'+'/"),
    "go-cmp": Library(
        DEBIAN / "gocode/src" / GO_MODULE,
        "cmp/compare.go",
        "//",
        "s/return s.result.Equal()/return !s.result.Equal()/",
    ),
}
