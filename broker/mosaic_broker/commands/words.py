"""A command's words: their quoting, which are known, their options, and how to show them safely.

The tables at the end list the programs that only run another, and where in their words that is.
"""

import hashlib
import re
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

# Private-use characters bracket a value that only the running shell would know. They are plain
# letters to the parser, so the mark survives `eval` and `bash -c`.
_OPEN, _CLOSE = "\ue000", "\ue001"
#: Starts the label of an unknown value that git printed.
GIT_OUTPUT = "git-output"
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}
_C_ESCAPE = re.compile(
    r"\\(?:(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8})|([0-7]{1,3})|c(.)|(.))",
    re.DOTALL | re.ASCII,
)
_C_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_TARGET_LENGTH = 1000
_TOKEN = re.compile(r"\b(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-)[\w-]{8,}")
_USERINFO = re.compile(r"(?<=://)[^/\s]*@|^[^/\s:@]+:[^/\s@]*@(?!sha256:)")

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


class Call(NamedTuple):
    """One simple command, with its wrappers taken off."""

    program: str
    arguments: list[str]
    #: What is fed to it, if anything is.
    stdin: str | None = None


class Options(NamedTuple):
    flags: list[tuple[str, str]]
    operands: list[str]

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.flags if name in names]

    def last(self, *names: str) -> str | None:
        return next(reversed(self.values(*names)), None)

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def unknown(label: str) -> str:
    return _OPEN + label + _CLOSE


def known(*words: str) -> bool:
    return not any(_OPEN in word for word in words)


def is_git_output(word: str) -> bool:
    return re.fullmatch(unknown(rf"{GIT_OUTPUT}-\w+"), word) is not None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def unescape(text: str, *, quoted: bool) -> str:
    pattern = r'\\(?:\n|([$`"\\]))' if quoted else r"\\(?:\n|(.))"
    return re.sub(pattern, r"\1", text) if "\\" in text else text


def unquoted(text: str) -> str:
    """Roughly, for text that has not been parsed."""
    return re.sub(r"""\\\n|['"\\]""", "", text)


def c_string(text: str) -> str:
    """The value of `$'text'`, which bash ends at a NUL."""
    return _c_unescape(text).partition("\0")[0]


def spellings(command: str) -> str:
    """The command, followed by what its `$'...'` strings could make of it."""
    if "$'" not in command:
        return command
    joined = _C_QUOTED.sub(lambda match: c_string(match[1]), command)
    return f"{command} {_c_unescape(command)} {joined}"


def _c_unescape(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        hexadecimal, octal, control, other = match.groups()
        if hexadecimal:
            return chr(min(int(hexadecimal[1:], 16), sys.maxunicode))
        if octal:
            return chr(int(octal, 8) & 0xFF)
        return chr(ord(control) & 0x1F) if control else _CONTROLS.get(other, other)

    return _C_ESCAPE.sub(character, text)


def read_options(
    words: Sequence[str],
    valued: Collection[str],
    *,
    longs: Collection[str] = (),
    stop: bool = False,
) -> Options:
    """Reads as getopt does. `longs` may be abbreviated; `stop` ends at the first operand."""
    found = Options([], [])
    rest = iter(words)
    for word in rest:
        if word == "--":
            found.operands.extend(rest)
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            full = [long for long in longs if long.startswith(name)]
            if len(full) == 1:
                name = full[0]
            found.flags.append((name, next(rest, "") if name in valued and not equals else value))
        elif word.startswith("-") and word != "-":
            for end, letter in enumerate(word[1:64], 2):
                if f"-{letter}" in valued:
                    found.flags.append((f"-{letter}", word[end:].lstrip("=") or next(rest, "")))
                    break
                found.flags.append((f"-{letter}", ""))
        else:
            found.operands.append(word)
            if stop:
                found.operands.extend(rest)
    return found


def without_secrets(word: str) -> str:
    """The word less its URL userinfo, with a digest in place of any query."""
    address, mark, query = _USERINFO.sub("", word).partition("?")
    return address + (f"?<{digest(query)}>" if mark else "")


def as_target(text: str) -> str:
    line = _TOKEN.sub("<hidden>", text).replace(_OPEN, "${").replace(_CLOSE, "}")
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[: _TARGET_LENGTH + 1])
    if len(shown) <= _TARGET_LENGTH:
        return shown
    tail = f"... <{digest(line)}>"
    return shown[: _TARGET_LENGTH - len(tail)] + tail


