"""`python -m mosaic_broker.launcher.harness_start ORDER HARNESS ARGUMENT...`"""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

from mosaic_broker.launcher.harness_start import Order, claude, codex

_PREPARE = {"claude": claude.prepare, "codex": codex.prepare}


def main(order_file: str, *command: str) -> None:
    try:
        order = Order(**json.loads(Path(order_file).read_bytes()))
        shutil.rmtree(order.scratch, ignore_errors=True)
        Path(order.scratch).mkdir(mode=0o700)
        argv = _PREPARE[command[0]](order, list(command))
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores both.
            signal.signal(number, signal.SIG_DFL)
        os.execvp(argv[0], argv)
    except OSError as error:
        sys.exit(f"Mosaic Bus could not start {command[0]}: {error}. Mend that, and launch again.")


if __name__ == "__main__":
    main(*sys.argv[1:])
