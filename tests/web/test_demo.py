"""`busctl demo --web`."""

import os
import signal
from pathlib import Path

import pytest

from tests.web.browsers import Phone

pytestmark = pytest.mark.web


def desk_of(demo):
    children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children").read_text().split()
    (desk,) = (id for id in children if Path(f"/proc/{id}/cmdline").read_text().endswith("\0web\0"))
    return int(desk)


def test_it_shows_a_morning_and_outlives_its_desk(stopped, from_scratch, browser):
    demo = stopped.spawn("busctl", "demo", "--web", text=True)
    link = next(line for line in demo.stdout if "/enrol#" in line)
    with Phone(browser, 1280, color_scheme="dark") as desktop:
        desktop.enrol(link.strip())
        for words in ("Add discounts", "A cart takes only one discount.", "$"):
            desktop.sees(words)
        os.kill(desk_of(demo), signal.SIGKILL)
        assert any("starts again" in line for line in demo.stdout)
        assert any("The desk is at" in line for line in demo.stdout)
        desktop.visit("/waiting")
        desktop.follow("deploy on staging")
        desktop.tap("Deny")
        desktop.sees("more waiting")
        desktop.visit("/spending")
        desktop.sees("By requirement")
    demo.terminate()
    assert (demo.communicate()[1], demo.returncode) == ("", 0)
