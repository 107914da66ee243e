"""Advice against the truth: predicted bytes beside measured ones, and the chosen keys beside every other set."""

import itertools
from pathlib import Path

from harness import workloads
from harness.cli import lakeskip
from measure import Rows, Snapshot, ours


def contest(folder: Path, case: workloads.Case, table_format: str) -> dict[str, object]:
    lakeskip("write", table := folder / case.table, case.source(folder), "--format", table_format, *case.write_options)
    (seen := folder / "seen.sql").write_text(";\n".join(query for query, _ in case.queries(seed=1)))
    unseen = [predicate for _, predicates in case.queries(seed=2) for predicate in predicates]
    before, now = Snapshot(table), workloads.bytes_read(table, unseen)
    advised = ours("advise", table, "--workload", seen)
    advice = advised.report
    lakeskip("maintain", table, "--workload", seen)
    assert not lakeskip("maintain", table, "--workload", seen)["committed"]
    measured = workloads.bytes_read(table, unseen)

    key = f"{table_format}.dataSkippingStatsColumns"
    selection = f"ALTER TABLE '{table}' SET TBLPROPERTIES ('{key}' = '{', '.join(advice['stats_columns'])}')"

    def clustered_by(keys: tuple[str, ...]) -> float:
        before.restore()
        lakeskip("sql", selection)
        lakeskip("optimize", table, "--zorder-by", ",".join(keys), "--target-file-size", advice["file_size"])
        return workloads.bytes_read(table, unseen)

    sets = [keys for count in (1, 2, 3) for keys in itertools.combinations(case.filtered, count)]
    least, best = min((clustered_by(keys), keys) for keys in sets)
    weighted = zip(advice["zorder_by"], advice["zorder_weights"], strict=True)
    return {
        "Table": f"{case.title}, {table_format}",
        "advise": advised,
        "Chosen keys": ", ".join(f"{key} ×{weight}" if weight > 1 else key for key, weight in weighted),
        "Read before": f"{now / 2**20:.2f} MiB",
        "Predicted": f"{advice['bytes_read_predicted'] / 2**20:.2f} MiB",
        "Measured": f"{measured / 2**20:.2f} MiB",
        "Error": f"{advice['bytes_read_predicted'] / measured - 1:+.1%}",
        "Best set": f"{', '.join(best)}, of {len(sets)}",
        "Chosen / best": f"{measured / least:.2f}",
    }


def against_every_set(folder: Path) -> Rows:
    for case, table_format in [
        (workloads.WIDE, "delta"),
        (workloads.FLIGHTS, "iceberg"),
        (workloads.LINEITEM, "delta"),
    ]:
        yield contest(folder, case, table_format)
