"""Runs one fuzz target under atheris, with its seeds and findings in the working folder."""

import json
import random
import sys
from pathlib import Path

import atheris

AWKWARD = [
    *(None, True, False, 0, -1, 1, 2, 1.0, 0.5, 2**62 + 1, 2**64, 10**400, 1e308),
    *(float("nan"), float("inf"), [], {}, [[]], [None], [""], {"": {}}, [0] * 1001),
    *(
        "",
        " ",
        "\0",
        "\n",
        "\ud800",
        "é" * 300,
        "/" + "a" * 300,
        "a" * 5000,
        "`",
        " - at `$.a`",
        "field `",
        "٣s",
    ),
]


def fuzz(target, seeds, words=(), mutator=None):
    corpus = Path("corpus")
    corpus.mkdir()
    for number, seed in enumerate(seeds):
        (corpus / f"{number:05}").write_bytes(seed)
    spelled = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
    Path("words").write_text("".join(f'"{word}"\n' for word in spelled))
    options = {"custom_mutator": mutator} if mutator else {}
    atheris.Setup([*sys.argv, "-dict=words", str(corpus)], target, **options)
    atheris.Fuzz()


def labelled(label, value):
    """An input that names what it is on its first line, and is JSON from there on."""
    return f"{label}\n{json.dumps(value)}".encode()


def json_mutator(words):
    """Changed bytes seldom stay JSON, so most changes are made to one value or key instead."""

    def mutate(data, size, seed):
        chance = random.Random(seed)
        label, _, text = data.partition(b"\n")
        try:
            root = [json.loads(text)]
        except (ValueError, RecursionError):
            root = None
        if root is None or chance.random() < 0.25:
            return (label + b"\n" + atheris.Mutate(text or b"{}", size))[:size]
        parent, key = chance.choice(_slots(root))
        old, other = parent[key], chance.choice(chance.choice([AWKWARD, words]))
        match chance.randrange(6), old:
            case 0, str():
                parent[key] = atheris.Mutate(ascii(old)[1:-1].encode() or b"a", 300).decode(
                    "latin1"
                )
            case 1, str():
                parent[key] = old + str(other)
            case 0 | 1, dict():
                old[str(other)] = chance.choice(AWKWARD)
            case 0 | 1, list():
                old += [*old[:1], other]
            case 2, _ if parent is not root:
                del parent[key]
            case 3, _ if isinstance(parent, dict):
                parent[str(other)] = parent.pop(key)
            case _:
                parent[key] = other
        return (label + b"\n" + json.dumps(root[0]).encode())[:size]

    return mutate


def _slots(root):
    found = [(root, 0)]
    for parent, key in found:
        if isinstance(value := parent[key], dict):
            found += ((value, name) for name in value)
        elif isinstance(value, list):
            found += ((value, index) for index in range(min(len(value), 3)))
    return found
