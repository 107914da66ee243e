"""Runs the named benchmarks, or all of them, and prints a Markdown table for each."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import clustering
import commands
import deletes
import distant
import layouts
import planning
import scans
import shapes
import sizes
import skipping
import spread
from measure import Rows

BENCHMARKS: dict[str, Callable[[Path], Rows]] = {
    "skipping": skipping.files_kept,
    "zorder": clustering.against_peers,
    "spark": clustering.against_spark,
    "sizes": sizes.near_the_target,
    "memory": clustering.under_a_limit,
    "scale": clustering.at_ten_times_the_size,
    "shapes": clustering.awkward_shapes,
    "incremental": clustering.incremental,
    "write": clustering.write_and_analyze,
    "queries": skipping.queries,
    "scans": scans.on_disk,
    "scan-shapes": shapes.scans_of_shapes,
    "scan-deletes": deletes.scans_with_deletes,
    "commands": commands.through_each_interface,
    "distant-scans": scans.on_a_distant_store,
    "distant-upkeep": distant.upkeep,
    "layouts": layouts.rows_read,
    "layout-times": layouts.query_times,
    "moving-window": layouts.moving_window,
    "advice": layouts.advice,
    "planning": planning.open_and_prune,
    "report": planning.report,
    "requests": planning.requests,
    "spread": spread.requests_and_staging,
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        sys.exit(f"unknown benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    for name in names:
        print(f"\n## {name}\n")
        with tempfile.TemporaryDirectory() as folder:
            for place, row in enumerate(BENCHMARKS[name](Path(folder))):
                if place == 0:
                    print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
                print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
