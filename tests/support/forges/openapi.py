"""Holds requests and replies to GitHub's own description of its API, from `@octokit/openapi`.

It is stricter than the description: a parameter or a field that this does not name is an error.
"""

import json
import re
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import jsonschema

from tests.support.packages import missing

FILE = Path(__file__).parents[3] / ".tools" / "github.json"
_BLANKS = {"string": "x", "integer": 1, "number": 1, "boolean": False, "array": []}


def _with_nulls(node):
    """JSON Schema has no `nullable`."""
    if node.get("nullable") is True:
        return {"anyOf": [{k: v for k, v in node.items() if k != "nullable"}, {"type": "null"}]}
    return node


@cache
def description():
    if not FILE.exists():
        missing("needs GitHub's description of its API, which `make test-gitea` fetches")
    return json.loads(FILE.read_bytes(), object_hook=_with_nulls)


@cache
def _routes():
    """A literal part wins over a parameter, as on GitHub."""
    paths = [path for path in description()["paths"] if path.startswith(("/repos/", "/meta"))]
    paths.sort(key=lambda path: path.count("{"))
    return [(re.compile(re.sub(r"\{([\w]+)\}", r"(?P<\1>[^/]+)", path)), path) for path in paths]


def _resolved(node):
    while "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        node = description()["components"][kind][name]
    return node


def _choices(schema):
    schema = _resolved(schema)
    parts = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    return [schema, *(leaf for part in parts for leaf in _choices(part))]


def _validate(value, schema):
    whole = {"components": description()["components"], **schema}
    jsonschema.Draft4Validator(whole).validate(value)


def _completed(value, schema):
    """With a blank for each required field that the stand-in has no use for."""
    choices = _choices(schema)
    if isinstance(value, list):
        items = next(each["items"] for each in choices if "items" in each)
        return [_completed(item, items) for item in value]
    if not isinstance(value, dict):
        return value
    fitting = [c for c in choices if value.keys() <= c.get("properties", {}).keys()]
    assert fitting, f"No such fields: {list(value)}"
    if "oneOf" in choices[0] and "type" in value:  # A rule, of which `type` says the kind.
        parts = (
            {k: v for leaf in _choices(one) for k, v in leaf.get("properties", {}).items()}
            for one in choices[0]["oneOf"]
        )
        fields = next(each for each in parts if value["type"] in each["type"]["enum"])
        return {name: _completed(value[name], fields[name]) for name in value}
    fields = fitting[0].get("properties", {})
    blanks = {name: _blank(fields[name]) for name in fitting[0].get("required", ())}
    return blanks | {name: _completed(value[name], fields[name]) for name in value}


def _blank(schema):
    choices = _choices(schema)
    if {"type": "null"} in choices:
        return None
    kind = next(each for each in choices if "type" in each)
    if kind["type"] == "object":
        return _completed({}, kind)
    return kind["enum"][0] if "enum" in kind else _BLANKS[kind["type"]]


class Operation:
    def __init__(self, method, target, body):
        address = urlsplit(target)
        matches = ((pattern.fullmatch(address.path), path) for pattern, path in _routes())
        found, path = next((m for m in matches if m[0]), (None, None))
        assert found, f"GitHub has no {address.path}"
        self._spec = spec = description()["paths"][path][method.lower()]
        self.name = re.sub(r"\W", "_", spec["operationId"])
        self.query = dict(parse_qsl(address.query))
        known = {p["name"]: p for p in map(_resolved, spec.get("parameters", ()))}
        self.arguments = {k: unquote(v) for k, v in found.groupdict().items()} | self.query
        for name, text in self.arguments.items():
            schema = _resolved(known[name]["schema"])
            if schema.get("type") == "integer":
                self.arguments[name] = int(text)
            _validate(self.arguments[name], schema)
        if body:
            given, schema = json.loads(body), spec["requestBody"]["content"]["application/json"]
            _completed(given, schema["schema"])
            _validate(given, schema["schema"])
            self.arguments |= given

    def reply(self, status, value):
        schema = _resolved(self._spec["responses"][str(status)])["content"]["application/json"]
        value = _completed(value, schema["schema"])
        _validate(value, schema["schema"])
        return value
