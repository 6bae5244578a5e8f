"""`mosaic`. The verbs that programs call load nothing that only the others need."""

import sys


def main() -> int:
    verb, arguments = sys.argv[1:2], sys.argv[2:]
    if verb == ["hook"]:
        from mosaic_client import hook

        return hook.run(arguments)

    from mosaic_client.cli.running import run

    return run(verb + arguments)
