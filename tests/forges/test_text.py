import pytest

from mosaic_broker.config.variables import settings_of
from mosaic_broker.forges import finding, text


@pytest.mark.parametrize(
    "words",
    [
        "Fixes #3",
        "this CLOSES: owner/shop#3",
        "resolved\n\n#3",
        "fix GH-3",
        "Reopens !3",
        "Closing issue #3",
        "closes https://forge.example/owner/shop/issues/3",
        "Quick [skip ci]",
        "Quick [CI SKIP]",
    ],
)
def test_a_command_to_the_forge_is_taken_out_for_good(words):
    once = text.without_commands(words)
    assert once != words
    assert text.without_commands(once) == once


@pytest.mark.parametrize("words", ["Fix the 3 totals", "See #3", "prefixes #3", "a@b.example [ci]"])
def test_other_words_stay_as_they_are(words):
    assert text.harmless(words) == words


@pytest.mark.parametrize("words", ["@ann", "(@firm/all)", "_@ann_", "&#64;ann"])
def test_nobody_is_mentioned(words):
    assert "\u200b" in text.harmless(words)


def test_nothing_ends_a_block_of_code_early():
    assert text.as_code("````\n# A heading").startswith("`````text\n")


def test_a_comment_is_hidden_only_outside_code():
    given = "a<!-- b\nc -->d\n```\n<!-- e -->\n```\nf\U000e0041<!-- g"
    assert text.as_shown(given) == "ad\n```\n<!-- e -->\n```\nf"


@pytest.mark.parametrize(
    ("remote", "base", "root"),
    [
        ("git@forge.example:owner/shop.git", None, "https://forge.example"),
        ("ssh://git@forge.example:2222/owner/shop", None, "https://forge.example"),
        ("https://forge.example:3000/git/owner/shop.git/", None, "https://forge.example:3000/git"),
        ("work:owner/shop.git", "https://forge.example/git/", "https://forge.example/git"),
    ],
)
def test_the_forge_is_found_from_the_remote(remote, base, root):
    settings = settings_of({"forge.baseUrl": base} if base else {})
    assert finding.site_of(remote, settings) == (root, "owner/shop")


@pytest.mark.parametrize("remote", [None, "/srv/owner/shop.git", "host.example:shop.git"])
def test_a_plain_repository_has_no_forge(remote):
    assert finding.site_of(remote, settings_of({})) is None