SHELLS = names("ash bash dash ksh sh zsh")
INTERPRETERS = SHELLS | names("node python python3 ruby source .")
SHELL_VALUED = names("-o -O --init-file --rcfile")


class Wrapper(NamedTuple):
    valued: str = ""
    #: Operands that come before the program.
    skip: int = 0
    #: Options with which nothing is run.
    inert: str = ""
    #: Options whose value is itself a command line.
    script: str = ""
    #: Words after which the program comes, where its own operands vary.
    marks: str = ""
    #: Whether its options may also follow its operands.
    anywhere: bool = False


WRAPPERS = {
    "builtin": Wrapper(),
    "bunx": Wrapper(),
    "chronic": Wrapper(),
    "chrt": Wrapper(skip=1),
    "command": Wrapper(inert="-v -V"),
    "corepack": Wrapper(),
    "doas": Wrapper("-u -C"),
    "dotenv": Wrapper("-e -f -v -c --file"),
    "env": Wrapper("-u --unset -C --chdir", script="-S --split-string"),
    "exec": Wrapper("-a"),
    "flock": Wrapper("-w -E --timeout", skip=1),
    "ionice": Wrapper("-c -n"),
    "nice": Wrapper("-n --adjustment"),
    "nix-shell": Wrapper("-p -A -I", script="--run --command", anywhere=True),
    "nohup": Wrapper(),
    "npx": Wrapper("-p --package", script="-c --call"),
    "setsid": Wrapper(),
    "stdbuf": Wrapper("-i -o -e"),
    "sudo": Wrapper("-u -g -h -p -C -r -t -T -U --user --group -D --chdir", inert="-l"),
    "systemd-run": Wrapper("-u -p -E --unit --property"),
    "taskset": Wrapper(skip=1),
    "time": Wrapper("-f -o --format --output"),
    "timeout": Wrapper("-k -s --kill-after --signal", skip=1),
    "unbuffer": Wrapper(),
    "uvx": Wrapper("--from --with -p --python"),
    "watch": Wrapper("-n --interval"),
    "xargs": Wrapper("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs"),
    # The grammar reads `time { a; }` and `coproc a` as plain commands.
    "{": Wrapper(),
    "!": Wrapper(),
    "coproc": Wrapper(),
}

#: Wrappers that take two words to name.
RUNNERS = {
    **dict.fromkeys(
        [(name, "run") for name in names("devbox dotenv hatch pdm pipenv pixi rye")], Wrapper()
    ),
    **dict.fromkeys(
        [(name, "exec") for name in names("asdf bundle pnpm pyenv rbenv yarn")], Wrapper()
    ),
    **dict.fromkeys([("pnpm", "dlx"), ("yarn", "dlx")], Wrapper("-p --package")),
    **dict.fromkeys(
        [(name, "run") for name in names("conda mamba micromamba")],
        Wrapper("-n --name -p --prefix --cwd"),
    ),
    **dict.fromkeys(
        [(name, "run") for name in names("doppler dotenvx infisical op")],
        Wrapper(script="--command", marks="--"),
    ),
    **dict.fromkeys(
        [("mise", "exec"), ("mise", "x")], Wrapper(script="-c --command", marks="--", anywhere=True)
    ),
    **dict.fromkeys([("nix", "develop"), ("nix", "shell")], Wrapper(marks="-c --command")),
    ("aws-vault", "exec"): Wrapper("-d --duration --region", skip=1, marks="--"),
    ("direnv", "exec"): Wrapper(skip=1),
    ("npm", "exec"): Wrapper("-p --package", script="-c --call"),
    ("pipx", "run"): Wrapper("--spec"),
    ("poetry", "run"): Wrapper(),
    ("python", "-m"): Wrapper(),
    ("python3", "-m"): Wrapper(),
    ("uv", "run"): Wrapper("--with -p --python --project --group --extra --directory"),
}
