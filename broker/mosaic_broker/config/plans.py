"""What a run of a role is to be given: its variables, its prompt and its credentials."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Business, Config, Project, Seat
from mosaic_broker.config.t3 import Seats
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan, Prepare

_FLOWS = Path(__file__).parent / "flows"
#: Variables that start so are neither shown to an agent nor recorded with a launch. Paths and
#: command lines are where a secret, or the way to one, would slip in.
_UNTOLD = (
    *("dataRoot", "sandbox.", "command", "delivery.", "harness.", "execution."),
    *("model.", "supervision.", "brief.", "web.", "discord.", "t3."),
)
#: These are recorded with a launch, and change nothing in what an agent is to do.
_OF_THE_BUS = (
    *("authority", "tools", "harness", "limits.", "decisions.", "git.timeout"),
    *("tracker.pollInterval", "landing.method", "review.required"),
)


def plan_for(config: Config, request: Prepare, stores: list[Path]) -> LaunchPlan:
    """`stores` are the folders of the databases, which no run may see."""
    business = config.business(request.business)
    project = business.project(request.project)
    seat = project.seat(request.role)
    routed = ("model", *credentials.FORGES)
    own = {
        service: reference
        for service, reference in seat.credentials.items()
        if service not in (*credentials.DAEMON_ONLY, *routed)
    }
    pairing = Seats(config).pairing()
    t3 = [pairing.home] if pairing else []
    plan = LaunchPlan(
        business=business.id,
        project=project.id,
        role=seat.role,
        project_root=str(project.root),
        data_root=str(config.data_root),
        variables=seat.variables,
        prompt=_prompt(config, business, project, seat),
        credentials=own,
        withheld=[reference for reference in config.references() if reference not in own.values()],
        protected=[str(path) for path in (config.folder, config.data_root, *stores, *t3)],
        worked_in=[str(path) for path in config.worked_in()],
        digest="",
        routed={name: seat.credentials[name] for name in routed if name in seat.credentials},
    )
    return msgspec.structs.replace(plan, digest=digest(plan))


def launch_facts(config: Config, plan: LaunchPlan, followed: str) -> dict[str, Any]:
    """What `session.launched` records of the configuration. Credentials appear by name alone.

    `followed` is the digest of the plan that the launcher had.
    """
    if followed != plan.digest:
        raise LaunchRefused("The configuration was reloaded during the launch. Launch again.")
    seat = config.business(plan.business).project(plan.project).seat(plan.role)
    return {
        "model": seat.settings.model or seat.settings.execution_model,
        "variables": _told(seat),
        "provenance": seat.provenance,
        "variablesDigest": digest(seat.variables),
        "contractDigest": digest([config.contracts, seat.definition.contract]),
        "credentials": sorted(plan.credentials),
    }


def digest(value: object) -> str:
    return "sha256:" + hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def digest_of(business: Business) -> str:
    """Of all that its files and its roles' files say."""
    return digest(msgspec.to_builtins(business, enc_hook=str))


def _told(seat: Seat) -> dict[str, Any]:
    return {
        key: value
        for key, value in sorted(seat.variables.items())
        if key == "execution.backend" or not key.startswith(_UNTOLD)
    }


def _flow(project: Project, seat: Seat) -> str:
    """What the seat's settings mean for its work."""
    if not project.is_repository:
        parts = ["closing"]
    elif "git.push.working" in seat.classes:
        parts = ["git", "pushing", "landing"]
    else:
        parts = ["git", "landing"]
    if seat.settings.is_sealed:
        parts.append("proxy")
    texts = ((_FLOWS / f"{part}.md").read_text() for part in ("heading", *parts))
    return "\n".join(texts).strip()


def _prompt(config: Config, business: Business, project: Project, seat: Seat) -> str:
    team = ", ".join(f"{role} ({s.definition.title})" for role, s in project.seats.items())
    arbiters = ", ".join(f"{role} for {domain}" for domain, role in business.arbiters.items())
    facts = [
        f"You hold the role `{seat.role}` in the business {business.id}, project {project.id}.",
        f"The team: {team}, and `human` ({business.human}).",
        f"Arbiters: {arbiters or 'none, so the human decides'}.",
        f"Yours to do: {', '.join(seat.actions('within-role')) or 'no action'}.",
        f"An arbiter must approve: {', '.join(seat.actions('cross-role')) or 'no action'}.",
        "The human must approve any other of the bus's actions. Work in your workspace is none.",
    ]
    settings = [
        f"{key}: {json.dumps(value)}"
        for key, value in _told(seat).items()
        if value not in ([], {}) and not key.startswith(_OF_THE_BUS)
    ]
    parts = (
        config.contracts,
        seat.definition.contract,
        _flow(project, seat),
        "# Your seat\n\n" + "\n".join(f"- {line}" for line in facts),
        "# Settings\n\n" + "\n".join(f"- {line}" for line in settings),
    )
    return "\n\n".join(filter(None, parts)) + "\n"
