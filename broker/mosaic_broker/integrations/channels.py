"""The ways out for mail. A `Channel` makes one attempt at one message, and `outbound` retries.

In a notification, nothing that an agent wrote can ping anyone, link anywhere or be markup.
"""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import trio

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Config
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.host import processes
from mosaic_broker.host.places import bus_file
from mosaic_broker.integrations import notifier
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.passkeys import queries as passkey_queries
from mosaic_broker.server.callers import Human
from mosaic_broker.storage import stores
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import Sort
from mosaic_broker.supervision import lists
from mosaic_client import rendering, times
from mosaic_schema.decisions import Decision, Resolve
from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.inert import inert, one_line, short
from mosaic_schema.mail import Message
from mosaic_schema.runs import Reference
from mosaic_schema.wire import BUS

_SECONDS = 30
_NOTIFIER_SAYS = {
    notifier.REFUSED: "the service refused it, or did not answer",
    notifier.BAD_URL: "Apprise cannot use the URL in this credential; `busctl check` says why",
}

# Each service has its own markup and its own escapes, but none gives these look-alikes a meaning.
_FULL_WIDTH = {ord(sign): ord(sign) + 0xFEE0 for sign in "@<>[]*_~`|#&\\{}"}
_COLON = re.compile(r":(?=\S)")  # As in a link, or an emoji's code.
_CHARACTERS, _LINES = 900, 15
#: For each sort of mail, what it is called. The most urgent is first, and is sent first.
HEADINGS: dict[Sort, str] = {
    "pointer": "Review",
    "landing": "Trouble",
    "notice": "Trouble",
    "blocked": "Blocked work",
    "request": "Request",
    "claim": "Mail",
    "news": "Mail",
}

#: Gives an answer of the human's, with all that follows from it.
Resolver = Callable[[Ledger, Human, Resolve], object]


class Undelivered(Exception):
    """An attempt has failed. Its words go into the record, so they hold no secret and no path."""

    def __init__(self, words: str) -> None:
        self.words = words


class Arrived(NamedTuple):
    """What else is to be recorded with a delivery: a `detail` in its row, and other rows."""

    detail: str | None = None
    settle: Callable[[Ledger], object] = lambda _: None


@dataclass(frozen=True)
class Channel:
    transport: str
    address: str | None
    holder_run: str | None
    business: str
    role: str
    config: Config

    @property
    def way(self) -> dict[str, str | int | None]:
        """What goes into each delivery's row."""
        return {"transport": self.transport, "address": self.address, "holder_run": self.holder_run}

    async def attempt(self, tx: Ledger, message: Message) -> Arrived:
        """Raises `Undelivered`."""
        raise NotImplementedError

    def desk(self, tx: Ledger) -> str | None:
        """The address of the web desk, if one is in use."""
        named = self.config.business(self.business).settings.web_origin
        desks = [named] if named else [key.origin for key in passkey_queries.enrolled(tx)]
        return desks[-1].rstrip("/") if desks else None

    async def run(self, command: list[str], given: object, statuses: Mapping[int, str]) -> Arrived:
        """Delivers through a program, which reads `given`. `statuses` explains its failures.

        It handles agents' text, so it carries a run's mark and cannot act as the human.
        """
        secrets = {reference.env for reference in self.config.references()}
        env = {name: value for name, value in os.environ.items() if name not in secrets}
        with trio.move_on_after(_SECONDS):
            try:
                done = await trio.run_process(
                    ["prlimit", f"--locks={processes.run_mark()}", "--", *command],
                    stdin=msgspec.json.encode(given),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=env | {"MOSAIC_ADDRESS": self.address or ""},
                    check=False,
                    start_new_session=True,
                    deliver_cancel=_kill_group,
                )
            except OSError as error:
                raise Undelivered(f"it could not start: {error.strerror}") from None
            if status := done.returncode:
                raise Undelivered(statuses.get(status, f"it exited with status {status}"))
            return Arrived()
        raise Undelivered(f"it took over {_SECONDS} seconds")


