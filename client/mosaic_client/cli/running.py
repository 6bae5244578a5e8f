"""Parses a `mosaic` command line, and runs its verb."""

import argparse
from importlib import import_module

from mosaic_client import console
from mosaic_client.cli.verbs import VERBS
from mosaic_schema import __version__
from mosaic_schema.errors import Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

MODULES = ("runs", "send", "mail", "decisions", "tasks", "files", "reports")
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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> "NoReturn":
        raise Usage(f"{message}. See `{self.prog} --help`.")


def run(arguments: list[str]) -> int:
    for module in ["send"] if arguments[:1] == ["send"] else MODULES:
        import_module(f"mosaic_client.cli.{module}")
    return console.guarded("mosaic", arguments, lambda: _dispatch(arguments))


def _dispatch(arguments: list[str]) -> int:
    if arguments == ["mcp"]:
        from mosaic_client.tools.server import serve

        return serve()
    name = next((name for name in VERBS if arguments[: len(name.split())] == name.split()), None)
    if name is None:
        return _without_verb(arguments)
    action, example, declared = VERBS[name]
    parser = _Parser(
        prog=f"mosaic {name}",
        description=action.__doc__,
        epilog=f"example:\n  mosaic {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for names, settings in declared:
        parser.add_argument(*names, **settings)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args(arguments[len(name.split()) :])
    value, text = action(options)
    console.print_json(value) if options.json else print(text)
    return 0


def _without_verb(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(__version__)
    elif not arguments or {"-h", "--help"} & set(arguments):
        lines = (f"  {name:<17}{action.__doc__}" for name, (action, *_) in VERBS.items())
        print("usage: mosaic VERB ...\n\n" + _ABOUT + "\n".join(lines) + _FOR_HARNESSES)
    else:
        near = [name for name in VERBS if name.startswith(f"{arguments[0]} ")] or list(VERBS)
        raise Usage(f"There is no verb {' '.join(arguments[:2])!r}. Use {', '.join(near)}.")
    return 0 if arguments else Usage.exit_status
