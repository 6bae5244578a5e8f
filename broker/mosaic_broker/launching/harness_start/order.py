"""What the launcher tells the program that starts a harness."""

from typing import NamedTuple


class Order(NamedTuple):
    #: An absolute path, for the files that are made at the start. It is emptied first.
    scratch: str
    #: Only in a sandbox may a repository start programs of its own.
    confined: bool
    #: Whether the role has the `bash` tool.
    has_shell: bool
    #: The command that runs the gate on the hook event on its stdin.
    gate: str
    model: str | None
    thinking: str | None
