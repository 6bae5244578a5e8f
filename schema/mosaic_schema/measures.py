"""How much of the human's attention the team takes."""

from mosaic_schema.wire import Id, Reply, Scoped


class Measure(Scoped):
    since: Id | None = None


class HumanInput(Reply):
    """Answers to decisions, mail and tasks for a role, and everything else."""

    answer: int = 0
    instruction: int = 0
    admin: int = 0


class Settled(Reply):
    """Who resolved the decisions that agents raised."""

    within_role: int
    by_arbiter: int
    by_human: int
    share_alone: float | None


class Spread(Reply):
    """How a number is distributed."""

    count: int
    median: float | None
    p90: float | None
    max: float | None


class Measures(Reply):
    human_input: HumanInput
    by_day: dict[str, HumanInput]
    decisions: Settled
    human_answer_seconds: Spread
    arbiter_answer_seconds: Spread
    delivery_seconds: Spread
    refusals_by_layer: dict[str, int]
    review_rounds_per_task: Spread