@dataclass(frozen=True)
class Notification(Channel):
    url: Reference

    async def attempt(self, tx: Ledger, message: Message) -> Arrived:
        decision = decision_queries.get(tx, message.decision) if message.decision else None
        sort = mail_queries.sort_of(tx, message.seq)
        waiting = await trio.to_thread.run_sync(self._count_what_waits, abandon_on_cancel=True)
        title, body = notification(message, sort, decision, waiting, self.desk(tx))
        try:
            url = credentials.read(self.url, str(self.address), self.config.worked_in())
        except InvalidConfiguration:  # Its words hold a path, which the record must not.
            raise Undelivered("its credential cannot be used; `busctl check` says why") from None
        command = [*processes.module_command(notifier.__name__)]
        return await self.run(command, {"url": url, "title": title, "body": body}, _NOTIFIER_SAYS)

    def _count_what_waits(self) -> int:
        """It reads the whole board, which is too slow for the event loop."""
        with stores.ledger_snapshot(bus_file(self.config.data_root)) as tx:
            waiting = lists.needs_you(tx, [self.config.business(self.business)])
            return sum(part.size for part in waiting)


@dataclass(frozen=True)
class Command(Channel):
    argv: list[str]

    async def attempt(self, tx: Ledger, message: Message) -> Arrived:
        given = msgspec.to_builtins(message) | {"address": self.address}
        return await self.run(self.argv, given, {})


async def _kill_group(process: trio.Process) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def notification(
    message: Message, sort: Sort, decision: Decision | None, waiting: int, desk: str | None
) -> tuple[str, str]:
    """The title and the body. `decision` is the one that the message is about, and `waiting` is
    how many things need the human in all.

    `desk` is the address of the web desk. The link to it is the bus's own, and the only one.
    """
    sender = decision.raised_by_role if decision else message.from_role
    what = "Decision" if decision else HEADINGS[sort]
    title = f"{what} from {'the bus' if sender == BUS else sender} in {message.business}"
    room = 2 if sort == "news" else 1  # The daily brief is news, and is long.
    lines = _excerpt(_words(message, decision), _CHARACTERS * room, _LINES * room)
    if decision and decision.state == "open":
        if not decision.action:
            lines += [f"│ {n}. {one_line(o.text, 70)}" for n, o in enumerate(decision.options, 1)]
        lines.append(rendering.consequence(decision))
    if waiting > 1:
        lines.append(f"{waiting:,} things need you.")
    way = f"open {short(message.decision)}" if message.decision else f"show {short(message.id)}"
    page = f"decisions/{message.decision}" if message.decision else f"mail/{message.id}"
    link = f"\n{desk}/{page}" if desk else ""
    return plain(title), plain("\n".join([*lines, f"busctl {way}"])) + link


def _words(message: Message, decision: Decision | None) -> str:
    """A decision's own notice is worded for an agent, with ids and the keys of its options."""
    own = body_of(message)
    if not decision:
        return own
    parts = [own] if message.class_ != "DECISION" else []
    if decision.action and decision.raised_by_role != BUS:
        parts.append(one_line(rendering.matter(decision)))
    return "\n".join([*parts, decision.question])


def body_of(message: Message) -> str:
    """The bus writes times for programs, and here they are for a person."""
    return times.within(message.body) if message.from_role == BUS else message.body


def _excerpt(text: str, characters: int, lines: int) -> list[str]:
    whole = inert(text)
    shown = "\n".join(whole[:characters].split("\n")[:lines])
    return [f"│ {line}" for line in (shown if shown == whole else f"{shown}…").split("\n")]


def plain(text: str) -> str:
    """With a look-alike for each sign that a service could take for markup, a link or a ping."""
    return _COLON.sub("\uff1a", text.translate(_FULL_WIDTH))
