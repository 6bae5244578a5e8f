"""Finds the project's forge for a set-up, gets a token, and fits the landing to its rules."""

import shutil
import sys
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import click
from msgspec.structs import replace

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Project
from mosaic_broker.doctor import forges
from mosaic_broker.forges import finding
from mosaic_broker.forges.finding import Site
from mosaic_broker.host.places import Places
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.setup import survey
from mosaic_broker.setup.drafting import Choices, Proposal
from mosaic_schema.errors import Refusal
from mosaic_schema.runs import Reference


def add(
    places: Places, proposal: Proposal, business: dict[str, Any], project: Project, choices: Choices
) -> None:
    """`business` is the draft of its file. What fails here is left for `doctor` to name."""
    if file := choices.forge_token_file:
        business.setdefault("credentials", {})["git"] = {"file": str(file)}
    checkout = Checkout.of(project.root)
    if not checkout or not (site := finding.site_of(checkout.remote, project.settings)):
        return
    settings = project.settings
    branch = settings.landing_branch or survey.default_branch(project.root)
    try:
        held = business.get("credentials", {}).get("git")
        token = credentials.read(Reference(**held), "git", []) if held else None
        found = forges.survey(site, token, settings, checkout, branch)
        if not token and not choices.yes and found.name:
            if token := _ask_for_token(site, found.name, choices):
                file = places.config / "keys" / f"{business['id']}.git"
                proposal.secrets[file] = token
                business.setdefault("credentials", {})["git"] = {"file": str(file)}
                found = forges.survey(site, token, settings, checkout, branch)
    except Refusal:
        proposal.facts["Forge"] = f"{site.root}, which could not be asked"
        return
    if token and found.rules and found.rules.protected and settings.landing_via != "push":
        merged_by = found.rules.method_for(settings.landing_method) or "fast-forward"
        method: Literal["merge", "squash"] = "merge" if "merge" in merged_by else "squash"
        if merged_by != "fast-forward" and method != settings.landing_method:
            proposal.project_values["landing.method"] = method
            settings = replace(settings, landing_method=method)
    words = forges.how_work_lands(found, token, settings, branch)
    proposal.facts["Forge"] = f"{found.name or site.root}, {site.repository}. {words}"
    if token and found.rules and found.rules.has_issues and settings.issues_label:
        proposal.facts["Issues"] = f"those that a writer labels `{settings.issues_label}` are taken"


def _ask_for_token(site: Site, name: str, choices: Choices) -> str | None:
    host = urlsplit(site.root).netloc
    question = f"May the bus keep a copy of gh's token for {host}? It then acts there as you"
    if name == "GitHub" and shutil.which("gh") and click.confirm(question, err=True):
        if token := survey.output_of(Path("/"), "gh", "auth", "token", "--hostname", host).strip():
            return token
        print(f"gh is not logged in to {host}.", file=sys.stderr)
    question = f"A token for {name}, for pull requests and issues (Enter for none)"
    return choices.ask_text(question, secret=True) or None
