"""The verbs that check the record, and keep it safe."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from mosaic_broker.cli.declaring import connection, tell, verb
from mosaic_broker.config import loading
from mosaic_broker.host.places import Places, bus_file
from mosaic_broker.passkeys.audit import Audit, Trust
from mosaic_broker.passkeys.queries import enrolled
from mosaic_broker.storage import database
from mosaic_broker.storage.store import Checkpoint, Store
from mosaic_broker.storage.verify import Finding, verify
from mosaic_broker.views.blocks import progress
from mosaic_schema.errors import OutcomeUnknown, Usage
from mosaic_schema.evidence import Backup
from mosaic_schema.operator import Operator


def checkpoints(given: str) -> list[Checkpoint]:
    """An option's type: a checkpoint, or a file that holds any number of them."""
    inline = given.strip().lower().startswith("mosaic1:")
    return Checkpoint.all_in(given if inline else Path(given).read_text("utf-8-sig"))


@verb("verify", "verify --against checkpoints.txt", "verify /mnt/backups/monday", name="verify")
@click.argument("backup", required=False, type=click.Path(path_type=Path))
@click.option(
    "--against", type=checkpoints, metavar="CHECKPOINT|FILE", help="Also shows truncation."
)
@click.option(
    "--keys",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Trust only the passkeys in FILE. Without one, list those that the record trusts.",
)
def verify_record(backup: Path | None, against: list[Checkpoint] | None, keys: str | None) -> int:
    """Check both stores and their signatures, or a backup, and name the first bad row.

    It needs no daemon, and exits 1 unless both are intact.
    """
    root = backup.resolve() if backup else loading.data_root(Places.from_environment())
    return _verify_and_tell(root, against or (), backup=bool(backup), keys=keys)


def _verify_and_tell(
    root: Path, against: Sequence[Checkpoint], *, backup: bool, keys: str | None = None
) -> int:
    with progress("Verifying") as advance:
        found = verify(root, against, advance, backup=backup)
    signed = [] if found["bus"].problems else _check_signatures(root, found["bus"], keys)
    lines = [
        f"{each.path}: {' '.join(each.problems) or f'intact, {each.rows:,} rows'}"
        for each in found.values()
    ]
    lines += signed
    lines += [
        f"The index {name} is damaged. Nothing is lost: restart the daemon, which rebuilds it."
        for name in found["bus"].damaged_indexes
    ]
    if not any(each.problems for each in found.values()):
        tell({"intact": True, **found}, "\n".join(lines))
        return 0
    words = "\n".join([*lines, "Keep the files as evidence, and restore a backup that verifies."])
    tell({"error": "NotIntact", "message": words, "intact": False, **found}, words)
    return 1


def _check_signatures(root: Path, bus: Finding, keys: str | None) -> list[str]:
    """Adds what is wrong to `bus`, and returns lines about what holds.

    `keys` is the path that `--keys` gave. It is empty if the flag came without one.
    """
    try:
        trust = Trust.parse(Path(keys).read_text("utf-8-sig")) if keys else None
    except (OSError, ValueError) as error:
        raise Usage(f"--keys {keys} cannot be used: {error}.") from None
    with closing(database.connect(bus_file(root), writable=False)) as db, db:
        if not db.table_exists(None, "signatures"):
            if trust:
                bus.problems.append("It has no passkeys, unlike your file.")
            return []
        store = Store(db)
        audit = Audit(store, trust)
        listed = enrolled(store) if keys == "" else []
    bus.problems += audit.problems[:20]
    bus.signatures = audit.count
    if not audit.count and keys is None:
        return []
    lines = (f"passkey {key.fingerprint} {key.origin}" for key in listed)
    return [f"Signatures that hold: {audit.count:,}.", *lines]


@verb("adopt-reports", name="adopt-reports")
def adopt_reports() -> None:
    """Vouch for reports that another program has appended.

    Until then `verify` calls them inserted. The adoption is recorded.
    """
    adopted = connection().adopt_reports()
    tell(adopted, f"Adopted the reports {', '.join(map(str, adopted.sequences)) or '(none)'}.")


@verb("checkpoint", "checkpoint | ssh vault 'cat >> checkpoints.txt'")
def checkpoint() -> None:
    """Print the record's present end, to keep somewhere else."""
    taken = connection().checkpoint()
    tell(taken, taken.checkpoint)


@verb("backup /mnt/backups/monday")
@click.argument("directory", type=click.Path(path_type=Path))
def backup(directory: Path) -> int:
    """Copy both stores and the team's own repositories while serving, and verify the stores."""
    bus = connection()
    directory = directory.resolve()
    before = Checkpoint.all_in(bus.checkpoint().checkpoint)
    with progress("Copying") as advance:
        for step in bus.stream(Operator.backup, Backup(str(directory))):
            advance(step.copied, step.total)
            if step.finished:
                break
        else:
            raise OutcomeUnknown(f"The daemon stopped mid-copy. Remove {directory}, and retry.")
    return _verify_and_tell(directory, before, backup=True)
