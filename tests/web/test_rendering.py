"""Markdown, diffs and times as the desk fills them in, with no browser."""

import re
import subprocess
from html import unescape
from html.parser import HTMLParser
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mosaic_broker.web import diffs, highlighting
from mosaic_broker.web.markdown import rendered
from mosaic_broker.web.times import Clock

HARMLESS = "p br hr a small em strong s code pre i ul ol li blockquote table thead tbody tr th td"
PIECES = [
    *("<script>", "</blockquote>", "<form data-sign=Stop>", "![a](", "[a](", "<", ">", ")", '"'),
    *("javascript:", "https://a.test/", "//a.test", "/decisions/1", "data:image/png;", "&#x202e;"),
    *("\n", "# ", "```", "py", "|a|\n|:-:|\n", "* ", "1. ", "> ", "`", "**", "[a]: ", " ", "\\"),
]


def tags_of(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append((name, dict(attributes)))
    parser.feed(html)
    return found


def text_of(html):
    return unescape(re.sub("<[^>]*>", "", str(html)))


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_markdown_makes_a_control_an_image_a_heading_or_a_link_within_the_desk(text):
    html = rendered(text)
    assert "\u202e" not in html
    assert html.count("<blockquote>") == html.count("</blockquote>")
    for name, attributes in tags_of(html):
        assert name in HARMLESS.split()
        assert attributes.keys() <= {"class", "href", "target", "rel", "start"}
        assert attributes.get("href", "https://").startswith("https://")
        assert name == "i" or attributes.get("class") in (None, "heading", "typed")


@pytest.mark.parametrize(
    ("text", "shown", "links"),
    [
        ("[Approve](https://evil.test/a)", "Approve (evil.test)", 1),
        ("[https://bank.test](https://evil.test)", "https://bank.test (evil.test)", 1),
        ("[a](https://bank.test@evil.test)", "[a](https://bank.test@evil.test)", 0),
        ("https://аpple.test", "https://аpple.test (xn--pple-43d.test)", 1),  # noqa: RUF001
        ("See https://a.test/b and cart.py", "See https://a.test/b and cart.py", 1),
        ("![cat](https://a.test/c.png)", "!cat (a.test)", 1),
        ("[Approve](/decisions/1)", "[Approve](/decisions/1)", 0),
        ("[unseen]: words", "[unseen]: words", 0),
        ("> " * 30 + "deep", "> " * 30 + "deep", 0),
        ("*a* " * 20_000, "*a* " * 19_999 + "*a*", 0),
    ],
    ids=range(10),
)
def test_a_link_names_its_host_and_no_text_is_lost(text, shown, links):
    html = rendered(text)
    assert (text_of(html).strip(), html.count("<a ")) == (shown, links)


@given(
    st.lists(st.text("ab\"'`#/*<&\\ \t\r\ufeff{", max_size=9)), st.sampled_from(["py", "js", "c"])
)
def test_colouring_changes_no_character(lines, language):
    coloured = highlighting.highlighted(lines, highlighting.lexer_named(language))
    assert list(map(text_of, coloured)) == lines


def test_a_diff_is_split_by_file_and_numbered_wherever_its_pages_end(tmp_path):
    def git(*arguments):
        env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
        return subprocess.check_output(["git", *arguments], cwd=tmp_path, env=env, text=True)

    git("init", "-q")
    before = {"a b/c.py": "x = 1\n-- a\ny = 2\n", "old": "kept\n" * 9, "gone": "bye\n", "run": ""}
    (tmp_path / "a b").mkdir()
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    git("add", ".")
    tree = git("write-tree").strip()
    (tmp_path / "a b/c.py").write_text("x = 1\n++ b/forged\ndiff --git a/f b/f\ny = 2\n")
    (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "gone").unlink()
    (tmp_path / "run").chmod(0o755)
    git("add", ".")
    lines = git("diff", "--cached", "-M", tree).splitlines(keepends=True)

    for cut in range(len(lines)):
        first, end = diffs.by_file("".join(lines[:cut]), diffs.Place("", 0, 0))
        files = first + diffs.by_file("".join(lines[cut:]), end)[0]
        shown = [(f.path, n.kind, n.number, n.text) for f in files for n in f.lines if n.number]
        assert shown == [
            ("a b/c.py", "same", 1, "x = 1"),
            ("a b/c.py", "removed", 2, "-- a"),
            ("a b/c.py", "added", 2, "++ b/forged"),
            ("a b/c.py", "added", 3, "diff --git a/f b/f"),
            ("a b/c.py", "same", 4, "y = 2"),
            ("gone", "removed", 1, "bye"),
        ]
        notes = [note for file in files for note in file.notes]
        assert notes == ["Deleted", "Was old", "old mode 100644", "new mode 100755"]
    assert [file.path for file in first] == ["a b/c.py", "gone", "new", "run"]


def test_a_time_has_its_date_and_a_far_one_its_year():
    clock = Clock(ZoneInfo("Asia/Kathmandu"))
    assert clock.within("Until 2019-12-31T20:00:00.000Z.") == "Until Wed 1 Jan 2020, 01:45."
    assert clock.day("whenever\n") == "whenever\\n"
