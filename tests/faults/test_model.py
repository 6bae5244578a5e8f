"""The real rules, writer and files against a plain model of claims, mail and decisions."""

import os
import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import trio
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mosaic_broker.config import loading
from mosaic_broker.config.editing import scaffold
from mosaic_broker.daemon import outcomes
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import questions, standing
from mosaic_broker.host.places import Places, bus_file
from mosaic_broker.mail import messages
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.runs import control, lifecycle, orders, queries
from mosaic_broker.server.callers import Actor, Holder, Human, require_holder
from mosaic_broker.server.queries import holder_of
from mosaic_broker.storage.stores import open_stores
from mosaic_broker.storage.writer import Writer
from mosaic_schema import errors
from mosaic_schema.decisions import Act, ListDecisions, Resolve, Withdraw
from mosaic_schema.mail import Ack, Fetch, Instruct, Send
from mosaic_schema.runs import Launch, Release, Revoke
from mosaic_schema.standing import GrantStanding
from mosaic_schema.wire import BUS, EVERYONE, HUMAN, Nothing

SOAK = os.environ.get("SOAK") == "1"
SEED = int(os.environ.get("SEED", int.from_bytes(os.urandom(4)) if SOAK else 1))
EXAMPLES, STEPS = (120, 150) if SOAK else (10, 100)

HOUR, DAY = 3600, 86400
ROLES = ["coder", "pm", "cto", "reviewer"]
#: Who must approve what, in the shipped team. None: nobody. Anything else is for the human.
ROUTES = {
    ("coder", "git.push.working"): None,
    ("coder", "task.scope.change"): "pm",
    ("cto", "task.scope.change"): "pm",
    ("pm", "task.priority.change"): "cto",
}
WISHES = [*ROUTES, ("coder", "deploy"), ("pm", "deploy"), ("pm", "role.revoke")]
REFUSALS = {
    "open": errors.DecisionRequired,
    "approved": errors.DecisionRequired,
    "denied": errors.DecisionDenied,
    "spent": errors.ApprovalSpent,
    "lapsed": errors.ApprovalLapsed,
    "expired": errors.DecisionExpired,
    "withdrawn": errors.DecisionWithdrawn,
}
#: What the fixed tour and a long run must each meet at least once.
DEEP = {
    *(kind.__name__ for kind in REFUSALS.values()),
    *("ApprovalMismatch", "DecisionClosed", "KeyReused", "NotPermitted", "RoleHeld"),
    *("revoked run refused", "reclaimed", "inherited mail", "wait past old mail", "repeated key"),
    *("reply acknowledged", "arbiter resolved", "standing approval used", "revoke carried out"),
}

#: Chooses among things that exist only once the machine runs, counting from the newest.
picks = st.integers(0, 11)
roles = st.sampled_from(ROLES)
targets = st.sampled_from(["a1", "b1"])


def pick(items, number):
    items = list(items)
    return items[-1 - number % len(items)]


def seldom(value, usual=None):
    return st.sampled_from([usual, usual, usual, value])


@dataclass
class Run:
    record: object
    ended: bool = False
    revoked: bool = False
    had: set = field(default_factory=set)


@dataclass(eq=False)
class Letter:
    sender: str
    to: str
    #: The bus words its own notices, and gives no receipt for them.
    id: str | None = None
    body: str | None = None
    decision: str | None = None
    read: bool = False


@dataclass
class Case:
    id: str
    role: str
    action: str
    target: str
    route: str = HUMAN
    expires: float = float("inf")
    closed: str | None = None
    closed_at: float = 0
    lapses: float = 0
    uses: int = 1
    standing: bool = False

    def state(self, now):
        if not self.closed:
            return "expired" if self.expires <= now else "open"
        if self.closed != "approved":
            return self.closed
        return "spent" if not self.uses else "lapsed" if self.lapses <= now else "approved"

    def covers(self, role, action, target):
        exact = self.target == target
        matches = exact or (self.standing and target.startswith(self.target.rstrip("*")))
        return (self.role, self.action) == (role, action) and matches

    @property
    def raiser(self):
        return HUMAN if self.standing else self.role


