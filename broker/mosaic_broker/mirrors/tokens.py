"""Chooses whose access the bus uses for a remote."""

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Business, Config, Project, Seat
from mosaic_broker.host.access import Access
from mosaic_broker.host.checkouts import Checkout


def access_to(
    config: Config,
    business: Business,
    project: Project,
    checkout: Checkout,
    url: str,
    seat: Seat | None,
) -> Access:
    """A role's own token, or for None the business's `git` credential. Else the operator's."""
    held = seat.credentials if seat else business.credentials
    service = credentials.forge_service(held) if seat else "git"
    if not service or service not in held:
        return Access.operators(checkout, url)
    user = seat.role if seat else "mosaic-bus"
    label = f"{service} of {seat.role if seat else business.id}"
    token = credentials.read(held[service], label, config.worked_in())
    forge = (seat or project).settings.forge_base_url
    return Access.with_token(checkout, url, user, token, forge)
