"""The operator's client, for code that also needs the installation's folders."""

from mosaic_broker.host.places import Places
from mosaic_client.operator import OperatorClient


class LocalBus(OperatorClient):
    def __init__(self, places: Places | None = None, *, patience: float = 0.0) -> None:
        self.places = places or Places.from_environment()
        self.places.check_runtime()
        super().__init__(str(self.places.operator_socket), patience=patience)
