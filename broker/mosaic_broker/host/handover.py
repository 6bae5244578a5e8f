"""systemd ships a `busctl` too. Command lines that are meant for it go to it."""

import os
import sys

SYSTEMD_VERBS = frozenset(
    {"list", "monitor", "capture", "tree", "introspect", "call", "emit", "wait"}
    | {"get-property", "set-property"}
)
_OUR_OPTIONS = ("--help", "-h", "--version")
#: The programs already handed to. One may be a version manager's shim, which leads back here.
_TRIED = "MOSAIC_BUSCTL_TRIED"


def is_systemds(arguments: list[str]) -> bool:
    if not arguments or arguments[0] in _OUR_OPTIONS:
        return False
    verb, *rest = arguments
    if verb == "status":  # Ours takes no argument but the value of --business.
        return any(
            word in ("--user", "--system") or (word[:1] != "-" and before != "--business")
            for before, word in zip(arguments, rest, strict=False)
        )
    if verb.startswith("-"):  # Our options follow the verb, so a leading one is systemd's.
        names_a_verb = not SYSTEMD_VERBS.isdisjoint(rest)
        return verb in ("--user", "--system") or names_a_verb or is_systemds(rest)
    return verb in SYSTEMD_VERBS


def is_ours(path: str) -> bool:
    with open(path, "rb") as file:
        return b"mosaic_broker" in file.read(4096)


def on_path() -> list[str]:
    """Every `busctl` on PATH, in order."""
    found = (os.path.join(folder, "busctl") for folder in os.get_exec_path())
    return [path for path in found if os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK)]


def pass_on_if_systemds(arguments: list[str]) -> None:
    """Returns only if the command line is ours."""
    if not is_systemds(arguments):
        return
    tried = os.environ.get(_TRIED, "").split(os.pathsep)
    for path in on_path():
        if path not in tried and not is_ours(path):
            env = os.environ | {_TRIED: os.pathsep.join([*tried, path])}
            os.execve(path, ["busctl", *arguments], env)
    print(
        "busctl: this command line is for systemd's busctl, which is not on PATH. "
        "See `busctl --help` for the verbs of Mosaic Bus.",
        file=sys.stderr,
    )
    sys.exit(2)
