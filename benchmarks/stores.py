"""The places where tables are kept for a benchmark, and timing calls in this process."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from harness import servers
from measure import REPEATS


@dataclass
class Store:
    root: str
    # The way that is measured, and a quicker one for setting up.
    options: dict[str, str] | None = None
    nearby_options: dict[str, str] | None = None
    iceberg_properties: dict[str, str] = field(default_factory=dict)
    count_gets: Callable[[], int] = lambda: 0

    def new_location(self) -> str:
        return f"{self.root}/{uuid4().hex}"


@contextlib.contextmanager
def distant(folder: Path) -> Iterator[Store]:
    with contextlib.ExitStack() as running:
        minio = servers.Minio(folder)
        running.callback(minio.stop)
        relay = servers.DistantStore(folder, minio)
        running.callback(relay.stop)
        yield Store(
            minio.new_location(), relay.options, minio.options, relay.iceberg_properties, lambda: relay.traffic()["GET"]
        )


def timed(call: Callable[[], object]) -> tuple[float, object]:
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def race(calls: Mapping[str, Callable[[], object]], rounds: int = REPEATS) -> dict[str, float]:
    """Each call's median seconds. They take turns after a round that is not timed, and must give the same result."""
    results = {name: call() for name, call in calls.items()}
    assert len(set(results.values())) == 1, results
    times = [{name: timed(call)[0] for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(one_round[name] for one_round in times) for name in calls}