class Bus(RuleBasedStateMachine):
    def __init__(self, config, parent, reached):
        super().__init__()
        self.config, self.reached = config, reached
        self.human = Human(config, {})
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.now = 1_800_000_000
        self.runs, self.holder, self.letters, self.receipts, self.cases = [], {}, [], {}, {}
        self.stack = ExitStack()
        self.open()

    def open(self):
        self.stores = self.stack.enter_context(open_stores(self.folder, self.folder))
        self.tx = self.stores.ledger
        self.tx.clock = lambda: self.now
        self.tx.db.pragma("synchronous", "OFF")  # Nothing crashes here, so syncs only cost time.

    def teardown(self):
        self.stack.close()
        shutil.rmtree(self.folder)

    def write(self, work, refusal=None):
        """The result of `work`, or its refusal, which must be the one that the model expects."""

        async def through_the_writer():
            writer = Writer(self.tx, pytest.fail)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(writer.run)
                try:
                    return await writer.submit(work)
                except errors.Refusal as refused:
                    return refused
                finally:
                    nursery.cancel_scope.cancel()

        before = self.tx.head
        result = trio.run(through_the_writer)
        assert (type(result) if isinstance(result, errors.Refusal) else None) is refusal, result
        if refusal:
            self.reached[refusal.__name__] += 1
            assert refusal is errors.DecisionRequired or self.tx.head == before
        return result

    def call(self, role, verb, request, refusal=None):
        """As the human, or as the role's holder, who is launched if there is none."""
        if role == HUMAN:
            return self.write(lambda tx: verb(tx, self.human, request), refusal)
        return self.call_from(self.seat(role), verb, request, refusal)

    def call_from(self, run, verb, request, refusal=None):
        def work(tx):
            caller = Holder.of(run.record, self.config)
            if verb is not lifecycle.claim:
                require_holder(tx, caller)
            return verb(tx, caller, request)

        return self.write(work, refusal)

    def seat(self, role):
        if role not in self.holder:
            self.launch(role)
        return self.holder[role]

    def holds(self, run):
        return self.holder.get(run.record.role) is run

    def inbox(self, role):
        return [letter for letter in self.letters if letter.to == role and not letter.read]

    def seen_by(self, role):
        known = (letter for letter in self.letters if letter.id)
        return [letter for letter in known if role in (HUMAN, letter.sender, letter.to)]

    # Claims

    @initialize(role=roles)
    def begin(self, role):
        self.launch(role)

    @rule(role=roles)
    def launch(self, role):
        request = Launch(role, "digest", "/shop", "/shop", False, "command")
        supervisor = lifecycle.Supervisor("boot", 1, 1)
        refusal = errors.RoleHeld if role in self.holder else None
        record = self.write(
            lambda tx: lifecycle.launch(tx, self.human, request, supervisor, {}), refusal
        )
        if not refusal:
            self.holder[role] = Run(record)
            self.runs.append(self.holder[role])

    @rule(which=picks)
    def release(self, which):
        run = pick(self.runs, which)
        refusal = None if self.holds(run) else errors.NotTheHolder
        self.call_from(run, lifecycle.release, Release(), refusal)
        if not refusal:
            del self.holder[run.record.role]

    @rule(which=picks)
    def claim(self, which):
        run = pick([run for run in self.runs if not self.holds(run)] or self.runs, which)
        if run.revoked or run.ended:
            self.call_from(run, lifecycle.claim, Nothing(), errors.NotTheHolder)
            self.reached["revoked run refused"] += run.revoked
        elif self.holder.get(run.record.role, run) is not run:
            self.call_from(run, lifecycle.claim, Nothing(), errors.RoleHeld)
        else:
            self.call_from(run, lifecycle.claim, Nothing())
            self.reached["reclaimed"] += not self.holds(run)
            self.holder[run.record.role] = run

    @rule(which=picks, reason=st.sampled_from(["exited", "stopped", "vanished"]))
    def end(self, which, reason):
        run, code = pick(self.runs, which), None if reason == "vanished" else 0
        self.write(lambda tx: lifecycle.end(tx, self.config, run.record, code, reason))
        if reason == "vanished" and not (run.ended or run.revoked):
            self.letters.append(Letter(BUS, HUMAN))
        run.ended = True
        if self.holds(run):
            del self.holder[run.record.role]

    @rule(role=roles)
    def revoke(self, role):
        refusal = None if role in self.holder else errors.RoleNotHeld
        done = self.call(HUMAN, lifecycle.revoke_as_human, Revoke(role, "Stuck."), refusal)
        if not refusal:
            target = f"{role}@{self.holder[role].record.id}"
            case = Case(done.decision, HUMAN, "role.revoke", target, closed="approved", uses=0)
            self.cases[case.id] = case
            self.take(role)

    def take(self, role):
        run = self.holder.pop(role)
        run.revoked = True
        assert orders.is_stopping(self.tx, run.record)

    # Mail

    @rule(
        sender=st.sampled_from([*ROLES, HUMAN]),
        to=st.sampled_from([*ROLES, HUMAN, EVERYONE]),
        body=st.sampled_from(["one", "two"]),
        key=st.sampled_from([None, "k", "l"]),
    )
    def send(self, sender, to, body, key, answered=None):
        verb, kind = (messages.instruct, Instruct) if sender == HUMAN else (messages.send, Send)
        request = kind(to, body, key, in_reply_to=answered and answered.id)
        if earlier := self.receipts.get((sender, key)):
            same = earlier[0] == request
            sent = self.call(sender, verb, request, None if same else errors.KeyReused)
            assert not same or sent == earlier[1]
            self.reached["repeated key"] += same
            return
        sent = self.call(sender, verb, request)
        recipients = [r for r in self.config.business(None).roles if r != sender]
        for id, role in zip(sent.ids, recipients if to == EVERYONE else [to], strict=True):
            self.letters.append(Letter(sender, role, id, body))
        if key:
            self.receipts[sender, key] = request, sent
        if answered and answered.to == sender:
            self.reached["reply acknowledged"] += not answered.read
            answered.read = True

    @precondition(lambda self: self.receipts)
    @rule(which=picks)
    def send_again(self, which):
        (sender, key), (request, _) = pick(self.receipts.items(), which)
        answered = request.in_reply_to and next(
            letter for letter in self.letters if letter.id == request.in_reply_to
        )
        self.send(sender, request.to, request.body, key, answered)

    @precondition(lambda self: self.seen_by(HUMAN))
    @rule(which=picks, own=seldom(True), key=seldom("r"))
    def reply(self, which, own, key):
        letter = pick(self.seen_by(HUMAN), which)
        sender, to = (letter.sender, letter.to) if own else (letter.to, letter.sender)
        if sender != BUS:
            self.send(sender, HUMAN if to == BUS else to, "answer", key, letter)

    @rule(
        role=roles, limit=st.sampled_from([None, 1, 2]), waits=st.lists(st.booleans(), max_size=3)
    )
    def fetch(self, role, limit, waits):
        run, inbox = self.seat(role), self.inbox(role)
        for wait in (False, *waits):
            found = self.call(role, messages.fetch, Fetch(wait_seconds=float(wait), limit=limit))
            offered = inbox
            if wait and run.had.issuperset(inbox[:limit]):
                offered = [letter for letter in inbox if letter not in run.had]
                if not offered:
                    assert found is None
                    continue
                self.reached["wait past old mail"] += 1
            page = offered[:limit]
            self.compare(found.messages, page)
            assert found.more == (page != offered)
            new = set(page) - run.had
            self.reached["inherited mail"] += any(new & other.had for other in self.runs)
            run.had |= new
        query = "SELECT count(*) FROM deliveries WHERE op = 'delivered' AND holder_run = ?"
        assert self.tx.value(query, (run.record.id,)) == len(run.had)

    @precondition(lambda self: self.seen_by(HUMAN))
    @rule(which=st.lists(picks, min_size=1, max_size=2), stranger=st.none() | roles)
    def ack(self, which, stranger):
        letters = [pick(self.seen_by(HUMAN), number) for number in which]
        role, refusal = stranger or letters[0].to, None
        if wrong := next((letter for letter in letters if letter.to != role), None):
            refusal = errors.NotPermitted if wrong in self.seen_by(role) else errors.NotFound
        verb = messages.ack_as_human if role == HUMAN else messages.ack
        self.call(role, verb, Ack([letter.id for letter in letters]), refusal)
        for letter in letters:
            letter.read |= not refusal

    def compare(self, messages, letters):
        assert len(messages) == len(letters)
        for message, letter in zip(messages, letters, strict=True):
            letter.id, letter.body = letter.id or message.id, letter.body or message.body
            found = Letter(
                message.from_role, message.to_role, message.id, message.body, message.decision
            )
            assert vars(found) == vars(letter)

    # Decisions

    def asked(self):
        return [case for case in self.cases.values() if case.role != HUMAN]

    def likely(self, which, state):
        """Mostly a decision in `state`, since any other is only refused."""
        fitting = [case for case in self.asked() if case.state(self.now) == state]
        return pick(fitting if fitting and which % 4 != 3 else self.asked(), which)

    def close(self, case, by, how):
        case.closed, case.closed_at = how, self.now
        for letter in self.letters:
            letter.read |= letter.decision == case.id and letter.to in (case.route, HUMAN)
        if by != case.role:
            self.letters.append(Letter(BUS, case.role, decision=case.id))

    @rule(wish=st.sampled_from(WISHES), on=targets, lifetime=seldom(HOUR))
    def act(self, wish, on, lifetime, cited=None):
        (role, action), target = wish, on
        self.seat(role)
        if action == "role.revoke":
            target = f"coder@{self.seat('coder').record.id}"
        request = Act(action, target, cited and cited.id, expires_in_seconds=lifetime)
        route = ROUTES.get(wish, HUMAN)
        if route is None:
            assert self.call(role, control.act, request).decision is None
            return
        if cited and not cited.covers(role, action, target):
            self.call(role, control.act, request, errors.ApprovalMismatch)
            return
        matching = [case for case in self.cases.values() if case.covers(role, action, target)]
        usable = [cited] if cited and cited.state(self.now) == "approved" else []
        if not cited or cited.state(self.now) in ("open", "withdrawn"):
            usable = [c for c in matching if c.standing and c.state(self.now) == "approved"]
        if usable:
            used = self.cases[self.call(role, control.act, request).decision]
            assert used in usable
            assert used.lapses == min(case.lapses for case in usable)
            used.uses -= 1
            for letter in self.inbox(role):
                letter.read |= letter.decision == used.id
            self.reached["standing approval used"] += used.standing
            return
        case = cited or self.current([case for case in matching if not case.standing])
        refusal = REFUSALS[case.state(self.now) if case else "open"]
        id = self.call(role, control.act, request, refusal).details["decision"]
        if case:
            assert id == case.id
            return
        assert id not in self.cases
        expires = self.now + (lifetime or float("inf"))
        self.cases[id] = Case(id, role, action, target, route, expires)
        self.letters.append(Letter(BUS, route, decision=id))

    def current(self, matching):
        for case in matching[-1:]:
            state = case.state(self.now)
            fresh_denial = state == "denied" and self.now - case.closed_at < HOUR
            if fresh_denial or state in ("open", "approved"):
                return case
        return None

    @precondition(asked)
    @rule(
        which=picks, cite=st.lists(st.booleans(), max_size=2), role=seldom("cto"), to=seldom("b2")
    )
    def spend(self, which, cite, role, to):
        case = pick(self.asked(), which)
        if case.action != "role.revoke":
            for cites in (True, *cite):
                wish, target = (role or case.role, case.action), to or case.target.replace("*", "1")
                self.act(wish, target, None, case if cites else None)

    @precondition(asked)
    @rule(which=picks, by=st.sampled_from([None, None, HUMAN, "coder"]), deny=seldom(True))
    def resolve(self, which, by, deny):
        case = self.likely(which, "open")
        by, refusal = by or case.route, None
        if by not in (HUMAN, case.route):
            refusal = errors.NotPermitted
        elif case.state(self.now) != "open":
            refusal = errors.DecisionClosed
        verb = outcomes.resolve_as_human if by == HUMAN else outcomes.resolve
        self.call(by, verb, Resolve(case.id, "deny" if deny else "approve"), refusal)
        if refusal:
            return
        self.reached["arbiter resolved"] += by != HUMAN
        self.close(case, by, "denied" if deny else "approved")
        case.lapses = self.now + DAY
        held = [f"{role}@{run.record.id}" for role, run in self.holder.items()]
        if not deny and case.target in held:
            case.uses = 0
            self.take("coder")
            self.reached["revoke carried out"] += 1

    @precondition(asked)
    @rule(which=picks, stranger=seldom("reviewer"))
    def withdraw(self, which, stranger):
        case = pick(self.asked(), which)
        by, state = stranger or case.raiser, case.state(self.now)
        refusal = (
            None if state == ("approved" if case.standing else "open") else errors.DecisionClosed
        )
        verb = standing.withdraw if by == HUMAN else questions.withdraw
        self.call(by, verb, Withdraw(case.id), errors.NotPermitted if stranger else refusal)
        if not (stranger or refusal):
            self.close(case, case.role, "withdrawn")

    @rule(
        wish=st.sampled_from([("coder", "deploy"), ("coder", "task.scope.change")]),
        glob=st.sampled_from(["a*", "a1", "*"]),
        uses=st.integers(1, 2),
        seconds=st.sampled_from([HOUR, DAY]),
    )
    def grant(self, wish, glob, uses, seconds):
        id = self.call(HUMAN, standing.grant, GrantStanding(*wish, glob, uses, seconds)).id
        until = self.now + seconds
        granted = Case(id, *wish, glob, closed="approved", lapses=until, uses=uses, standing=True)
        waiting = [case for case in self.asked() if case.state(self.now) == "open"]
        for case in [c for c in waiting if granted.covers(c.role, c.action, c.target)][:uses]:
            self.close(case, HUMAN, "withdrawn")
        self.cases[id] = granted

    @rule(seconds=st.sampled_from([1, HOUR - 1, HOUR, DAY - 1, DAY]), sweep=st.booleans())
    def pass_time(self, seconds, sweep):
        """The daemon's sweep may come late, and nothing may depend on it."""
        self.now += seconds
        if sweep:
            self.write(lambda tx: questions.expire(tx, self.config))
            for case in self.asked():
                if not case.closed and case.state(self.now) == "expired":
                    self.close(case, BUS, "expired")

    @rule(
        wish=st.sampled_from(WISHES[1:]),
        on=targets,
        fate=st.sampled_from(["approve", "approve", "deny", "withdraw", "ignore"]),
        delay=st.sampled_from([0, HOUR - 1, HOUR, DAY - 1, DAY, DAY]),
    )
    def see_through(self, wish, on, fate, delay):
        """A decision's whole life, which single steps drawn at random seldom complete."""
        self.act(wish, on, HOUR)
        if fate == "withdraw":
            self.withdraw(0, None)
        elif fate != "ignore":
            self.resolve(0, None, fate == "deny")
        self.pass_time(delay, sweep=False)
        self.spend(0, [True, False], None, None)

    @rule(role=roles, limit=st.integers(1, 2))
    def hand_over(self, role, limit):
        self.fetch(role, limit, [])
        self.revoke(role)
        self.fetch(role, limit, [True])

    # Storage, which must change nothing that can be seen

    @rule(step=st.sampled_from(["advance", "advance", "reopen", "delete the index"]))
    def maintain(self, step):
        head = self.tx.head
        if step == "advance":
            self.stores.pending.advance(head)
            return
        self.stack.close()
        if step == "delete the index":
            bus_file(self.folder).with_name("pending.sqlite").unlink()
        self.open()
        assert self.tx.head == head

    @invariant()
    def agrees(self):
        tx = self.tx
        tx.begin_turn()
        live = {run.record.id for run in self.runs if not run.ended}
        assert {run.id for run in queries.live_runs(tx)} == live
        held = {role: id for role in ROLES if (id := holder_of(tx, "acme", role))}
        assert held == {role: run.record.id for role, run in self.holder.items()}

        counts = mail_queries.unread_counts(tx)
        for role in (*ROLES, HUMAN):
            inbox, reader = self.inbox(role), Actor(self.config.business(None), role)
            self.compare(messages.peek(tx, reader, 0, None).messages, inbox)
            assert counts.get(("acme", role), 0) == len(inbox)

        states = {id: case.state(self.now) for id, case in self.cases.items()}
        found = {d.id: (d.state, d.route_to) for d in decision_queries.select(tx, "1")}
        assert found == {id: (states[id], case.route) for id, case in self.cases.items()}
        listed = questions.list_open(tx, None, ListDecisions()).decisions
        assert [d.id for d in listed] == [id for id in states if states[id] == "open"]


