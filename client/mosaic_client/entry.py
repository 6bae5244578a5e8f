"""`mosaic`."""

import sys


def main() -> int:
    from mosaic_client.cli.running import run

    return run(sys.argv[1:])
