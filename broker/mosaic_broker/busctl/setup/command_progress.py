"""Shows a person how a rehearsal is getting on."""

import sys
from typing import Self

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from mosaic_broker.launching import scripts
from mosaic_schema.inert import one_line


class CommandProgress:
    """Shows on stderr which of a project's commands is running, and how each has ended.

    A terminal also gets the time so far, and the command's latest line.
    """

    def __init__(self, title: str) -> None:
        self._console, self._told = Console(stderr=True, markup=False, highlight=False), 0
        latest = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
        self._bar = Progress(
            SpinnerColumn(),
            TimeElapsedColumn(),
            latest,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("fetching, and waiting for any landing under test")
        self._say(title)

    def __enter__(self) -> Self:
        self._bar.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def watch(self, out: bytes, errors: str) -> None:
        reports = scripts.reports(out)
        for report in reports[self._told :]:
            if isinstance(report, scripts.Began):
                self._say(f"  $ {report.script}")
            elif isinstance(report, scripts.Ended):
                self._say(
                    f"    {'failed' if report.status != 0 else 'done'} in {report.seconds:.0f} s"
                )
        self._told = len(reports)
        latest = "".join(errors.strip().splitlines()[-1:])
        self._bar.update(self._task, description=one_line(latest, max(self._console.width - 12, 8)))

    def _say(self, line: str) -> None:
        self._console.print(one_line(line, 500), soft_wrap=True, emoji=False)
