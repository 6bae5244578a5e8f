"""The verb for typed reports."""

from argparse import Namespace
from typing import Any

import msgspec

from mosaic_client.blocking import Client
from mosaic_client.cli.verbs import Output, argument, verb
from mosaic_client.console import text_or_stdin
from mosaic_schema.agent import Agent
from mosaic_schema.errors import MalformedCall
from mosaic_schema.methods import Method
from mosaic_schema.reports import Receipt

_METHODS: dict[str, Method[..., Receipt]] = {
    "proposal": Agent.propose_policy_change,
    "audit": Agent.report_audit_finding,
    "uncertainty": Agent.report_uncertainty,
}
_FIELDS = "; ".join(
    f"{name} has {', '.join(method.request.__struct_encode_fields__)}"
    for name, method in _METHODS.items()
)


@verb("report", "proposal < proposal.json", argument("kind", choices=_METHODS, help=_FIELDS))
def report(bus: Client, options: Namespace) -> Output:
    """File the report that is on stdin as JSON, and print its receipt."""
    try:
        payload: Any = msgspec.json.decode(text_or_stdin("-"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise MalformedCall(f"Standard input is not JSON ({error}). Correct it.") from None
    # Sent as it is: the daemon judges the payload, and records a refusal.
    receipt = bus.call(_METHODS[options.kind], payload)
    return receipt, msgspec.json.encode(receipt).decode()
