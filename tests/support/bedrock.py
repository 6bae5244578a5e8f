"""The binary frames in which Amazon Bedrock streams a reply."""

import base64
import json
import struct
from zlib import crc32

_HEADERS = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}


def frame(event, kind="event"):
    """`event` is JSON text."""
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in (_HEADERS | {":message-type": kind}).items()
    )
    payload = json.dumps({"bytes": base64.b64encode(event.encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
    return message + struct.pack(">I", crc32(message))
