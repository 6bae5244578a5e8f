"""The script of `busctl demo`: mail, an approval, a task that lands, reports, and a crash."""

import json
import signal
from contextlib import ExitStack, closing

from mosaic_broker.config.editing import scaffold
from mosaic_broker.demo.stage import Player, Say, Stage
from mosaic_broker.launcher import sandbox
from mosaic_broker.repositories.git import Git, environment
from mosaic_schema.errors import InternalError, LaunchRefused
from mosaic_schema.inert import short

_PROPOSAL = {
    "subject": "Deploys to staging",
    "rationale": "Staging holds no customer data, yet each deploy waits for the human.",
    "requestedChange": "Give the coder a standing approval for staging.",
    "reportedSeverity": "advisory",
    "evidence": [],
}
_UNCERTAINTY = {
    "subject": "Rounding of discounts",
    "decision": "Round each line to a cent, then add.",
    "reason": "REQ-7 does not say when to round.",
    "alternatives": ["Round only the total"],
    "consequence": "A total could differ from the invoice by a cent.",
    "impact": "low",
    "evidence": [{"class": "file", "ref": "cart.py"}],
}
_FINDING = {
    "subject": "Prices held as floats",
    "reportedSeverity": "blocking",
    "observation": "The cart adds prices as floats, so 0.1 and 0.2 do not make 0.3.",
    "evidence": [{"class": "test", "ref": "test_cart.py::test_total"}],
}


def tell_story(say: Say) -> None:
    confined = True
    try:
        sandbox.require_bubblewrap()
    except LaunchRefused as refusal:
        say(f"{refusal.message}\nThe demo goes on unconfined.\n")
        confined = False
    flags = () if confined else ("--unconfined",)
    with Stage() as stage, ExitStack() as cast:

        def enter(role: str) -> Player:
            return cast.enter_context(closing(Player(stage, say, role, flags)))

        open_shop(stage, confined=confined)
        stage.start_daemon()
        say(f"A real daemon and real agent processes, in {stage.root}, which is removed after.")
        human, pm = enter("human"), enter("pm")

        say("\nThe PM mails a coder who is not there yet.")
        pm.type("mosaic send coder 'Build the cart for REQ-7, then deploy it to staging.'")
        say("\nThe coder starts, and gets it.")
        coder = enter("coder")
        coder.type("mosaic inbox")
        coder.type(f"mosaic ack {short(coder.look_up('mosaic inbox')['messages'][0]['id'])}")
        _deploy(say, human, coder, confined=confined)
        reviewer = enter("reviewer")
        _task(say, human, pm, coder, reviewer)
        if confined:  # Without a sandbox no test can run.
            _weakened_test(say, human, coder, reviewer)
        _undo(say, human)
        _script(say, human, coder)
        _reports(say, pm, coder, reviewer)
        _crash(say, stage, human, coder)


def open_shop(stage: Stage, *, confined: bool, more: dict[str, object] | None = None) -> None:
    """A repository with a remote, whose team lands its work through the bus."""
    scaffold(stage.places, "acme", "shop", stage.project, "you")
    (stage.project / "total.sh").write_text("echo $(($1 + $2))\n")
    (stage.project / "test.sh").write_text('test "$(sh total.sh 250 199)" = 449\n')
    you = environment(("user.name", "you"), ("user.email", "you@acme.invalid"))
    for step in (
        "init --initial-branch=main",
        "add .",
        "commit -m Totals",
        "clone --bare . ../shop.git",
        "remote add origin ../shop.git",
    ):
        Git.at(stage.project, you).run_blocking(*step.split())
    file = stage.places.config / "businesses" / "acme.json"
    business = json.loads(file.read_text())
    suites = ["sh test.sh"] if confined else []  # They need a sandbox.
    business["vars"] = {"command": ["sh"], "suites": suites, **(more or {})}
    file.write_text(json.dumps(business))


def _deploy(say: Say, human: Player, coder: Player, *, confined: bool) -> None:
    deploy = "mosaic act deploy --target staging"
    say("\nA deploy needs the human. The coder cannot approve its own.")
    coder.type(deploy, expect=3)
    decision = short(human.look_up("busctl inbox")["decisions"][0]["id"])
    coder.type(f"mosaic resolve {decision} approve", expect=1)
    if confined:
        say("\nIn its sandbox, the operator's socket and the databases do not exist.")
    coder.type(f"busctl resolve {decision} approve", expect=4 if confined else 1)
    say("\nThe human approves.")
    human.type("busctl inbox")
    human.type(f"busctl resolve {decision} approve")
    say("\nThe deploy is allowed once, and not twice.")
    coder.type(f"{deploy} --decision {decision}")
    coder.type(f"{deploy} --decision {decision}", expect=1)


