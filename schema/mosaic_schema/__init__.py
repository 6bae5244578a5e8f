"""The types, vocabularies, errors and framing that the daemon and its clients share. No I/O.

Read `agent` and `operator` first: they declare each method of the two sockets once, in the form
that `methods` defines. `wire` has the base of every request and reply, and the modules that are
named for a feature have that feature's own. `errors` names each refusal. `decoding` and `mistakes`
check a request, and `idl` describes an interface in Varlink's language.

The docstring of a type, and the description of a field, are served to clients and to models.
"""

__version__ = "0.3.0"
