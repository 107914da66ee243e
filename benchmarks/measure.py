"""Running lakeskip and its peers in turn, on the same tables."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import usage
from harness.cli import lakeskip
from harness.usage import Run

Rows = Iterator[dict[str, object]]
REPEATS = int(os.environ.get("LAKESKIP_BENCHMARK_REPEATS", "3"))


def measured(command: list[str]) -> Run:
    os.sync()  # Otherwise a job pays for writing out what the one before it left.
    return usage.run(command)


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
