"""The rules for names and addresses, as pure functions. Nothing is dialled."""

from ipaddress import ip_address

import pytest

from mosaic_broker.host.destinations import allows, entry, is_public, may_dial, parse


@pytest.mark.parametrize(
    "text",
    [
        *("", ":443", "a..org", ".org", "a.org..", "-a.org", "a.org:0", "a.org:65536", "a.org:080"),
        *(
            "a.org\0.b.org",
            "a.org\n",
            "a.org b.org",
            "a.org@b.org",
            "a.org/b",
            "a%2eorg",
            "bücher.org",
        ),
        *("127.1", "0x7f.0.0.1", "2130706433", "017.0.0.1", "1.2.3.4.5", "1.2.3.0x4", "::1"),
        *("[::1%lo]", "[a.org]", "[1.2.3.4]", "a" * 64 + ".org", "a." * 126 + "org", "*.org"),
    ],
)
def test_an_odd_name_is_refused(text):
    with pytest.raises(ValueError, match=r"it is|[Aa]t least|[Ee]xpected"):
        parse(text, 443)


@pytest.mark.parametrize(
    ("listed", "wanted", "allowed"),
    [
        (" Example.ORG ", "EXAMPLE.org.:443", True),
        ("example.org", "example.org:80", True),
        ("example.org", "example.org:22", False),
        ("example.org:22", "example.org:443", False),
        ("example.org", "a.example.org:443", False),
        ("*.example.org", "a.b.example.org:443", True),
        ("*.example.org", "example.org:443", False),
        ("*.example.org", "badexample.org:443", False),
        ("localhost:8080", "[::ffff:127.0.0.1]:8080", True),
        ("127.0.0.1:8080", "127.0.0.1:8081", False),
    ],
)
def test_an_entry_allows_what_it_spells(listed, wanted, allowed):
    assert allows([entry(listed)], parse(wanted)) is allowed


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "127.0.0.2", "10.1.1.1", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
        *("169.254.169.254", "168.63.129.16", "192.0.0.192", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "::10.0.0.1", "::ffff:10.0.0.1", "fe80::1", "fd00::1", "ff0e::1"),
        *("64:ff9b::10.0.0.1", "2002:a00:1::", "2001::1", "fec0::1"),
    ],
)
def test_a_name_may_lead_to_a_private_address_only_if_that_is_spelled_out(address):
    assert not may_dial([entry("example.org"), entry("example.org:443")], ip_address(address), 443)


def test_public_addresses_and_spelled_ones_may_be_dialled():
    assert all(is_public(ip_address(a)) for a in ("9.9.9.9", "2620:fe::9", "64:ff9b::9.9.9.9"))
    assert may_dial([entry("10.0.0.5:443")], ip_address("10.0.0.5"), 443)
    assert not may_dial([entry("10.0.0.5:443")], ip_address("10.0.0.5"), 22)


@pytest.mark.parametrize(
    "text", ["10.0.0.5", "localhost", "https://example.org/", "*", "a.org, b.org"]
)
def test_a_bad_entry_is_named_with_the_way_to_write_it(stopped, text):
    stopped.set_variables({"network.allow": [text]})
    assert f"{text!r} cannot be used" in stopped.busctl("check").stderr
