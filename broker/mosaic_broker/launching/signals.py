"""The signals with which the daemon steers a supervisor, besides SIGTERM."""

import signal

PAUSE, RESUME = signal.SIGUSR1, signal.SIGUSR2
