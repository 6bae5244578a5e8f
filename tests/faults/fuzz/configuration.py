"""Whatever one of the four kinds of file holds, it loads or is refused as invalid."""

import json
import os
from pathlib import Path

import atheris

from tests.faults.fuzz.engine import fuzz, json_mutator, labelled

with atheris.instrument_imports(include=["mosaic_broker.config", "mosaic_schema.mistakes"]):
    from mosaic_broker.config import businesses, layers, loading, variables
    from mosaic_broker.config.editing import scaffold
    from mosaic_broker.host.places import Places
    from mosaic_broker.storage.store import timestamp
    from mosaic_schema import wire
    from mosaic_schema.errors import InvalidConfiguration

HERE = Path.cwd()
PLACES = Places(HERE / "config", HERE / "data", HERE / "run")
FILES = {
    b"system": PLACES.config / "config.json",
    b"role": PLACES.config / "roles/coder.json",
    b"business": PLACES.config / "businesses/acme.json",
    b"project": HERE / "shop/.mosaic/project.json",
}
VALUES = ["a", "90s", 1, True, "~/a", "https://forge.invalid", ["a"], ["~/a"], ["read"], "none"]
WORDS = [
    *variables.REGISTRY,
    "~",
    "~/",
    "~no-such-user",
    "..",
    "vikunja",
    "human",
    "bus",
    f"roles/{'a' * 300}.md",
]


def project_file(root, real=businesses.project_file):
    """A made-up root must not lead to the reading of somebody's real project."""
    return real(root if root.is_relative_to(HERE) else HERE)


def target(data):
    label, _, text = data.partition(b"\n")
    if label not in FILES:
        return
    overwrite(FILES[label], text)
    try:
        config = loading.load(PLACES)
    except InvalidConfiguration as refusal:
        wire.frame({"message": refusal.message, **refusal.details})
    else:
        for project in config.business(None).projects.values():
            for seat in project.seats.values():
                wire.frame(seat.variables)
                timestamp(variables.seconds(seat.variables["decisions.approvalTtl"]))
    finally:
        overwrite(FILES[label], VALID[label])


def overwrite(path, content):
    """In place, since a file that is emptied and refilled is flushed to the disk."""
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()


def setting(key, layer):
    """The variable with a value that it accepts, if `VALUES` has one and the layer may set it."""
    for value in [variables.REGISTRY[key].default, *VALUES]:
        try:
            return layers.layer(layer, {key: value}, HERE).values
        except InvalidConfiguration:
            continue
    return {}


def seeds():
    business, system = (json.loads(VALID[label]) for label in (b"business", b"system"))
    secrets = {"gitea": {"env": "TOKEN"}, "vikunja": {"file": os.fspath(HERE / "token")}}
    coder = {"definition": "coder", "credentials": secrets}
    business |= {"roles": {"coder": coder}, "arbiters": {"delivery": "coder"}}
    yield from (label + b"\n" + text for label, text in VALID.items())
    yield labelled("system", system | {"dataRoot": "~/data", "execution": {"model": "a"}})
    yield labelled("role", {"roleVersion": 1, "name": "coder", "tools": [], "network": "none"})
    yield labelled("business", business | {"notifications": secrets, "credentials": secrets})
    for key in variables.REGISTRY:
        if given := setting(key, variables.BUSINESS):
            yield labelled("business", business | {"vars": given})
        if given := setting(key, variables.AGENT):
            yield labelled("business", business | {"roles": {"coder": coder | {"vars": given}}})
        if given := setting(key, variables.PROJECT):
            roles = {"coder": {"vars": given}}
            yield labelled("project", {"projectVersion": 1, "vars": given, "roles": roles})


businesses.project_file = project_file
FILES[b"project"].parent.mkdir(parents=True)
FILES[b"project"].write_text('{"projectVersion": 1}')
scaffold(PLACES, "acme", "shop", HERE / "shop", "operator")
VALID = {label: path.read_bytes() for label, path in FILES.items()}
loading.load(PLACES)
fuzz(target, seeds(), WORDS, json_mutator(WORDS))
