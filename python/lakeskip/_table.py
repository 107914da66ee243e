"""A table. Each method is the command of its name, and each argument a flag."""

from collections.abc import Mapping
from typing import Any

from lakeskip import _native
from lakeskip._arguments import Names, Size, Workload, advice, names, sizing, texts, whole_number
from lakeskip._report import Report
from lakeskip._tasks import Mapper, MapTasks, mapper
from lakeskip.errors import InvalidArgumentError


def _run(dry_run: bool, max_bytes: Size | None, tasks: Mapper | None) -> dict[str, object]:
    return {"dry_run": dry_run, "max_bytes": max_bytes, "mapper": tasks}


class Table:
    """A table at one version, from `lakeskip.open`. Reads see that version, and a change moves it to the newest."""

    def __init__(self, native: _native.Table, storage_options: dict[str, str]) -> None:
        self._native, self._storage_options = native, storage_options

    def __repr__(self) -> str:
        return f"<lakeskip.Table: {self.format} at {self.location}, version {self.version}>"

    @property
    def format(self) -> str:
        return self._native.info()[0]

    @property
    def location(self) -> str:
        return self._native.info()[1]

    @property
    def version(self) -> int | None:
        """The Delta version or Iceberg snapshot id."""
        return self._native.info()[2]

    @property
    def properties(self) -> dict[str, str]:
        return self._native.info()[3]

    def refresh(self) -> None:
        """Moves to the table's newest version."""
        self._native.refresh()

    def files(self, where: str | None = None) -> Report:
        """The files that may hold matching rows."""
        return Report(self._native.files(where))

    def scan(
        self,
        where: str | None = None,
        columns: Names | None = None,
        *,
        limit: int | None = None,
        no_skipping: bool = False,
    ) -> _native.Scan:
        """Exactly the matching rows, as an Arrow stream for pyarrow, pandas, Polars or DuckDB."""
        return self._native.scan(where, names(columns), whole_number("limit", limit, least=0), no_skipping)

    def count(self, where: str | None = None) -> int:
        """The number of matching rows, from metadata wherever it tells."""
        return self._native.count(where)

    def explain(self, where: str) -> Report:
        """What a predicate skips, why it does not skip more, and the fix."""
        return Report(self._native.explain(where))

    def stats(self) -> Report:
        """Which columns get statistics and why, and how many files have them."""
        return Report(self._native.stats())

    def verify(self) -> Report:
        """Reads the data, and lists in `faults` each stored statistic that is wrong."""
        return Report(self._native.verify())

    def detail(self) -> Report:
        return Report(self._native.detail())

    def history(self) -> Report:
        return Report(self._native.history())

    def set_properties(self, properties: Mapping[str, object]) -> Report:
        """Nothing is recomputed: see `analyze`."""
        if empty := [key for key, value in properties.items() if value is None]:
            raise InvalidArgumentError(f"{empty[0]!r} has no value; remove it with unset_properties")
        return Report(self._native.alter(texts(properties), [], False))

    def unset_properties(self, keys: Names, *, if_exists: bool = False) -> Report:
        return Report(self._native.alter({}, names(keys), if_exists))

    def analyze(
        self,
        *,
        missing_only: bool = False,
        spark: Any = None,
        map_tasks: MapTasks | None = None,
        slots: int | None = None,
    ) -> Report:
        """Recomputes statistics from the data, without rewriting it. The last three are as for `optimize`."""
        return Report(self._native.analyze(missing_only, mapper(spark, map_tasks, slots, self._storage_options)))

    def optimize(
        self,
        zorder_by: Names | None = None,
        where: str | None = None,
        *,
        full: bool = False,
        dry_run: bool = False,
        target_file_size: Size | None = None,
        max_rows_per_file: int | None = None,
        max_bytes: Size | None = None,
        spark: Any = None,
        map_tasks: MapTasks | None = None,
        slots: int | None = None,
    ) -> Report:
        """Compacts small files, or clusters rows so that more files are skipped.

        With `spark`, a SparkSession, the rows are handled on its executors. `map_tasks(function, tasks)` does the same
        on anything else, such as Ray, Dask or a pool of spawned processes. `slots` tasks run at once there.
        """
        size = sizing(target_file_size, max_rows_per_file)
        run = _run(dry_run, max_bytes, mapper(spark, map_tasks, slots, self._storage_options))
        return Report(self._native.optimize(names(zorder_by), (where, full), size, run))

    def advise(
        self, workload: Workload | None = None, *, table_name: str | None = None, target_file_size: Size | None = None
    ) -> Report:
        """Chooses statistics columns and keys, and predicts the gain. `workload` is a file, SQL text, or queries."""
        return Report(self._native.advise(advice(workload, table_name, target_file_size)))

    def maintain(
        self,
        workload: Workload | None = None,
        *,
        table_name: str | None = None,
        target_file_size: Size | None = None,
        dry_run: bool = False,
        max_bytes: Size | None = None,
        spark: Any = None,
        map_tasks: MapTasks | None = None,
        slots: int | None = None,
    ) -> Report:
        """Does what the advice says, where the gain outweighs the rewrite."""
        run = _run(dry_run, max_bytes, mapper(spark, map_tasks, slots, self._storage_options))
        return Report(self._native.maintain(advice(workload, table_name, target_file_size), run))
