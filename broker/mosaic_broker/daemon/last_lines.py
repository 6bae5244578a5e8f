"""The end of what a run has shown, fit to be stored in a notice."""

from mosaic_broker.config import credentials
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.launching.headless.transcript import Transcript
from mosaic_broker.launching.screens import Screen
from mosaic_broker.rules.callers import Holder, Run
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line

_LINES, _WIDTH = 12, 200


def last_lines(broker: Broker, run: Run, *, headless: bool = True) -> str:
    """A terminal is read by asking tmux, which blocks. Empty if a secret could be left in it."""
    config = broker.config
    transcript = Transcript(config.data_root, run.business, run.role)
    try:
        if headless:
            text = transcript.text()
        else:
            held = Holder.of(run, config).seat.credentials.items()
            transcript.keep_out([credentials.read(secret, name, []) for name, secret in held])
            text = Screen(broker.places, run.business, run.role).text() if run.detached else None
    except (Refusal, OSError):
        return ""
    lines = [line for line in transcript.censored(text or "").splitlines() if line.strip()]
    return "\n".join(one_line(line, _WIDTH) for line in lines[-_LINES:])
