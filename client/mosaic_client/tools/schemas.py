"""A request type as the JSON Schema of a tool: closed, and with no reference to resolve."""

from typing import Any

import msgspec

from mosaic_schema.wire import Request

#: The client sets these. To a model they would be noise.
_FOR_RETRIES = ("waitingSince",)


def input_schema(request: type[Request]) -> dict[str, Any]:
    (root,), definitions = msgspec.json.schema_components([request], ref_template="{name}")

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            return plain(definitions[node["$ref"]])
        if "anyOf" in node:  # An optional field. Leaving it out says all that null would.
            return plain(next(option for option in node["anyOf"] if option.get("type") != "null"))
        # Providers differ in the patterns they accept, and the daemon checks them anyway.
        flat = {k: v for k, v in node.items() if k not in ("title", "default", "pattern")}
        if "enum" in flat:
            flat["type"] = "string"
        if "items" in flat:
            flat["items"] = plain(flat["items"])
        if "properties" in flat:
            flat["properties"] = {
                name: plain(field)
                for name, field in flat["properties"].items()
                if name not in _FOR_RETRIES
            }
        return flat

    return plain(root)
