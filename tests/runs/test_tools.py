"""A role is offered only the tools that it can use. Field case 94."""

import pytest

from mosaic_broker.runs import tools

SPECIAL = {
    *("create_task", "update_task", "request_review", "give_verdict", "resolve_decision"),
    *("vsm_report_audit_finding", "reserve_files", "search_mail", "ack_mail"),
}


def special(bare, role, *, headless=True):
    return SPECIAL.intersection(tools.offered(bare.holder(role), headless=headless))


@pytest.mark.parametrize(
    ("role", "offered"),
    [
        ("coder", {"request_review"}),
        ("pm", {"create_task", "update_task", "resolve_decision"}),
        ("reviewer", {"give_verdict", "vsm_report_audit_finding"}),
    ],
)
def test_each_role_gets_those_of_its_own_work(bare, role, offered):
    assert special(bare, role) == offered
    assert special(bare, role, headless=False) == offered | {"ack_mail"}


def test_a_second_writer_brings_reservations_and_no_shell_brings_the_rare_ones(bare):
    with bare.world.editing() as business:
        business["roles"]["coder2"] = {"definition": "coder", "vars": {"tools": ["read", "edit"]}}
    assert special(bare, "coder") == {"request_review", "reserve_files"}
    assert special(bare, "coder2") > {"update_task", "search_mail", "ack_mail"}
