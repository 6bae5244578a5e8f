"""`busctl` and `mosaic-busctl`."""

import sys

from mosaic_broker.busctl import handover


def main() -> int:
    arguments = sys.argv[1:]
    handover.pass_on_if_systemds(arguments)

    from mosaic_broker.busctl.root import run

    return run(arguments)


if __name__ == "__main__":
    sys.exit(main())
