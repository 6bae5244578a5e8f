"""A wrong value is explained in words, and not in the decoder's. Field case 111."""

import json

import pytest

from mosaic_schema.decisions import Ask
from mosaic_schema.decoding import decode_request
from mosaic_schema.errors import InvalidParameter

OPTIONS = [{"key": "a", "text": "One"}, {"key": "b", "text": "Two"}]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"question": ""}, "`question`: it is empty"),
        ({"question": 7}, "it cannot be a whole number. Give text"),
        ({"question": None}, "it cannot be null"),
        ({"recommendation": "x" * 201}, "more than 200 characters"),
        ({"options": OPTIONS[:1]}, "fewer than 2 items"),
        ({"options": OPTIONS * 5}, "more than 9 items"),
        ({"options": [{"key": "a"}, OPTIONS[1]]}, "`options[0].text`: it is missing"),
        ({"expiresInSeconds": 0}, "it must be more than 0."),
        ({"expiresInSeconds": 10**9}, "it is more than 31622400."),
        ({"domain": "legal"}, "it cannot be 'legal'. Give one of"),
        ({"colour": "red"}, "`colour`: there is no such field"),
    ],
)
def test_it_says_what_is_wrong(given, words):
    call = {"question": "Which?", "options": OPTIONS, "recommendation": "a"} | given
    with pytest.raises(InvalidParameter) as refusal:
        decode_request(Ask, json.dumps(call).encode())
    assert words in refusal.value.message