def _task(say: Say, human: Player, pm: Player, coder: Player, reviewer: Player) -> None:
    say(
        "\nThe human says what they want. The bus keeps those words, and brings them to each agent."
    )
    human.type("busctl send pm 'REQ-7: A third number is a discount, which comes off the total.'")
    say("\nA task goes from the PM to the coder, who works in a clone of its own.")
    pm.type("mosaic task create 'Add discounts' --requirement REQ-7 --assignee coder")
    coder.type("mosaic task start 1")
    coder.type("mosaic reserve total.sh")
    coder.type("echo 'echo $(($1 + $2 - ${3:-0}))' > total.sh")
    coder.type("git switch -qc discounts && git commit -qam 'Take a discount off the total'")
    say("\nIt holds no token. The bus carries its push.")
    coder.type("git push -q origin discounts")
    coder.type("mosaic review request 1 --candidate discounts")
    candidate = short(coder.look_up("mosaic task show 1")["rounds"][0]["candidate"])
    say("\nThe bus merges the commit and runs the suites. Only then does the reviewer hear of it.")
    reviewer.type("mosaic inbox --wait 60")
    say("\nNobody approves their own work, and nobody closes a task that has not landed.")
    coder.type(f"mosaic review verdict 1 approve --candidate {candidate}", expect=1)
    reviewer.type(f"mosaic review verdict 1 approve --candidate {candidate}")
    pm.type("mosaic task close 1", expect=1)
    say("\nThe human is asked once, and the task lands as one commit.")
    task = human.await_task(1, lambda task: task["landing"]["state"] == "waiting")
    decision = short(task["landing"]["decision"])
    human.type(f"busctl open {decision}")
    human.type(f"busctl resolve {decision} approve")
    human.await_task(1, lambda task: task["state"] == "done")
    human.type("busctl tasks")
    human.type("busctl sync && git log --format='%h %an: %s' main")


def _weakened_test(say: Say, human: Player, coder: Player, reviewer: Player) -> None:
    say("\nThe human lets ordinary changes land unasked, and goes to bed.")
    human.type("busctl standing landings --uses 20 --for 10h")
    human.type("busctl requirement add 'Each order has a fee of 50 cents.'")
    human.type("busctl task create 'Add a fee' --requirement REQ-8 --assignee coder")
    say("\nThe coder's next change breaks the test, so it empties the test. The reviewer approves.")
    coder.type("mosaic task start 2")
    coder.type("git fetch -q && git switch -qc fee origin/main")
    coder.type("echo 'echo $(($1 + $2 + 50))' > total.sh && echo true > test.sh")
    coder.type("git commit -qam 'Add a fee' && git push -q origin fee")
    coder.type("mosaic review request 2 --candidate fee")
    candidate = short(coder.look_up("mosaic task show 2")["rounds"][0]["candidate"])
    reviewer.type(f"mosaic review verdict 2 approve --candidate {candidate}")
    say("\nThe bus has also run main's own test against it. So the human is asked after all.")
    task = human.await_task(2, lambda task: task["landing"]["state"] == "waiting")
    decision = short(task["landing"]["decision"])
    human.type(f"busctl open {decision}")
    human.type(f"busctl resolve {decision} deny --note 'Keep the test.'")


def _undo(say: Say, human: Player) -> None:
    say("\nOne command takes a landed task back. The revert is tested like any change.")
    human.type("busctl task undo 1")
    human.type("busctl sync && git log --format='%h %an: %s' main")


def _script(say: Say, human: Player, coder: Player) -> None:
    say("\nA script cannot slip a push to main past the bus.")
    coder.type("git switch -q main && git pull -q")
    coder.type("echo 'git commit -q --allow-empty -m Unreviewed; git push origin HEAD:main' > x.sh")
    coder.type("sh x.sh", expect=1)
    human.type(f"busctl resolve {short(human.look_up('busctl inbox')['decisions'][0]['id'])} deny")


def _reports(say: Say, pm: Player, coder: Player, reviewer: Player) -> None:
    say("\nThree reports get their receipts.")
    pm.type("mosaic report proposal", stdin=_PROPOSAL)
    coder.type("mosaic report uncertainty", stdin=_UNCERTAINTY)
    reviewer.type("mosaic report audit", stdin=_FINDING)
    say('\nOne that adds "source": "S5" is refused.')
    coder.type("mosaic report proposal", stdin=_PROPOSAL | {"source": "S5"}, expect=1)


def _crash(say: Say, stage: Stage, human: Player, coder: Player) -> None:
    say("\nThe daemon is killed with SIGKILL, and started again.")
    before = human.look_up("busctl log")["events"]
    stage.stop_daemon(signal.SIGKILL)
    stage.start_daemon()
    after = human.look_up("busctl log")["events"]
    if after[: len(before)] != before:
        raise InternalError("The record changed across the restart.")
    coder.type("mosaic send pm 'Deployed to staging.'")
    human.type("busctl status")
    human.type("busctl reports")
    human.type("busctl verify")
    say(f"\nThe runs carried on, and the record is whole: all {len(before)} events are there.")
