"""Tells which gated actions a shell command would take, without running any of it.

Before a harness runs a shell command, its hook sends the text to the daemon, which calls
`classify.classify` in a worker process. `syntax` parses the text as bash, and `shell` follows it to
the simple commands in it, less `wrappers` such as `sudo`. `programs` knows which of those deploy,
publish or write to a forge. `pushes` knows which push to a remote other than the project's; a push
to the project's own is left to the push gate, which sees what is really sent. Each such command
becomes a `Finding`, and the daemon lets the call pass only if the role may do them all. Nothing
here reads a file or starts a process. This catches mistakes and is no boundary, since a script can
do the same things unseen.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Surroundings(NamedTuple):
    """What the classifier is told about the run that makes the call."""

    #: The project's forge, as `host:port`, or as a host alone where its port is not known.
    forges: frozenset[str]
    #: For an action, the first words of the project's own commands that take it.
    commands: Mapping[str, list[str]]
    #: The addresses that lead to the push gate.
    gate_addresses: frozenset[str]
    #: The git settings of the run's workspace, and the branch it is on, before the call.
    git_settings: Mapping[str, list[str]]
    branch: str | None


class Finding(NamedTuple):
    action: str
    #: Exact, one line, at most 1000 characters, never a secret.
    target: str
    #: The target leaves open what would be done, or how often, so no approval can be bound to it.
    alone: bool = False
