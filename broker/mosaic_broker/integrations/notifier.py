"""Sends one notification through Apprise, in a process of its own: Apprise blocks, and is large.

It reads {url, title, body} on stdin, and says nothing but its exit status. The URL is a secret.
"""

import json
import re
import sys

REFUSED, BAD_URL = 3, 4


def problem_with(url: str) -> str | None:
    """Why nothing could be sent there. It sends nothing, and names only the URL's scheme."""
    import apprise

    if apprise.Apprise().add(url):
        return None
    if not (found := re.match(r"([a-z0-9]{1,20})://", url.lower())):
        return "It is not a URL. Give one such as ntfys://host/topic."
    for service in apprise.Apprise().details(show_requirements=True, show_disabled=True)["schemas"]:
        if found[1] in (*(service["protocols"] or ()), *(service["secure_protocols"] or ())):
            if service["enabled"]:
                return f"It is not a whole {found[0]} URL. See {service['setup_url']}."
            needs = service["requirements"]
            packages = " ".join(needs["packages_required"])
            return f"{found[0]} cannot work in this installation. {needs['details']} {packages}"
    return f"Apprise knows no service {found[0]}. Correct it."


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
