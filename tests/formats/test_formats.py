"""What was stored or written against the first version keeps working. The samples never change."""

import re
import shutil
from pathlib import Path

import pytest

from mosaic_schema import errors, idl
from mosaic_schema.agent import Agent
from mosaic_schema.operator import Operator

HERE = Path(__file__).parent


def test_a_store_of_format_1_opens_whole_and_takes_more(stopped):
    world = stopped
    shutil.copytree(HERE / "store-1", world.places.data)
    world.start_daemon()
    assert len(world.events("session.ended")) == 3  # Its runs are from another boot.

    first, reply = world.desk.thread(world.desk.search("started").hits[0].id).messages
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
    """Each method's parameters and reply, each type and each error, as {field: type}."""
    text = re.sub(r"^ *#.*\n", "", text, flags=re.MULTILINE)
    declarations = re.findall(
        r"^(method|type|error) (\w+) ?\((.*?)\)(?: -> \((.*?)\))?$", text, re.M | re.S
    )
    return {
        (kind, name, side): dict(re.findall(r"(\w+): ([^,\s]+)", fields))
        for kind, name, *sides in declarations
        for side, fields in zip(("in", "out"), sides, strict=True)
    }


@pytest.mark.parametrize("interface", [Agent, Operator])
def test_the_wire_interface_has_only_grown(interface):
    pinned = members((HERE / f"{interface.interface}-1.varlink").read_text())
    current = members(idl.describe(interface))
    assert pinned["method", "Send", "in"]["body"] == "string"
    for member, fields in pinned.items():
        assert fields.items() <= current[member].items(), member
        if member[::2] == ("method", "in"):
            added = current[member].items() - fields.items()
            assert all(kind.startswith("?") for _, kind in added), member
