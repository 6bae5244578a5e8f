"""Copies both stores while the daemon serves. The copy is laid out as a data root is."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import apsw

from mosaic_broker.host.places import bus_file, private_folder, reports_file
from mosaic_broker.storage import database
from mosaic_broker.storage.stores import Stores
from mosaic_schema.errors import DiskFull, InvalidParameter


def pairs(stores: Stores, directory: Path) -> dict[Path, Path]:
    return {stores.bus_path: bus_file(directory), stores.reports_path: reports_file(directory)}


def copy(stores: Stores, directory: Path) -> None:
    """Blocks, so it is for a thread. Leaves a whole backup, or no file."""
    made = []
    try:
        if not directory.is_absolute() or any(private_folder(directory).iterdir()):
            raise FileExistsError("it must be an absolute path, and new or empty")
        for source, target in pairs(stores, directory).items():
            target.parent.mkdir(0o700)
            made.append(target.parent)
            with closing(database.connect(source, writable=False)) as db:
                db.execute("PRAGMA synchronous = FULL; VACUUM INTO ?", (str(target),))
        for folder in (*made, directory, directory.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
    except (OSError, ValueError, apsw.Error) as error:
        for folder in made:
            shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, apsw.FullError):
            raise DiskFull(f"{directory} has no room for a backup. Choose another disk.") from None
        message = f"No backup was made in {directory}: {error}. Name another folder."
        raise InvalidParameter(message, parameter="directory") from None
