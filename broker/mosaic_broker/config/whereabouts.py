"""Which business and project a folder belongs to."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mosaic_broker.config.businesses import BusinessFile, ProjectEntry
from mosaic_broker.config.files import files_in, read_json, shaped
from mosaic_broker.host.places import Places
from mosaic_schema.errors import InvalidConfiguration


class Place(NamedTuple):
    business: BusinessFile
    project: str
    root: Path


def of(places: Places, folder: Path) -> Place | None:
    """The innermost project around it. None if there is none, or two businesses share it."""
    around = []
    for path in files_in(places.config / "businesses", ".json"):
        with suppress(InvalidConfiguration, RuntimeError):  # Whoever loads the file says why.
            business = shaped(read_json(path), BusinessFile, path)
            for id, entry in business.projects.items():
                root = Path(shaped(entry, ProjectEntry, path).root).expanduser().resolve()
                around += [Place(business, id, root)] * folder.is_relative_to(root)
    around.sort(key=lambda place: -len(place.root.parts))
    return (
        around[0] if around and around[0].root not in (each.root for each in around[1:]) else None
    )
