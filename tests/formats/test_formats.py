"""What was stored or written against the first version keeps working. The samples never change."""

import re
import shutil
from pathlib import Path

import msgspec
import pytest

from mosaic_client.exchange import Exchange
from mosaic_schema import errors, idl
from mosaic_schema.agent import Agent
from mosaic_schema.decisions import ListDecisions, Option
from mosaic_schema.operator import Operator

HERE = Path(__file__).parent


def test_a_store_of_format_1_opens_whole_and_takes_more(stopped):
    world = stopped
    shutil.copytree(HERE / "store-1", world.places.data)
    world.start_daemon()
    assert len(world.events("session.ended")) == 3  # Its runs are from another boot.

    first, reply = world.desk.thread(world.desk.search("unicode").hits[0].id).messages
    assert (first.from_role, first.body) == ("pm", "Build the cart. Ünïcödé ✓")
    assert (reply.to_role, reply.in_reply_to) == ("human", first.id)
    assert [d.target for d in world.desk.open_decisions().decisions] == ["production"]
    (report,) = world.desk.reports().reports
    assert report.event["message"]["evidence"][0]["sourceRevision"] == "4f1c2d9"
    task = world.desk.get_task("1")
    assert (task.lock, task.rounds[0].verdict, task.comments[0].text) == (
        "coder",
        "approve",
        "Use cents.",
    )

    pm, coder = world.launch("pm"), world.launch("coder")
    assert pm.send("coder", first.body, key="k1").id == first.id
    assert pm.move_task("1", "done").state == "done"
    with pytest.raises(errors.ApprovalSpent):
        coder.act("deploy", "staging", world.events("approval.used")[0].subject)
    assert world.busctl("verify", "--against", HERE / "store-1" / "checkpoint.txt").returncode == 0


def members(text):
    """Each method's parameters and reply, each type and each error, as {field: (type, values)}."""
    text = re.sub(r"\n *# ", " # ", text)  # A comment, on the line of whatever precedes it.
    found = {}
    for kind, name, sides in re.findall(
        r"^(method|type|error) (\w+) ?(\(.*?\))(?=\n\n|\n? #|\n\Z)", text, re.M | re.S
    ):
        for side, fields in zip(("in", "out"), sides.split(") -> ("), strict=False):
            listed = re.findall(
                r"(?:One of: ([^\n]*?)\.(?: [^\n]*)?\n +)?(\w+): ([\w?\[\]]+)(?=[,)\n]|$)", fields
            )
            found[kind, name, side] = {
                field: (type, set(re.findall(r"[\w.-]+", values))) for values, field, type in listed
            }
    return found


def breaks(pinned, current):
    """What a program that was written against `pinned` could trip over in `current`."""
    for member, fields in pinned.items():
        now, is_request = current.get(member, {}), member[::2] == ("method", "in")
        # In Python the fields are also positional, all but these two.
        old, new = (
            [f for f in each if not is_request or f not in ("business", "project")]
            for each in (fields, now)
        )
        if new[: len(old)] != old:
            yield member, "order"
        for field, (type, values) in fields.items():
            new_type, new_values = now.get(field, (None, set()))
            if new_type != type or not values <= new_values:
                yield member, field
        for field in now.keys() - fields.keys():
            if is_request and not now[field][0].startswith("?"):
                yield member, field


@pytest.mark.parametrize("interface", [Agent, Operator])
def test_the_wire_interface_has_only_grown(interface):
    pinned = members((HERE / f"{interface.interface}-1.varlink").read_text())
    for line in (HERE / "vocabularies-1.txt").read_text().splitlines():
        (name, *member, field), values = (side.split() for side in line.split(":"))
        if name == interface.interface:
            pinned[tuple(member)][field][1].update(values)
    assert pinned["method", "Send", "in"]["body"] == ("string", set())
    assert list(breaks(pinned, members(idl.describe(interface)))) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("in-review, todo.\n  state: string", "todo.\n  state: string"),
        ("One of: approve, changes.", "One of: approve."),
        ("  id: string,\n  ids: []string", "  ids: []string,\n  id: string"),
        ("  holder: bool", "  holder: int"),
    ],
)
def test_that_check_sees_a_lost_value_or_a_changed_order_or_type(old, new):
    text = idl.describe(Agent)
    assert old in text
    assert list(breaks(members(text), members(text.replace(old, new))))


def test_a_client_accepts_fields_and_values_that_it_does_not_know(world, coder):
    with pytest.raises(errors.DecisionRequired):
        coder.act("deploy", "staging")
    newer = msgspec.to_builtins(coder.open_decisions())
    newer["decisions"][0] |= {"state": "escalated", "urgency": 3}
    newer["decisions"][0]["options"][0] |= {"colour": "green"}
    exchange = Exchange(Agent.open_decisions, ListDecisions(), "", 0)
    (decision,) = exchange.reply(msgspec.json.encode({"parameters": newer})).decisions
    assert (decision.state, decision.options[0]) == (
        "escalated",
        Option("approve", "Allow it", True),
    )
