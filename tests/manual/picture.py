"""Draws docs/watch.svg: the live view, over the demo's scripted team. `make picture` runs it."""

import asyncio
import re

from mosaic_broker.demo.web_story import team_at_work
from mosaic_broker.tui.app import Watch
from mosaic_broker.tui.feed import Scope
from tests.manual.reference import CHECKOUT


async def draw(places):
    app = Watch(Scope(places))
    async with app.run_test(size=(126, 27)) as pilot:
        while "Redeem" not in (picture := app.export_screenshot()) or "asked" not in picture:
            await pilot.pause(0.5)
    return re.sub(r"(?s)@font-face \{.*?\}|<!--.*?-->", "", picture)  # They name other hosts.


with team_at_work() as stage:
    (CHECKOUT / "docs/watch.svg").write_text(asyncio.run(draw(stage.places)))
