"""The programs that only run another program, and how to find that program in their words."""

import re
from typing import NamedTuple

from mosaic_broker.gating.words import names

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
SHELLS = names("ash bash dash ksh sh zsh")
SHELL_VALUED = names("-o -O --init-file --rcfile")


class Wrapper(NamedTuple):
    valued: str = ""
    #: Operands that come before the program.
    skip: int = 0
    chdir: str = ""
    #: Options with which nothing is run.
    inert: str = ""
    #: Options whose value is itself a command line.
    script: str = ""


WRAPPERS = {
    "builtin": Wrapper(),
    "bunx": Wrapper(),
    "command": Wrapper(inert="-v -V"),
    "corepack": Wrapper(),
    "doas": Wrapper("-u -C"),
    "env": Wrapper("-u --unset", chdir="-C --chdir", script="-S --split-string"),
    "exec": Wrapper("-a"),
    "flock": Wrapper("-w -E --timeout", skip=1),
    "ionice": Wrapper("-c -n"),
    "nice": Wrapper("-n --adjustment"),
    "nohup": Wrapper(),
    "npx": Wrapper("-p --package", script="-c --call"),
    "setsid": Wrapper(),
    "stdbuf": Wrapper("-i -o -e"),
    "sudo": Wrapper("-u -g -h -p -C -r -t -T -U --user --group", chdir="-D --chdir", inert="-l"),
    "time": Wrapper("-f -o --format --output"),
    "timeout": Wrapper("-k -s --kill-after --signal", skip=1),
    "uvx": Wrapper("--from --with -p --python"),
    "xargs": Wrapper("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs"),
    # The grammar reads `time { a; }` and `coproc a` as plain commands.
    "{": Wrapper(),
    "!": Wrapper(),
    "coproc": Wrapper(),
}

#: Wrappers that take two words to name.
RUNNERS = {
    ("pipx", "run"): Wrapper("--spec"),
    ("poetry", "run"): Wrapper(),
    ("python", "-m"): Wrapper(),
    ("python3", "-m"): Wrapper(),
    ("uv", "run"): Wrapper("--with -p --python --project --group --extra", chdir="--directory"),
}
