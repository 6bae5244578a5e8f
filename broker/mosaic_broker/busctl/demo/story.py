"""The story that the demo tells."""

import signal
from contextlib import ExitStack, closing

from mosaic_broker.busctl.demo.cast import Player, Say
from mosaic_broker.busctl.demo.stage import Stage
from mosaic_broker.config.scaffold import scaffold
from mosaic_broker.launching import bubblewrap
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
    flags: tuple[str, ...] = ()
    try:
        bubblewrap.require()
    except LaunchRefused as refusal:
        say(f"{refusal.message}\nThe demo goes on unconfined.\n")
        flags = ("--unconfined",)
    with Stage() as stage, ExitStack() as cast:

        def enter(role: str) -> Player:
            return cast.enter_context(closing(Player(stage, say, role, flags)))

        scaffold(stage.places, "acme", "shop", stage.project, "you")
        stage.start_daemon()
        say(f"A real daemon and real agent processes, in {stage.root}, which is removed after.")
        human, pm = enter("human"), enter("pm")

        say("\nThe PM mails a coder who is not there yet.")
        pm.type("mosaic send coder 'Build the cart for REQ-7, then deploy it to staging.'")
        say("\nThe coder starts, and gets it.")
        coder = enter("coder")
        coder.type("mosaic inbox")
        coder.type(f"mosaic ack {short(coder.look_up('mosaic inbox')['messages'][0]['id'])}")
        _deploy(say, human, coder, confined=not flags)
        reviewer = enter("reviewer")
        _task(say, human, pm, coder, reviewer)
        _reports(say, pm, coder, reviewer)
        _crash(say, stage, human, coder)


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
    say("\nA task goes from the PM to the coder, who reserves its files.")
    pm.type("mosaic task create 'Add discounts' --requirement REQ-7 --assignee coder")
    coder.type("mosaic task start 1")
    coder.type("mosaic reserve 'cart/**'")
    say("\nThe first candidate is sent back, so the task cannot close.")
    coder.type("mosaic review request 1 --candidate 4f1c2d9")
    reviewer.type("mosaic review verdict 1 changes --candidate 4f1c2d9 --note 'Use cents.'")
    pm.type("mosaic task close 1", expect=1)
    say("\nThe second is approved, though not by its author.")
    coder.type("mosaic review request 1 --candidate 9be07a3")
    coder.type("mosaic review verdict 1 approve --candidate 9be07a3", expect=1)
    reviewer.type("mosaic review verdict 1 approve --candidate 9be07a3")
    pm.type("mosaic task close 1")
    human.type("busctl tasks")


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
