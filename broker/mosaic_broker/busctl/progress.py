"""A progress bar on stderr, for a person who is waiting. Anywhere else it shows nothing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

#: Takes how much is done, and of how much.
Advance = Callable[[int, int], None]


@contextmanager
def progress(label: str, *, wanted: bool = True) -> Iterator[Advance]:
    """Until it is first advanced, the bar only shows that work is going on."""
    with Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (wanted and sys.stderr.isatty()),
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
