"""The programs that only run another, and where among their words that other is named."""

from typing import NamedTuple

from mosaic_broker.commands.words import names

SHELLS = names("ash bash dash ksh sh zsh")
INTERPRETERS = SHELLS | names("node python python3 ruby source .")
SHELL_VALUED = names("-o -O --init-file --rcfile")


class Wrapper(NamedTuple):
    """Each string is a list of words, with spaces between."""

    #: Options that take a value.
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
