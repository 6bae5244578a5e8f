"""Records the counts that a run left behind, because it ended while the daemon was away."""

import shutil
from contextlib import suppress
from functools import partial

from mosaic_broker.daemon.broker import Broker
from mosaic_broker.host.spools import Spool, spools
from mosaic_broker.rules import spending
from mosaic_broker.rules.runs import claims, queries
from mosaic_schema.egress import Account
from mosaic_schema.errors import Refusal


async def collect_counts(broker: Broker) -> None:
    while True:
        ended = broker.bus.next_commit(claims.CLAIMS)
        for folder in spools(broker.config.data_root).glob("*"):
            run = queries.find_run(tx := broker.read(), folder.name)
            if run and queries.has_ended(tx, run):
                with suppress(Refusal):  # A full disk. The files stay for the next time.
                    if uses := Spool(folder).read():
                        count = partial(
                            spending.account, config=broker.config, run=run, request=Account(uses)
                        )
                        await broker.bus.submit(count)
                    shutil.rmtree(folder, ignore_errors=True)
        await ended.wait()
