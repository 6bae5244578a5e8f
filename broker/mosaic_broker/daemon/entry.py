"""The command line of `mosaic-busd`, and the settings of its process."""

import argparse
import gc
import logging
import os
import resource
import sys
from pathlib import Path

from mosaic_broker.host.places import Places
from mosaic_schema import __version__
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import inert

log = logging.getLogger("mosaic-busd")


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="mosaic-busd",
        description="The Mosaic Bus daemon. It stays in the foreground and logs to stderr. "
        "SIGHUP reloads the configuration, and SIGTERM stops it without ending any run.",
        epilog="`busctl setup` configures and starts it. `busctl init` only configures it.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "--runtime-root",
        type=lambda text: Path(text).resolve(),
        metavar="DIR",
        help="keep reports in DIR/.regulator/events.db (default: the data root)",
    )
    parser.add_argument(
        "--adopt-reports",
        action="store_true",
        help="accept a report store that was removed or replaced on purpose",
    )
    parser.add_argument(
        "--reset-passkeys",
        action="store_true",
        help="remove every passkey, on the record, because all of them are lost",
    )
    options = parser.parse_args()

    when = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(format=f"{when}%(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("mosaic_broker").setLevel(logging.INFO)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    os.umask(0o077)

    from mosaic_broker.daemon.serving import serve  # Only now, so that --help is quick.

    # Calls leave next to no cycles, and the collector's default pace is felt under load.
    gc.freeze()
    gc.set_threshold(10_000)
    try:
        serve(
            Places.from_environment(),
            options.runtime_root,
            adopt_reports=options.adopt_reports,
            reset_passkeys=options.reset_passkeys,
        )
    except Refusal as refusal:
        log.error("%s", inert(refusal.message))
    except OSError as error:
        log.error("%s. Check that the path is yours and the disk has room.", error)
    except KeyboardInterrupt:
        return 130
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
