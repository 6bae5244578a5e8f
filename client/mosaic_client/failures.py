"""What a caller is told when the daemon does not answer, and the key that makes a retry safe."""

import os
import time

from mosaic_schema.errors import DaemonUnreachable, OutcomeUnknown


def fresh_key() -> str:
    """Keys that rise with time land together in the daemon's index."""
    return f"{time.time_ns():x}{os.urandom(6).hex()}"


def unknown(method: str, key: str | None) -> OutcomeUnknown:
    way = f"Repeating it with the key {key} is safe." if key else "Check before repeating it."
    return OutcomeUnknown(
        f"The daemon went away before it answered {method}, "
        f"which may or may not have taken effect. {way}"
    )


def unreachable(path: str, error: OSError) -> DaemonUnreachable:
    return DaemonUnreachable(
        f"No daemon answers at {path} ({error.strerror or error}). "
        "The operator starts it with `mosaic-busd` or `systemctl --user start mosaic-bus`."
    )
