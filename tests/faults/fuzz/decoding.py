"""Any bytes for any method give a request, or a named refusal that fits in a frame."""

import atheris
import msgspec
import msgspec.inspect as mi

from tests.faults.fuzz.engine import fuzz, json_mutator, labelled

with atheris.instrument_imports(include=["mosaic_schema"]):
    from mosaic_schema import errors, wire
    from mosaic_schema.agent import Agent
    from mosaic_schema.decoding import decode_call, decode_request
    from mosaic_schema.operator import Operator
    from mosaic_schema.service import Service

REQUESTS = {
    method.qualified.encode(): method.request
    for interface in (Agent, Operator, Service)
    for method in interface.methods()
}
NAMED = (errors.MalformedCall, errors.InvalidParameter, errors.TextTooLong, errors.ListTooLong)
WORDS = {"null", "\\ud800", "\\u0000", "1e999", "[[[[[[[[", '{"a":'}


def example(kind):
    """A value with every field set. Notes each name and literal in `WORDS`."""
    match kind:
        case mi.Metadata():
            return example(kind.type)
        case mi.UnionType():
            return example(next(t for t in kind.types if not isinstance(t, mi.NoneType)))
        case mi.StructType():
            WORDS.update(field.encode_name for field in kind.fields)
            return {field.encode_name: example(field.type) for field in kind.fields}
        case mi.ListType():
            return [example(kind.item_type)] * (kind.min_length or 1)
        case mi.DictType():
            return {"a": example(kind.value_type)}
        case mi.LiteralType():
            WORDS.update(map(str, kind.values))
            return kind.values[0]
    return {mi.IntType: 1, mi.FloatType: 0.5, mi.BoolType: True}.get(type(kind), "a")


def target(data):
    method, _, text = data.partition(b"\n")
    try:
        if method not in REQUESTS:
            call = decode_call(text)
            method, text = call.method.encode(), call.parameters
        if kind := REQUESTS.get(method):
            request = decode_request(kind, text)
            assert decode_request(kind, msgspec.json.encode(request)) == request
    except NAMED as refusal:
        parameters = {"message": refusal.message, **refusal.details}
        answer = wire.frame({"error": refusal.name, "parameters": parameters})
        # However long the input, its refusal quotes only a little of it.
        assert len(answer) < 8000


seeds = []
for name, kind in REQUESTS.items():
    given = example(mi.type_info(kind))
    call = {"method": name.decode(), "parameters": given, "more": False}
    seeds += [labelled(name.decode(), given), labelled("call", call)]
fuzz(target, seeds, sorted(WORDS), json_mutator(sorted(WORDS)))
