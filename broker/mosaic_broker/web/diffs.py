"""Splits one page of a diff into its files, with numbered and coloured lines."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Literal, NamedTuple

from markupsafe import Markup, escape

from mosaic_broker.web.highlighting import highlighted, lexer_for

Kind = Literal["hunk", "note", "added", "removed", "same"]

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_KINDS: dict[str, Kind] = {"@": "hunk", "+": "added", "-": "removed", " ": "same"}
#: These lines of a file's heading say nothing that its name and its other lines do not.
_REPEATS = ("index ", "--- ", "+++ ", "similarity index ")
_MODES = {
    "new file mode 100644": "New file",
    "new file mode 100755": "New file, executable",
    "new file mode 120000": "New symbolic link",
    "deleted file mode 100644": "Deleted",
}


class Place(NamedTuple):
    """Where a page ends, for the next to go on from. Both numbers are 0 in a file's heading."""

    file: str
    old: int
    new: int


@dataclass
class Line:
    kind: Kind
    text: str
    number: int | None = None
    html: Markup = field(default_factory=Markup)

    @property
    def depth(self) -> int:
        """How far it is indented, in steps of four columns, up to three."""
        start = self.text[:12].expandtabs(4)
        return min((len(start) - len(start.lstrip())) // 4, 3)


@dataclass
class File:
    path: str
    is_continued: bool = False
    #: What git says of it, such as a new mode or its old name.
    notes: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    def count(self, kind: Kind) -> int:
        return sum(line.kind == kind for line in self.lines)


@lru_cache(8)  # A page that is kept up to date is filled again and again.
def by_file(text: str, start: Place) -> tuple[list[File], Place]:
    files = [File(start.file, is_continued=True)]
    _, old, new = start
    for line in text.removesuffix("\n").split("\n") if text else ():
        file, kind = files[-1], _KINDS.get(line[:1], "note")
        if line.startswith("diff --git "):
            files.append(File(_path(line)))
            old = new = 0
        elif hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            if max(old, new) > 1:
                file.lines.append(Line("hunk", "⋯" + line[2:].partition("@@")[2]))
        elif not (old or new) and not (file.is_continued and not start.file):
            if line.startswith("rename to "):
                file.path = line.removeprefix("rename to ")
            elif not line.startswith(_REPEATS):
                file.notes.append(_MODES.get(line, line.replace("rename from", "Was", 1)))
        elif kind in ("hunk", "note"):
            file.lines.append(Line("note", line))
        else:
            file.lines.append(Line(kind, line[1:], old if kind == "removed" else new))
            if kind != "added":
                old += 1
            if kind != "removed":
                new += 1
    end = Place(files[-1].path, old, new)
    shown = [file for file in files if file.lines or file.notes or not file.is_continued]
    for file in shown:
        _colour(file)
    return shown, end


def _path(heading: str) -> str:
    """Unless the file was renamed, the heading has one name twice, which may hold any character."""
    names = heading.removeprefix("diff --git ")
    half = len(names) // 2
    old, new = names[:half].replace("a/", "", 1), names[half + 1 :].replace("b/", "", 1)
    return new if old == new else names


def _colour(file: File) -> None:
    """Each side of a hunk is read by itself, since only so is it code."""
    lexer = lexer_for(file.path)
    for is_heading, grouped in groupby(file.lines, lambda line: line.kind == "hunk"):
        hunk = list(grouped)
        for line in hunk:
            line.html = escape(line.text)
        if is_heading:
            continue
        for own in ("removed", "added"):
            side = [line for line in hunk if line.kind in (own, "same")]
            coloured = highlighted([line.text for line in side], lexer)
            for line, html in zip(side, coloured, strict=True):
                line.html = html
