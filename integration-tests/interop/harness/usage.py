"""Wall time and peak memory of a fresh process."""

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

# A child starts with its parent's peak memory, so a small process of its own starts it.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


@dataclass
class Run:
    seconds: float
    mebibytes: float
    report: Any

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:,.0f} MiB"


def run(command: list[str]) -> Run:
    """The command's last line of output is its report, in JSON."""
    ran = subprocess.run([sys.executable, "-S", "-c", LAUNCHER, *command], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    *_, report, figures = ran.stdout.splitlines()
    seconds, mebibytes = map(float, figures.split())
    return Run(seconds, mebibytes, json.loads(report))
