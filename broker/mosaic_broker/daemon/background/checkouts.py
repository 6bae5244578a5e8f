"""Hands the operator's new commits to the team, in each project that has no remote."""

from contextlib import suppress
from pathlib import Path

import trio

from mosaic_broker.config.model import Business, Project
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.host.checkouts import common_dir_of, git_dir_of
from mosaic_broker.host.team_remote import team_remote_path
from mosaic_broker.mirrors.origins import Origin
from mosaic_broker.rules.mail import delivery
from mosaic_schema.errors import Refusal

_PAUSE = 1


async def follow_checkouts(broker: Broker) -> None:
    tops: dict[Path, Path] = {}
    seen: dict[Path, list[int]] = {}
    while True:
        await trio.sleep(_PAUSE)
        config = broker.config
        for name, id in {(run.record.business, run.record.project) for run in broker.runs.values()}:
            with suppress(Refusal):
                business = config.business(name)
                root = (project := business.project(id)).root
                edition = _edition(tops.get(root, root))
                if (
                    team_remote_path(config.data_root, name, id).exists()
                    and seen.get(root) != edition
                ):
                    seen[root] = edition
                    tops[root] = await _hand_over(broker, business, project)


def _edition(top: Path) -> list[int]:
    """Changes whenever a branch moves."""
    folders = (common_dir_of(git_dir_of(top)) / name for name in (".", "refs/heads", "reftable"))
    return [folder.stat().st_mtime_ns for folder in folders if folder.is_dir()]


async def _hand_over(broker: Broker, business: Business, project: Project) -> Path:
    """Returns the top of the checkout."""
    origin = await Origin.of(broker.config, business, project)
    if origin.team and not await trio.to_thread.run_sync(origin.team.take_in):
        body = (
            f"The team lacks commits that are in {origin.checkout.top}. Either its own work has "
            "moved the branch too, or a run has shared that folder and may have made them. "
            "Check that they are yours, then run `busctl sync`."
        )
        key = f"sync/{business.id}/{project.id}/{broker.read().now[:10]}"  # Once a day.
        await broker.note(lambda tx: delivery.alert(tx, business, key, body))
    return origin.checkout.top
