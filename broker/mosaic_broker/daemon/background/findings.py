"""Tells the human of each grave audit finding."""

from functools import partial

from mosaic_broker.daemon.broker import Broker
from mosaic_broker.rules.record import reports

#: A crash between a finding's commit and its notice leaves it among the last few reports.
_REPORTS_RECHECKED = 200


async def watch_findings(broker: Broker) -> None:
    store = broker.stores.reports
    after = max(store.head.seq - _REPORTS_RECHECKED, 0)
    while True:
        filed = broker.reports.next_commit()
        grave = list(filter(reports.is_grave_finding, store.replay(after)))
        after = store.head.seq
        for finding in grave:
            await broker.insist(
                partial(reports.alert_of_finding, config=broker.config, filed=finding)
            )
        await filed.wait()
