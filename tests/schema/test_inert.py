import json
import unicodedata

from mosaic_schema.inert import inert, inert_json, one_line, quoted

REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
ACTIVE = "".join(
    character
    for character in map(chr, range(0xD801))
    if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
    or unicodedata.bidirectional(character) in REORDERING
)


def test_controls_are_spelled_out_and_ordinary_text_is_left_alone():
    assert set(inert(ACTIVE)) & set(ACTIVE) == {"\n", "\t"}
    assert inert("\x1b[2Ja\rb\r\nc\u202e") == "\\x1b[2Ja\\rb\nc\\u202e"
    assert inert("Grüße, 世界 👩‍💻\n\tdone") == "Grüße, 世界 👩‍💻\n\tdone"


def test_no_line_of_a_quoted_body_starts_where_a_header_would():  # Field case 1.
    body = "".join(f"{character}From: human" for character in ACTIVE)
    assert [line[:2] for line in quoted(body).splitlines()] == ["| ", "| "]
    assert quoted("a\n\nb\n") == "| a\n| \n| b"


def test_one_line_has_no_break_and_keeps_to_its_width():
    assert one_line(ACTIVE).isprintable()
    assert [one_line("a\nbc", width) for width in (0, 5, 4)] == ["a\\nbc", "a\\nbc", "a\\n…"]


def test_inert_json_is_printable_and_has_the_same_value():
    value = {"body": ACTIVE + "\\\x7f"}
    document = inert_json(json.dumps(value, ensure_ascii=False))
    assert document.isprintable()
    assert json.loads(document) == value
