"""The operator's client, for code that also needs the installation's folders."""

from functools import cached_property

from mosaic_broker.host.places import Places
from mosaic_client.operator import OperatorClient


class LocalBus(OperatorClient):
    def __init__(self, places: Places | None = None, *, patience: float = 0.0) -> None:
        if places:
            self.places = places
            places.check_runtime()
        super().__init__(str(places.operator_socket) if places else None, patience=patience)

    @cached_property
    def places(self) -> Places:
        return Places.from_environment()
