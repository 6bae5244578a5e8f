"""The operator's client under its first name. New programs use `mosaic_client.OperatorClient`."""

from mosaic_broker.host.bus import LocalBus


class Desk(LocalBus):
    """`OperatorClient`, for the installation in `places`."""
