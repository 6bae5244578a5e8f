"""Copies both stores while the daemon serves. The copy is laid out as a data root is."""

import logging
import os
import shutil
from contextlib import closing
from pathlib import Path

import apsw

from mosaic_broker.host.places import bus_file, private_folder, reports_file
from mosaic_broker.storage import database
from mosaic_schema.errors import DiskFull, InvalidParameter, Refusal, StoreRefused

log = logging.getLogger(__name__)


def pairs(bus: Path, reports: Path, directory: Path) -> dict[Path, Path]:
    files = {bus: bus_file(directory), reports: reports_file(directory)}
    return {source: target for source, target in files.items() if source.exists()}


def copy(files: dict[Path, Path], directory: Path) -> None:
    """Copies each file to its place in `directory`. Blocks, so it is for a thread.

    Leaves a whole backup, or no file.
    """
    made = []
    try:
        if not directory.is_absolute() or any(private_folder(directory).iterdir()):
            raise FileExistsError("it must be an absolute path, and new or empty")
        for source, target in files.items():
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


def before_upgrade(bus: Path, reports: Path, directory: Path) -> None:
    """The folder appears only once it is whole. So one that is there is an earlier attempt's."""
    if directory.exists():
        return
    log.info("upgrading the store; its backup goes to %s", directory)
    shutil.rmtree(draft := directory.with_name(".unfinished"), ignore_errors=True)
    try:
        copy(pairs(bus, reports, draft), draft)
    except Refusal as refusal:
        cause = "The disk is full." if isinstance(refusal, DiskFull) else refusal.message
        raise StoreRefused(
            f"{bus} needs an upgrade, and was left as it is, because no backup could be made "
            f"first. {cause} Make room in {directory.parent}, then start again."
        ) from None
    draft.rename(directory)
