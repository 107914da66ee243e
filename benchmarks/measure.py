"""Wall time and peak memory of a fresh process."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cli import lakeskip

Rows = Iterator[dict[str, object]]
REPEATS = int(os.environ.get("LAKESKIP_BENCHMARK_REPEATS", "3"))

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


def measured(command: list[str]) -> Run:
    os.sync()  # Otherwise a job pays for writing out what the one before it left.
    ran = subprocess.run([sys.executable, "-S", "-c", LAUNCHER, *command], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    *_, report, figures = ran.stdout.splitlines()
    seconds, mebibytes = map(float, figures.split())
    return Run(seconds, mebibytes, json.loads(report))


def ours(*arguments: object) -> Run:
    """Our whole process, from start to exit."""
    return measured(lakeskip.command(*arguments, "--json"))


def theirs(job: str, *arguments: object) -> Run:
    """A function of peer_jobs.py. Its time leaves out Python's start and imports."""
    run = measured([sys.executable, str(Path(__file__).with_name("peer_jobs.py")), job, *map(str, arguments)])
    return Run(run.report["seconds"], run.mebibytes, run.report["result"])


def in_turn(*jobs: Callable[[], Run]) -> list[Run]:
    """Each job's median run, over rounds in which the jobs take turns."""
    rounds = [[job() for job in jobs] for _ in range(REPEATS)]
    return [sorted(runs, key=lambda run: run.seconds)[len(runs) // 2] for runs in zip(*rounds, strict=True)]


class Snapshot:
    """A folder that can be put back as it was. Data files never change, so links do for them."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.saved = folder, folder.with_name(folder.name + ".saved")
        self._copy(folder, self.saved)

    def restore(self) -> Path:
        shutil.rmtree(self.folder)
        self._copy(self.saved, self.folder)
        return self.folder

    @staticmethod
    def _copy(source: Path, target: Path) -> None:
        shutil.copytree(
            source, target, copy_function=lambda a, b: (os.link if a.endswith(".parquet") else shutil.copy)(a, b)
        )


def paths(table: object, *options: object) -> list[str]:
    return [file["path"] for file in lakeskip("files", table, *options)["files"]]


def size(table: object, *options: object) -> int:
    return int(lakeskip("files", table, *options)["bytes_kept"])
