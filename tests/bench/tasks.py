"""Creating a task on a small board and on a large one."""

import time
from statistics import median

from tests.bench.figures import Figure
from tests.bench.team import crowded_world

FEW, MANY, TIMED = 50, 5000, 40


def measure():
    with crowded_world(0) as small, crowded_world(0) as large:
        for world, size in ((small, FEW), (large, MANY)):
            world.start_daemon()
            for _ in range(size - TIMED // 2):
                create(world)
        few, many = map(
            median, zip(*((create(small), create(large)) for _ in range(TIMED)), strict=True)
        )
    detail = f"{many * 1e3:.2f} ms against {few * 1e3:.2f} ms"
    yield Figure(f"Creating the {MANY:,}th task", many / few, f"x the {FEW}th", detail, 1.3, 1.1)


def create(world):
    start = time.monotonic()
    world.desk.create_task("Add a cart", "REQ-1", assignee="coder")
    return time.monotonic() - start
