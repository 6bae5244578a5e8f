"""Runs each fuzz target: a fixed number of seeded inputs, or for a time under SOAK=1."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest

from tests.support.packages import missing

SOAK = os.environ.get("SOAK") == "1"
#: To the fuzzer, zero means a seed of its own choice, which it prints.
SEED = int(os.environ.get("SEED", 0 if SOAK else 1))

#: The inputs of a quick run, and the seconds of a long one.
TARGETS = {
    "framing": (10_000, 10),
    "decoding": (10_000, 30),
    "configuration": (1_000, 50),
    "hosts": (20_000, 20),
    "usage": (5_000, 40),
    "classifier": (2_000, 60),
}


@pytest.mark.timeout(600 if SOAK else 120)
@pytest.mark.parametrize("target", TARGETS)
def test_no_input_breaks(target, tmp_path, pytestconfig):
    if not importlib.util.find_spec("atheris"):
        missing("needs atheris, from the Python package atheris")
    runs, seconds = TARGETS[target]
    flags = [f"-seed={SEED}", "-max_len=16384", "-len_control=0", "-timeout=30"]
    flags += ["-print_final_stats=1", f"-max_total_time={seconds}" if SOAK else f"-runs={runs}"]
    result = subprocess.run(
        [sys.executable, "-m", f"tests.faults.fuzz.{target}", *flags],
        cwd=tmp_path,
        env={
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTHONPATH": str(pytestconfig.rootpath),
            "PYTHONHASHSEED": "0",
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    found = {str(path): path.read_bytes()[:2000] for path in tmp_path.glob("*-*")}
    seed = re.findall(r"Seed: \d+", result.stdout)
    assert result.returncode == 0, f"{result.stdout[-4000:]}\n{seed} {found}"
    tried = int(re.search(r"number_of_executed_units: (\d+)", result.stdout)[1])
    print(f"{target}: {tried} inputs")
    assert tried >= runs
