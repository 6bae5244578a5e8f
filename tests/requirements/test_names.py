"""Which lines of a mail name a requirement, and which text each one gets."""

import pytest

from mosaic_broker.requirements import names


def found(mail, existing=()):
    return {name: text for name, text, _ in names.sections(mail, existing)}


@pytest.mark.parametrize(
    "opening",
    [
        *("REQ-1: ", "req-1:", "  REQ-1 : ", "\ufeffREQ-1: ", "REQ\u20111: ", "REQ-1\uff1a"),
        *("- REQ-1: ", "* [ ] REQ-1: ", "1. REQ-1: ", "\u2022 REQ-1: ", "Tonight:\r\n\r\nREQ-1: "),
        *("**REQ-1:** ", "**REQ-1**: ", "- __REQ-1__: ", "`REQ-1`: ", "[REQ-1]: "),
        *("## REQ-1: ", "## REQ-1\n\n", "# REQ-1 - ", "### **REQ-1** ", "REQ-1:\n"),
    ],
)
def test_a_name_is_found_however_it_is_dressed(opening):
    assert found(f"{opening}Remove *items*.\n") == {"REQ-1": "Remove *items*."}


@pytest.mark.parametrize(
    "mail",
    [
        *("Note: hurry", "UTF-8: everywhere", "SHA-256: 4f1c", "step-1: look", "12:30: lunch"),
        *("See REQ-1: it says so", "REQ-1 is late", "> REQ-1: quoted", "REQ-1:", "REQ-x: no"),
        *("Hello\nSHOP-2: unknown", "```\nREQ-1: code\n```", "CVE-2024-3094: patch it"),
    ],
)
def test_other_lines_are_no_name(mail):
    assert found(mail) == {}


def test_each_text_runs_to_the_next_name():
    cart = "**The cart**\n\n    total = 0\nNote: cents\nUTF-8: yes\n~~~\nREQ-9: code\n~~~"
    mail = f"Hello.\n**REQ-1: {cart[2:]}\n\nREQ-2.1: Tax.\nreq-1: And fast."
    assert found(mail) == {"REQ-1": f"{cart}\n\nAnd fast.", "REQ-2.1": "Tax."}


def test_another_series_counts_if_it_opens_the_mail_or_is_in_use():
    assert found("SHOP-1: a\nISO-8601: dates\nSHOP-2: b") == {
        "SHOP-1": "a\nISO-8601: dates",
        "SHOP-2": "b",
    }
    assert found("Hello\nShop-3: c", ["SHOP-1"]) == {"Shop-3": "c"}
