"""The tables of the manual that come from declarations. `make docs` writes them into the pages."""

import inspect
import json
import re
from pathlib import Path

import click
import msgspec

from mosaic_broker.cli.root import busctl
from mosaic_broker.config.variables import REGISTRY
from mosaic_broker.decisions.lifecycle import DECISION
from mosaic_broker.landing.lifecycle import LANDING
from mosaic_broker.runs.lifecycle import RUN
from mosaic_broker.tasks.lifecycle import TASK
from mosaic_client.cli.verbs import VERBS
from mosaic_schema import errors
from mosaic_schema.agent import Agent
from mosaic_schema.operator import Operator

CHECKOUT = Path(__file__).parents[2]
PAGES = [
    CHECKOUT / "docs" / name
    for name in (
        "commands.md",
        "concepts.md",
        "configuration.md",
        "protocol.md",
        "tasks.md",
        "landing.md",
    )
]


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |\n" for line in lines
    )


def busctl_verbs(group=busctl, path="busctl"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from busctl_verbs(command, f"{path} {name}")
        else:
            usage = " ".join([path, name, *command.collect_usage_pieces(context)[1:]])
            yield f"`{usage}`", " ".join(inspect.cleandoc(command.help).split("\n\n")[0].split())


def mosaic_verbs():
    for name, verb in VERBS.items():
        words = [names[0].upper() for names, _ in verb.arguments if names[0][0] != "-"]
        yield f"`{' '.join(['mosaic', name, *words])}`", verb.action.__doc__


def methods(interface):
    def fields(struct):
        found = msgspec.structs.fields(struct)
        return ", ".join(field.encode_name + "?" * (not field.required) for field in found)

    tools = interface is Agent
    rows = (
        (f"`{m.name}`", fields(m.request), m.effect, *[f"`{m.tool}`" if m.tool else ""] * tools)
        for m in interface.methods()
    )
    return table(("Method", "Parameters", "Effect", *["MCP tool"] * tools), rows)


def refusals():
    kinds = (kind for kind in errors.declared() if not issubclass(kind, errors.LocalRefusal))
    return table(("Name", "Meaning"), ((f"`{kind.__name__}`", kind.__doc__) for kind in kinds))


def variables():
    for key, (_, layers, merge, default, meaning) in REGISTRY.items():
        shown = "" if default is None else f"`{json.dumps(default)}`"
        yield f"`{key}`", ", ".join(layers), merge.__name__, shown, meaning


def diagram(lifecycle):
    """In Mermaid. A move that every open state allows is drawn once. The last state is not open."""
    *states, last = lifecycle.table
    rows = [set(moves.items()) for state in states if (moves := lifecycle.table[state])]
    shared = set.intersection(*rows) if len(rows) > 3 else set()
    arrows = [("any open state", *move) for move in sorted(shared)]
    for state in (*states, last):
        arrows += [(state, *move) for move in lifecycle.table[state].items() if move not in shared]
    lines = (f"  {_node(state)} -- {event} --> {_node(to)}\n" for state, event, to in arrows)
    return f"```mermaid\nflowchart LR\n{''.join(lines)}```\n"


def _node(state):
    name = re.sub(r"\W", "_", state)
    return state if name == state else f'{name}["{state}"]'


def filled(page):
    tables = {
        "busctl": table(("Verb", "Does"), busctl_verbs()),
        "mosaic": table(("Verb", "Does"), mosaic_verbs()),
        "agent": methods(Agent),
        "operator": methods(Operator),
        "errors": refusals(),
        "run": diagram(RUN),
        "decision": diagram(DECISION),
        "task": diagram(TASK),
        "landing": diagram(LANDING),
        "variables": table(("Variable", "Layers", "Merge", "Default", "Meaning"), variables()),
    }
    block = re.compile(r"(<!-- (?!end)(\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
    return block.sub(lambda match: f"{match[1]}\n{tables[match[2]]}\n", page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page))
