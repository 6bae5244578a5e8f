"""`busctl` and `mosaic-busctl`."""

import gc
import sys

from mosaic_broker.host import handover


def main() -> int:
    arguments = sys.argv[1:]
    handover.pass_on_if_systemds(arguments)

    gc.set_threshold(50_000)  # Loading modules makes no garbage, and is most of a verb's time.
    from mosaic_broker.cli.root import run

    return run(arguments)


if __name__ == "__main__":
    sys.exit(main())
