"""The first program of a run with Claude Code or Codex. It ends by becoming the harness.

A repository can hold two kinds of file for a harness. Instructions, skills, sub-agents and MCP
servers make an agent able. Settings can point it at another API, switch hooks off or forbid a push,
and a list of the harmful ones would never be complete. So the harness is told to read none of the
repository's settings, and this package hands it what is known to be safe from them.

That happens here, inside the sandbox, because agents write those files: a link among them can lead
nowhere that the run could not read anyway. Pi needs none of this, since an extension does
the same job in its own process.
"""
