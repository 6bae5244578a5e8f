"""Sends one notification through Apprise, in a process of its own: Apprise blocks, and is large.

It reads {url, title, body} on stdin, and says nothing but its exit status. The URL is a secret.
"""

import json
import sys

REFUSED, BAD_URL = 3, 4


def main() -> int:
    import apprise

    order = json.load(sys.stdin)
    services = apprise.Apprise()
    if not services.add(order["url"]):
        return BAD_URL
    sent = services.notify(order["body"], order["title"], body_format=apprise.NotifyFormat.TEXT)
    return 0 if sent else REFUSED


if __name__ == "__main__":
    sys.exit(main())
