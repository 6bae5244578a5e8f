"""`mosaic git-credential USER VARIABLE ACTION`: gives git the run's own token."""

import os
import sys

from mosaic_schema.errors import Usage


def answer(arguments: list[str]) -> int:
    if len(arguments) != 3:
        raise Usage("This is for git to call. The launcher has set that up.")
    user, variable, action = arguments
    sys.stdin.buffer.read()
    if action == "get":
        if not (token := os.environ.get(variable)):
            with open(os.environ[f"{variable}_FILE"], encoding="utf-8-sig") as file:
                token = file.read()
        print(f"username={user}\npassword={token.strip()}")
    return 0