@pytest.fixture
def config(tmp_path):
    places = Places(tmp_path / "config", tmp_path / "data", tmp_path / "run")
    scaffold(places, "acme", "shop", tmp_path, "operator")
    return loading.load(places)


def follow(bus, *steps):
    try:
        for step, *arguments in steps:
            step(*arguments)
            bus.agrees()
    finally:
        bus.teardown()


def test_a_fixed_tour_agrees_with_the_model_in_every_deep_state(config, tmp_path):
    """A short random run misses a state now and then. This never does."""
    bus, deploy = Bus(config, tmp_path, Counter()), ("coder", "deploy")
    tour = [
        (bus.launch, "coder"),
        (bus.launch, "coder"),
        (bus.release, 0),
        (bus.claim, 0),
        (bus.send, "pm", "coder", "one", "k"),
        (bus.send, "pm", "coder", "two", "k"),
        (bus.send_again, 0),
        (bus.send, "cto", EVERYONE, "two", None),
        (bus.maintain, "advance"),
        (bus.hand_over, "coder", 1),
        (bus.claim, 0),
        (bus.reply, 3, None, None),
        (bus.see_through, ("coder", "task.scope.change"), "a1", "approve", DAY - 1),
        (bus.see_through, deploy, "a1", "approve", DAY),
        (bus.see_through, deploy, "a1", "deny", HOUR - 1),
        (bus.pass_time, 1, False),
        (bus.see_through, deploy, "a1", "withdraw", 0),
        (bus.see_through, deploy, "b1", "ignore", HOUR),
        (bus.maintain, "delete the index"),
        (bus.pass_time, 1, True),
        (bus.resolve, 0, "coder", None),
        (bus.spend, 0, [], "cto", None),
        (bus.spend, 0, [], None, "b2"),
        (bus.grant, deploy, "a*", 2, DAY),
        (bus.spend, 0, [False, False], None, None),
        (bus.withdraw, 1, None),
        (bus.see_through, ("pm", "role.revoke"), "a1", "approve", 0),
    ]
    follow(bus, *tour)
    assert DEEP - set(+bus.reached) == set()


def test_a_standing_approval_leaves_a_request_that_has_just_expired(config, tmp_path):
    deploy = ("coder", "deploy")
    follow(
        bus := Bus(config, tmp_path, Counter()),
        (bus.act, deploy, "a1", HOUR),
        (bus.act, deploy, "b1", None),
        (bus.pass_time, HOUR, False),
        (bus.grant, deploy, "*", 1, DAY),
    )


@pytest.mark.timeout(1800 if SOAK else 120)
def test_random_steps_agree_with_the_model(config, tmp_path):
    reached = Counter()
    print(f"SEED={SEED}")
    run_state_machine_as_test(
        seed(SEED)(lambda: Bus(config, tmp_path, reached)),
        settings=settings(
            max_examples=EXAMPLES,
            stateful_step_count=STEPS,
            deadline=None,
            database=None,
            derandomize=False,
            suppress_health_check=list(HealthCheck),
        ),
    )
    print(dict(reached))
    assert not SOAK or DEEP - set(+reached) == set()
