"""The first program of a run with Claude Code or Codex. It ends by becoming the harness.

A repository can hold two kinds of file for a harness. Instructions, skills, sub-agents and MCP
servers make an agent able. Settings can point it at another API, switch hooks off or forbid a push,
and a list of the harmful ones would never be complete. So the harness is told to read none of the
repository's settings, and this package hands it what is known to be safe from them.

That happens here, inside the sandbox, because agents write those files: a link among them can lead
nowhere that the run could not read anyway. Pi needs none of this, since an extension does
the same job in its own process.

Read __main__.py first. It calls `prepare` in claude.py or codex.py, and both read the files through
repository.py. Each start of a harness pays for this package's imports, so it has few.
"""

from typing import NamedTuple


class Order(NamedTuple):
    """What the launcher tells this program, in a file."""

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
