"""The files that the launcher writes for a run, which a confined run can only read."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mosaic_broker.host import processes
from mosaic_broker.host.places import Places, private_folder
from mosaic_schema.runs import LaunchPlan


@dataclass
class RunFiles:
    folder: Path
    files: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, places: Places, plan: LaunchPlan) -> Self:
        return cls(places.runtime / "wiring" / plan.business / plan.role)

    @property
    def mosaic(self) -> Path:
        """In a folder of its own, so that the run's PATH gains nothing else."""
        return self.folder / "bin" / "mosaic"

    def add(self, name: str, text: str) -> str:
        """Returns the path at which the run will find the file."""
        self.files[name] = text
        return str(self.folder / name)

    def write(self) -> None:
        private_folder(self.mosaic.parent)
        for name, text in self.files.items():
            (self.folder / name).write_text(text, "utf-8", "surrogateescape")
        for link in (self.mosaic, self.mosaic.with_name("git-remote-mosaic")):
            fresh = link.with_name(f".{os.getpid()}")
            fresh.symlink_to(processes.mosaic_program())
            fresh.replace(link)
