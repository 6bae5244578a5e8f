"""The argument of `mosaic_broker.desk.Desk`, where programs first found it."""

from mosaic_broker.host.places import Places

__all__ = ["Places"]
