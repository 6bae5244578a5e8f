"""Finds the verb that a `mosaic` command line names, and runs it or prints the help."""

from mosaic_client import console
from mosaic_client.cli.declaring import SEND
from mosaic_schema import __version__
from mosaic_schema.errors import Usage

_ABOUT = """\
An agent's end of Mosaic Bus. It works only inside a run (`busctl launch`), and the
daemon knows from the process which role is calling.

Every verb takes --help and --json. The exit status is 0 when done, 1 when refused,
2 for wrong usage, 3 while a decision is awaited, and 4 when no daemon answers.

verbs:
"""
_FOR_HARNESSES = """

for harnesses, which `busctl launch` wires up:
  mcp              Serve the bus as MCP tools on stdio.
  hook HARNESS     Relay the hook event on stdin."""


def run(arguments: list[str]) -> int:
    return console.guarded("mosaic", arguments, lambda: _dispatch(arguments))


def _dispatch(arguments: list[str]) -> int:
    if arguments[:1] == ["send"]:
        SEND.run(arguments[1:])
    elif arguments == ["mcp"]:
        from mosaic_client.mcp_server import serve

        serve()
    elif arguments == ["--version"]:
        print(__version__)
    else:
        return _other_verb(arguments)
    return 0


def _other_verb(arguments: list[str]) -> int:
    from mosaic_client.cli.verbs import VERBS

    for name, verb in VERBS.items():
        words = name.split()
        if arguments[: len(words)] == words:
            verb.run(arguments[len(words) :])
            return 0
    if arguments and {"-h", "--help"}.isdisjoint(arguments):
        near = [name for name in VERBS if name.startswith(f"{arguments[0]} ")] or list(VERBS)
        raise Usage(f"There is no verb {' '.join(arguments[:2])!r}. Use {', '.join(near)}.")
    lines = (f"  {name:<17}{verb.action.__doc__}" for name, verb in VERBS.items())
    print("usage: mosaic VERB ...\n\n" + _ABOUT + "\n".join(lines) + _FOR_HARNESSES)
    return 0 if arguments else Usage.exit_status
