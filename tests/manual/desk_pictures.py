"""Draws docs/web.png. Given a folder, it draws every page there instead, narrow and wide, light
and dark, for a person to look through. `make picture` runs it."""

import base64
import sys
from pathlib import Path

from tests.manual.reference import CHECKOUT
from tests.support.ports import free_port
from tests.support.world import World
from tests.web import night
from tests.web.browsers import Phone, launched

PLAIN = "waiting stuck landed tonight requirements board mail team spending timeline more passkeys"


def addresses(world):
    found = {"brief": "/"} | {name: f"/{name}" for name in PLAIN.split()}
    for item in world.desk.needs_you().items:
        if item.kind == "decision":
            found[item.reason] = f"/decisions/{item.id}"
    guess = next(each for part in world.desk.brief().requirements for each in part.guessed)
    return found | {
        "requirement": "/requirement?ref=REQ-1",
        "task-landed": "/tasks?ref=1",
        "task-review": "/tasks?ref=4",
        "task-blocked": "/tasks?ref=5",
        "thread": f"/mail/{world.desk.plain_mail().items[0].id}",
        "all-mail": "/mail/all",
        "decisions": "/decisions",
        "role": "/team/acme/coder",
        "search": "/timeline?q=receipt",
        "guess": f"/show?id={guess.id}",
    }


def side_by_side(browser, pictures):
    page = browser.new_page(viewport={"width": 100, "height": 100})
    style = "width: 390px; border-radius: 14px; outline: 1px solid #8886"
    images = "".join(
        f'<img style="{style}" src="data:image/png;base64,{base64.b64encode(each).decode()}">'
        for each in pictures
    )
    page.set_content(f'<p style="display: inline-flex; gap: 14px; padding: 2px">{images}')
    return page.locator("p").screenshot(omit_background=True)


def draw(world, browser, link, folder):
    pages, pictures = addresses(world), []
    with Phone(browser) as phone:
        phone.enrol(link)
        for name, scheme in {"tonight": "dark", "brief": "light", "landing": "light"}.items():
            phone.page.emulate_media(color_scheme=scheme)
            phone.visit(pages[name])
            pictures.append(phone.page.screenshot())
        phone.page.emulate_media(color_scheme="dark")
        phone.page.locator("#change").evaluate("heading => heading.scrollIntoView()")
        pictures.append(phone.page.screenshot())
        if not folder:
            (CHECKOUT / "docs/web.png").write_bytes(side_by_side(browser, pictures))
            return
        for name, address in pages.items():
            phone.visit(address)
            for width in (390, 1280):
                phone.page.set_viewport_size({"width": width, "height": 844})
                height = phone.page.evaluate("document.documentElement.scrollHeight")
                phone.page.set_viewport_size({"width": width, "height": height})
                for scheme in ("light", "dark"):
                    phone.page.emulate_media(color_scheme=scheme)
                    phone.page.screenshot(path=folder / f"{name}-{width}-{scheme}.png")


if __name__ == "__main__":
    with World() as world, launched() as browser:
        world.start_daemon()
        with night.metered(world):
            team = night.work(world)  # Its runs live as long as it does.
        desk = world.spawn("busctl", "web", "--port", free_port(), text=True, stderr=None)
        link = next(line for line in desk.stdout if "/enrol#" in line).strip()
        draw(world, browser, link, Path(sys.argv[1]) if sys.argv[1:] else None)
