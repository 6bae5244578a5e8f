"""The brief and the desk's waiting page, with ten unread mails for the human and with 10,000."""

import http.client
import time
from contextlib import ExitStack, closing
from statistics import median
from urllib.parse import urlsplit

from mosaic_broker.config import loading
from mosaic_broker.mail import delivery
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.stores import open_stores
from mosaic_schema.wire import HUMAN
from tests.bench.figures import Figure
from tests.support.ports import free_port
from tests.support.world import World
from tests.web.browsers import Phone, launched
from tests.web.conftest import Desk

FEW, MANY, TASKS = 10, 10_000, 5
#: Half of the backlog asks something, so each list of the large one fills its first page.
CLASSES = ("INFO", "REQUEST", "INFO", "BLOCKED")


def measure():
    with ExitStack() as stack:
        worlds = [stack.enter_context(World()) for _ in range(2)]
        with launched() as browser:
            pairs = zip(worlds, (FEW, MANY), strict=True)
            teams = [Backlog(stack, browser, world, size) for world, size in pairs]
        for name, work, rounds in (
            ("The brief", Backlog.brief, 300),
            ("`busctl brief`", Backlog.command, 30),
            ("The brief's page", Backlog.first_page, 300),
            ("The waiting page", Backlog.waiting_page, 300),
        ):
            times = [[timed(work, team) for team in teams] for _ in range(rounds)]
            few, many = map(median, zip(*times, strict=True))
            detail = f"{many * 1e3:.2f} ms against {few * 1e3:.2f} ms"
            yield Figure(f"{name}, {MANY:,} unread", many / few, f"x {FEW}", detail, 1.5)


class Backlog:
    """A small team, and a login to its desk."""

    def __init__(self, stack, browser, world, size):
        self.world, self.size = world, size
        fill(world, size)
        world.start_daemon()
        ref = world.desk.add_requirement("Customers can get a discount.").ref
        for _ in range(TASKS):
            world.desk.create_task("Add a cart", ref, assignee="coder")
        link = (desk := Desk(world, free_port()))()
        stack.callback(desk.stop)
        with Phone(browser) as phone:
            phone.enrol(link)
            self.cookies = "; ".join(f"{c['name']}={c['value']}" for c in phone.context.cookies())
        self.web = stack.enter_context(closing(http.client.HTTPConnection(urlsplit(link).netloc)))

    def brief(self):
        found = self.world.desk.brief()
        assert found.needs_you_total + found.claims_total == self.size

    def command(self):
        assert f"Needs you: {self.size // 2:,}" in self.world.busctl("brief").stdout

    def first_page(self):
        self.get("/")

    def waiting_page(self):
        self.get("/waiting")

    def get(self, path):
        try:
            self.web.request("GET", path, headers={"Cookie": self.cookies})
            page = self.web.getresponse().read().decode()
        except ConnectionError:  # The desk closes a connection that has been idle.
            self.web.close()
            return self.get(path)
        assert f"Mail {self.size - 1}:" in page or f"Mail {self.size - 3}:" in page
        return None


def fill(world, size):
    config = loading.load(world.places)
    sender = Actor(config.business(None), "coder")
    with open_stores(config.data_root, config.data_root) as stores:
        with stores.ledger.db:
            for n in range(size):
                body = f"Mail {n}: " + "some words " * 27
                delivery.post(stores.ledger, sender, HUMAN, CLASSES[n % 4], body, delivery.Links())
        for index in (stores.pending, stores.search):  # As a daemon would have left them.
            index.advance(stores.ledger.head)


def timed(work, team):
    start = time.perf_counter()
    work(team)
    return time.perf_counter() - start
