"""A strict stand-in for Vikunja's API v2, on loopback."""

from tests.support.vikunja.server import Vikunja

__all__ = ["Vikunja", "wire_to"]


def wire_to(world, vikunja):
    """Makes it the business's tracker, with a user for each role."""
    vikunja.add_buckets()
    with world.editing() as business:
        business["vars"] |= {
            "tracker.kind": "vikunja",
            "tracker.baseUrl": vikunja.url,
            "tracker.projectId": vikunja.project_id,
            "tracker.pollInterval": 0.2,
        }
        for role, instance in business["roles"].items():
            token = world.home / f"{role}.token"
            token.write_text(vikunja.add_user(f"bot-{role}") + "\r\n")
            token.chmod(0o600)
            instance["credentials"] = {"vikunja": {"file": str(token)}}
