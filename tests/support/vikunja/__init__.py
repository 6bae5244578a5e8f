"""A strict stand-in for Vikunja's API v2, on loopback."""

from tests.support.vikunja.server import Vikunja

__all__ = ["Vikunja"]
