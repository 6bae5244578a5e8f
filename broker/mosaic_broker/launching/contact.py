"""Keeps a supervisor in touch with the daemon, and ends a run that can never be reached again."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.launching.signals import PAUSE, RESUME
from mosaic_schema.errors import NotARun, Refusal
from mosaic_schema.runs import CheckedIn

_LOOK_SECONDS = 1
_UNKNOWN = "The daemon has no record of this run, as after restoring a backup. So it was ended."
_CLEARED = "The runtime folder was cleared, which cut this run off from the bus. So it was ended."


class Contact:
    def __init__(self, places: Places, wiring: Path) -> None:
        self._places, self._wiring, self._kept = places, wiring, False
        #: Why the run was ended, if it was for want of the daemon.
        self.problem: str | None = None

    def check_in(self, patience: float = 0) -> CheckedIn | None:
        """None if the daemon cannot say."""
        with suppress(Refusal), LocalBus(self._places, patience=patience) as bus:
            return bus.check_in()
        return None

    def keep(self) -> None:
        """Whatever it learns, it tells the supervisor by the signal that the daemon would send."""
        if not self._kept:
            self._kept, wiring = True, os.open(self._wiring, os.O_PATH)
            threading.Thread(target=self._keep, args=(wiring,), daemon=True).start()

    def _keep(self, wiring: int) -> None:
        while not self.problem and os.fstat(wiring).st_nlink:
            try:
                with LocalBus(self._places) as bus:
                    os.kill(os.getpid(), PAUSE if bus.check_in().paused else RESUME)
                    while os.fstat(wiring).st_nlink and bus.stays_connected(_LOOK_SECONDS):
                        pass
            except NotARun:
                self.problem = _UNKNOWN
            except Refusal:
                time.sleep(_LOOK_SECONDS)
        self.problem = self.problem or _CLEARED
        os.kill(os.getpid(), signal.SIGTERM)
