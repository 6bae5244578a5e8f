"""A name is refused, or has one spelling that no resolver can take for anything else."""

import socket
from contextlib import suppress

import atheris

from tests.faults.fuzz.engine import fuzz

with atheris.instrument_imports(include=["mosaic_broker.host.destinations"]):
    from mosaic_broker.host import destinations

ENTRIES = [destinations.entry(text) for text in ("example.org", "*.example.net")]


def target(data):
    text = data.decode("latin-1")
    with suppress(ValueError):
        listed = destinations.entry(text)
        assert destinations.entry(str(listed)) == listed
    try:
        found = destinations.parse(text, 443)
    except ValueError:
        return
    assert destinations.parse(str(found)) == found
    assert set(found.host) <= set("abcdefghijklmnopqrstuvwxyz0123456789._-:")
    try:
        socket.inet_aton(found.host)  # It takes all that a resolver does, and asks nobody.
    except OSError:
        assert not found.address or found.address.version == 6
    else:
        assert found.address
    labels = found.host.split(".")
    if destinations.allows(ENTRIES, found):
        assert labels == ["example", "org"] or (labels[-2:] == ["example", "net"] and labels[:-2])


seeds = [b"example.org:443", b"a.example.net.", b"[::ffff:1.2.3.4]:80", b"0x7f.1", b"*.a.org:1"]
fuzz(target, seeds, ["example", ".org", ".net", "localhost", "0x", "::", "*."])
