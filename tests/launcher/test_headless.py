"""The parts of a headless run that need no harness. tests/harnesses has the rest."""

import io
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mosaic_broker.launcher import transcript
from mosaic_broker.launcher.harnesses import interface
from mosaic_broker.launcher.json_lines import lines


@settings(deadline=None, max_examples=40)
@given(st.text(min_size=1, max_size=9), st.integers(0, 9), st.booleans())
def test_a_huge_line_keeps_its_structure_wherever_it_is_cut(filler, shift, escaped):
    event = {"pad": "x" * shift, "text": filler * (600_000 // len(filler)), "type": "result"}
    stream = io.BytesIO(json.dumps(event, ensure_ascii=escaped).encode() + b"\n[1]\n")
    first, second = map(json.loads, lines(stream))
    assert (first["type"], first["text"][:20], second) == ("result", event["text"][:20], [1])


def test_a_line_without_end_takes_bounded_memory():
    stream = io.BytesIO(b"\0" * 20_000_000 + b"\nnext\n")
    tracemalloc.start()
    found = list(lines(stream))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[1:] == ["next\n"]
    assert peak < 8_000_000


def test_a_transcript_is_bounded_and_its_entries_cannot_be_forged(tmp_path, capfd):
    kept = transcript.Transcript(tmp_path, "acme", "coder")
    for number in range(600):
        kept.write("agent", f"{number}\n12-25 10:00:00 bus\r\x1b[2J" + "x" * 20_000)
    text = kept.text()
    assert transcript.FILE_BYTES < len(text) < 2.1 * transcript.FILE_BYTES
    assert "| 599\n" in text
    assert "\x1b" not in text
    assert {line.split()[-1] for line in text.splitlines() if line[0] != "|"} == {"agent"}


@pytest.mark.parametrize("link", [".codex", ".codex/config.toml"])
def test_no_link_in_a_roles_home_is_followed(tmp_path, link):
    (outside := tmp_path / "outside/.codex").mkdir(parents=True)
    (outside / "config.toml").write_text("secret")
    (path := tmp_path / "home" / link).parent.mkdir(parents=True)
    path.symlink_to(tmp_path / "outside" / link)
    assert interface.read_in_home(tmp_path / "outside", ".codex/config.toml") == "secret"
    assert interface.read_in_home(tmp_path / "home", ".codex/config.toml") is None
