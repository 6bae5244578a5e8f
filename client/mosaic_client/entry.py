"""`mosaic`. The verbs that programs call load nothing that only the others need."""

import os
import sys


def main() -> int:
    verb, arguments = sys.argv[1:2], sys.argv[2:]
    if os.path.basename(sys.argv[0]) == "git-remote-mosaic":
        from mosaic_client import git_remote

        return git_remote.run(sys.argv[1:])
    if verb == ["git-lfs-transfer"]:
        from mosaic_client import git_lfs

        return git_lfs.run()
    if verb == ["hook"]:
        from mosaic_client import hook

        status = hook.run(arguments)
        sys.stdout.flush()
        os._exit(status)  # Taking the interpreter down in good order costs a tenth of the time.

    from mosaic_client.cli.running import run

    return run(verb + arguments)
