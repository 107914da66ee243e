"""Random tables, as the Spark SQL that builds them. The same seed always gives the same table."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

# The values of each type, as SQL that is then cast to the type. A cast from text keeps -0.0 and every digit.
FLOATS = ["'NaN'", "'Infinity'", "'-Infinity'", "'-0.0'", "'0.0'", "'0.1'", "'-7.25'"]
TIMES = [
    "'0001-01-01 00:00:00'",
    "'1582-10-10 12:00:00'",
    "'1969-12-31 23:59:59.999999'",
    "'1970-01-01 00:00:00'",
    "'2024-03-10 02:30:00.000731'",
    "'9999-12-31 23:59:59.999999'",
]
VALUES = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "0", "7", "127"],
    "SMALLINT": ["-32768", "0", "300", "32767"],
    "INT": ["-2147483648", "-1", "0", "42", "2147483647"],
    "BIGINT": ["-9223372036854775808", "-1", "0", "9007199254740993", "9223372036854775807"],
    "FLOAT": [*FLOATS, "'3.4028235E38'", "'1.4E-45'"],
    "DOUBLE": [*FLOATS, "'1.7976931348623157E308'", "'4.9E-324'"],
    # Parquet stores these three as a 32-bit integer, a 64-bit integer and bytes.
    "DECIMAL(7, 2)": ["'-99999.99'", "'0'", "'0.01'", "'12.5'", "'99999.99'"],
    "DECIMAL(18, 2)": ["'-9999999999999999.99'", "'-0.01'", "'0'", "'1234567890123456.78'"],
    "DECIMAL(38, 10)": ["'-9999999999999999999999999999.9999999999'", "'0'", "'0.0000000001'", "'3.14'"],
    "STRING": ["''", "' '", "'plain'", "'null'", "'a/b=c%20d+e:f'", "'Zürich'", "'日本語'", "'🦆'", f"'{'z' * 40}é'"],
    "BINARY": ["X''", "X'00FF'", "X'616263'", f"X'{'FF' * 20}'"],
    "DATE": ["'0001-01-01'", "'1582-10-10'", "'1969-12-31'", "'1970-01-01'", "'2024-02-29'", "'9999-12-31'"],
    "TIMESTAMP": TIMES,
    "TIMESTAMP_NTZ": TIMES,
    "VARIANT": ["parse_json('1')", "parse_json('null')", """parse_json('{"a": [1.5, "é"]}')"""],
}
# Spark puts a binary partition value in Delta's log and in a folder name as text, so there it has to be text.
BINARY_AS_TEXT = ["X''", "X'616263'", "X'C3A9'"]
MAP_KEY_TYPES = ["STRING", "INT", "DATE"]
NESTED_TYPES = ["STRUCT", "ARRAY", "MAP"]
# Delta takes these in no list of statistics columns, and as no clustering key.
TYPES_WITHOUT_BOUNDS = ["BOOLEAN", "BINARY", "VARIANT", *NESTED_TYPES]

ICEBERG_WIDENINGS = {"INT": ["BIGINT"], "FLOAT": ["DOUBLE"], "DECIMAL(7, 2)": ["DECIMAL(18, 2)"]}
DELTA_WIDENINGS = {
    "TINYINT": ["SMALLINT", "BIGINT"],
    "SMALLINT": ["INT", "DOUBLE"],
    "INT": ["BIGINT", "DOUBLE", "DECIMAL(18, 2)"],
    "BIGINT": ["DECIMAL(38, 10)"],
    "FLOAT": ["DOUBLE"],
    "DECIMAL(7, 2)": ["DECIMAL(18, 2)", "DECIMAL(38, 10)"],
    "DECIMAL(18, 2)": ["DECIMAL(38, 10)"],
    "DATE": ["TIMESTAMP_NTZ"],
}

# Iceberg's transforms for each type. `{}` stands for the column, and alone it is the identity.
ANY_TRANSFORMS = ["{}", "bucket(3, {})"]
DATE_TRANSFORMS = [*ANY_TRANSFORMS, "years({})", "months({})", "days({})"]
TRANSFORMS = {
    "BOOLEAN": ["{}"],
    "INT": [*ANY_TRANSFORMS, "truncate(16, {})"],
    "BIGINT": [*ANY_TRANSFORMS, "truncate(16, {})"],
    "DECIMAL(7, 2)": ANY_TRANSFORMS,
    "DECIMAL(18, 2)": ANY_TRANSFORMS,
    "DECIMAL(38, 10)": ANY_TRANSFORMS,
    "STRING": [*ANY_TRANSFORMS, "truncate(2, {})"],
    "BINARY": [*ANY_TRANSFORMS, "truncate(2, {})"],
    "DATE": DATE_TRANSFORMS,
    "TIMESTAMP": [*DATE_TRANSFORMS, "hours({})"],
    "TIMESTAMP_NTZ": [*DATE_TRANSFORMS, "hours({})"],
}

# A number is added to each of these to make the name unique.
NAMES = ["c", "value_", "MixedCase", "größe", "列", "with-dash", "9"]
# Iceberg refers to a column by its names joined with dots, so only Delta tells a dot in a name from a struct's.
DELTA_NAMES = [*NAMES, "with.dot"]
# Delta takes these only with column mapping.
NAMES_WITH_SEPARATORS = ["with space", "a,b;", "f(x)="]

TRUE = ["true", "TRUE", "True"]
FALSE = ["false", "FALSE", "False"]


def quoted(name: str) -> str:
    return f"`{name}`"


@dataclass(eq=False)
class Column:
    """A column, or a part of one: a struct's member, an array's `element`, or a map's `key` or `value`."""

    name: str
    type: str
    parent: "Column | None" = None
    children: list["Column"] = field(default_factory=list)
    # If not empty, the only values that new rows get. This keeps a table's partitions few.
    few_values: list[str] = field(default_factory=list)
    # Whether a partition, sort order or clustering has ever used it. Spark refuses to drop such a column.
    is_key: bool = False

    def path(self) -> str:
        return f"{self.parent.path()}.{quoted(self.name)}" if self.parent else quoted(self.name)

    def definition(self) -> str:
        return f"{quoted(self.name)} {self.full_type()}"

    def full_type(self) -> str:
        if self.type == "STRUCT":
            parts = [child.definition() for child in self.children]
        else:
            parts = [child.full_type() for child in self.children]
        return f"{self.type}<{', '.join(parts)}>" if parts else self.type

    def with_descendants(self) -> Iterator["Column"]:
        yield self
        for child in self.children:
            yield from child.with_descendants()


class GeneratedTable:
    """What the formats share. Each step of a history returns its statement, and notes what that changes."""

    format: str

    def __init__(self, seed: int, name: str, folder: Path) -> None:
        self.random = random.Random(seed)
        self.name = name
        self.folder = folder
        # Every table also has the column `id`, which numbers the rows and is never altered.
        self.columns: list[Column] = []
        self.properties: dict[str, str] = {}
        self.has_liquid_clustering = False
        # What the format and the properties allow. `choose_features` changes these.
        self.types = [name for name in VALUES if name != "VARIANT"]
        self.name_stems = NAMES + NAMES_WITH_SEPARATORS
        self.widenings: dict[str, list[str]] = {}
        self.can_rename_and_drop = True
        self.is_broken_by_a_drop = False
        self.can_hold_variants = True
        self.names_made = 0
        self.rows_made = 0

    def choose_features(self) -> None:
        """Chooses the properties that do not depend on the schema."""
        raise NotImplementedError

    def choose_layout(self) -> str:
        """Chooses the properties that name columns, and returns the clause that partitions or clusters the table."""
        raise NotImplementedError

    def steps_of_the_format(self) -> list[Callable[[], list[str]]]:
        raise NotImplementedError

    def statements(self) -> list[str]:
        """The table's whole history. It starts and ends with an append, so files predate and follow each change."""
        statements = self.create()
        statements += self.append()
        for _ in range(self.random.randint(1, 3)):
            statements += self.change()
        statements += self.append()
        return statements

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def some(self, columns: list[Column], at_most: int) -> list[Column]:
        count = self.random.randint(1, at_most)
        return self.random.sample(columns, min(count, len(columns)))

    def maybe_set(self, key: str, values: list[str], probability: float = 0.3) -> bool:
        is_set = self.chance(probability)
        if is_set:
            self.properties[key] = self.random.choice(values)
        return is_set

    def spelling_of_key(self, key: str) -> str:
        return key

    def new_name(self) -> str:
        self.names_made += 1
        return f"{self.random.choice(self.name_stems)}{self.names_made}"

    def new_column(self, name: str, parent: Column | None, depth: int) -> Column:
        """A column with `depth` levels of structs, arrays and maps at most, and at least one unless that is 0."""
        if depth == 0:
            return Column(name, self.random.choice(self.types), parent)
        column = Column(name, self.random.choice(["STRUCT", *NESTED_TYPES]), parent)
        if column.type == "STRUCT":
            child_names = [self.new_name() for _ in range(self.random.randint(1, 3))]
        elif column.type == "ARRAY":
            child_names = ["element"]
        else:
            column.children.append(Column("key", self.random.choice(MAP_KEY_TYPES), column))
            child_names = ["value"]
        for child_name in child_names:
            child_depth = self.random.randrange(depth)
            column.children.append(self.new_column(child_name, column, child_depth))
        return column

    def all_columns(self) -> list[Column]:
        return [part for column in self.columns for part in column.with_descendants()]

    def named_columns(self) -> list[Column]:
        """The columns and the members of structs, wherever those are."""
        return [column for column in self.all_columns() if not column.parent or column.parent.type == "STRUCT"]

    def members(self, struct: Column | None) -> list[Column]:
        """The list that holds a struct's members, or the table's own columns."""
        return struct.children if struct else self.columns

    def orderable_columns(self) -> list[Column]:
        """The columns, and members of top-level structs, that both formats keep bounds for."""
        candidates = list(self.columns)
        for column in self.columns:
            if column.type == "STRUCT":
                candidates += column.children
        return [column for column in candidates if column.type not in TYPES_WITHOUT_BOUNDS]

    def use_for_partitions(self, column: Column, values: list[str]) -> None:
        column.is_key = True
        column.few_values = self.random.sample(values, 2)

    def value(self, column: Column) -> str:
        """SQL for a random value of exactly the column's type."""
        # PySpark cannot convert a null variant to Arrow.
        if column.type != "VARIANT" and self.chance(0.15):
            return f"CAST(NULL AS {column.full_type()})"
        if column.type not in NESTED_TYPES:
            value = self.random.choice(column.few_values or VALUES[column.type])
            return f"CAST({value} AS {column.type})"
        if column.type == "STRUCT":
            members = [f"'{member.name}', {self.value(member)}" for member in column.children]
            return f"named_struct({', '.join(members)})"
        length = self.random.randint(0, 2)
        if length == 0:
            return f"CAST({column.type.lower()}() AS {column.full_type()})"
        if column.type == "ARRAY":
            elements = [self.value(column.children[0]) for _ in range(length)]
            return f"array({', '.join(elements)})"
        key_column, value_column = column.children
        keys = self.random.sample(VALUES[key_column.type], length)
        entries = [f"CAST({key} AS {key_column.type}), {self.value(value_column)}" for key in keys]
        return f"map({', '.join(entries)})"

    def create(self) -> list[str]:
        self.choose_features()
        depths = [0] * self.random.randint(3, 6) + [2] * self.random.randint(1, 2)
        self.columns = [self.new_column(self.new_name(), None, depth) for depth in depths]
        if self.can_hold_variants and self.chance(0.25):
            self.columns.append(Column(self.new_name(), "VARIANT"))
        self.random.shuffle(self.columns)
        layout = self.choose_layout()
        definitions = ", ".join(column.definition() for column in self.columns)
        pairs = ", ".join(f"'{self.spelling_of_key(key)}' = '{value}'" for key, value in self.properties.items())
        return [
            f"CREATE TABLE {self.name} (id INT, {definitions}) USING {self.format} {layout} TBLPROPERTIES ({pairs})"
        ]

    def change(self) -> list[str]:
        steps = [self.append, self.delete, self.delete, self.update, self.rename, self.drop, self.add, self.widen]
        steps += self.steps_of_the_format()
        while True:
            step = self.random.choice(steps)
            # A step that this table does not allow gives no statements.
            statements = step()
            if statements:
                return statements

    def append(self) -> list[str]:
        rows = []
        for _ in range(self.random.randint(8, 14)):
            values = ", ".join(self.value(column) for column in self.columns)
            rows.append(f"({self.rows_made}, {values})")
            self.rows_made += 1
        lines = ",\n    ".join(rows)
        # In one task, so that the append makes as many files on any number of cores.
        return [f"INSERT INTO {self.name} SELECT /*+ COALESCE(1) */ * FROM VALUES\n    {lines}"]

    def some_rows(self) -> str:
        return f"id % 4 = {self.random.randrange(4)}"

    def delete(self) -> list[str]:
        return [f"DELETE FROM {self.name} WHERE {self.some_rows()}"]

    def update(self) -> list[str]:
        column = self.random.choice(self.columns)
        return [f"UPDATE {self.name} SET {column.path()} = {self.value(column)} WHERE {self.some_rows()}"]

    def rename(self) -> list[str]:
        if not self.can_rename_and_drop:
            return []
        column = self.random.choice(self.named_columns())
        old_path = column.path()
        column.name = self.new_name()
        return [f"ALTER TABLE {self.name} RENAME COLUMN {old_path} TO {quoted(column.name)}"]

    def drop(self) -> list[str]:
        column = self.random.choice(self.named_columns())
        siblings = self.members(column.parent)
        holds_a_key = any(part.is_key for part in column.with_descendants())
        if not self.can_rename_and_drop or self.is_broken_by_a_drop or holds_a_key or len(siblings) == 1:
            return []
        siblings.remove(column)
        statements = [f"ALTER TABLE {self.name} DROP COLUMN {column.path()}"]
        if self.chance(0.5):
            # A new column of the same name must not show the old one's values.
            statements += self.add_named(column.name, column.parent)
        return statements

    def add(self) -> list[str]:
        structs = [column for column in self.all_columns() if column.type == "STRUCT"]
        parent = self.random.choice([None, *structs])
        return self.add_named(self.new_name(), parent)

    def add_named(self, name: str, parent: Column | None) -> list[str]:
        column = self.new_column(name, parent, depth=self.random.choice([0, 0, 1]))
        self.members(parent).append(column)
        return [f"ALTER TABLE {self.name} ADD COLUMN {column.path()} {column.full_type()}"]

    def widen(self) -> list[str]:
        candidates = [column for column in self.all_columns() if column.type in self.widenings and column.name != "key"]
        if not candidates:
            return []
        column = self.random.choice(candidates)
        column.type = self.random.choice(self.widenings[column.type])
        return [f"ALTER TABLE {self.name} ALTER COLUMN {column.path()} TYPE {column.type}"]


class DeltaTable(GeneratedTable):
    format = "delta"

    def spelling_of_key(self, key: str) -> str:
        if key.startswith("delta.feature."):
            return key
        return self.random.choice([key, key, key.lower(), key.upper()])

    def choose_features(self) -> None:
        if self.maybe_set("delta.columnMapping.mode", ["name", "NAME", "Name", "id", "ID", "Id"], 0.55):
            self.name_stems = DELTA_NAMES + NAMES_WITH_SEPARATORS
        else:
            self.maybe_set("delta.columnMapping.mode", ["none", "NONE"])
            self.can_rename_and_drop = False
            self.name_stems = DELTA_NAMES
        if self.maybe_set("delta.enableTypeWidening", TRUE, 0.5):
            self.widenings = dict(DELTA_WIDENINGS)
        if not self.maybe_set("delta.feature.timestampNtz", ["supported"], 0.5):
            # ALTER TABLE cannot bring in this type unless the table has the feature already.
            self.types.remove("TIMESTAMP_NTZ")
            self.widenings.pop("DATE", None)
        for feature in ("DeletionVectors", "RowTracking", "InCommitTimestamps", "ChangeDataFeed"):
            if not self.maybe_set(f"delta.enable{feature}", TRUE):
                self.maybe_set(f"delta.enable{feature}", FALSE, 0.2)
        self.maybe_set("delta.deletedFileRetentionDuration", ["30 days", "INTERVAL 2 WEEKS", "1 day 12 hours"], 0.5)
        self.maybe_set("delta.logRetentionDuration", ["60 days", "INTERVAL 10 WEEKS", "interval 40 days 1 hour"])
        self.maybe_set("delta.checkpointInterval", ["2", "3", "04", "+5", "100"], 1)
        self.maybe_set("delta.checkpointPolicy", ["v2", "v2", "classic"])
        if self.maybe_set("delta.checkpoint.writeStatsAsJson", FALSE):
            self.maybe_set("delta.checkpoint.writeStatsAsStruct", TRUE, 1)
        else:
            self.maybe_set("delta.checkpoint.writeStatsAsStruct", TRUE + FALSE)
        if self.maybe_set("delta.randomizeFilePrefixes", TRUE):
            self.maybe_set("delta.randomPrefixLength", ["1", "5"], 0.5)
        self.maybe_set("delta.dataSkippingStringPrefixLength", ["1", "4"], 0.2)

    def choose_layout(self) -> str:
        layout = self.random.choice(["none", "partitions", "partitions", "clustering"])
        if layout == "partitions":
            return self.choose_partitions()
        if layout == "clustering" and self.orderable_columns():
            return self.choose_clustering()
        self.choose_statistics(self.orderable_columns())
        return ""

    def choose_partitions(self) -> str:
        keys = self.some([column for column in self.columns if column.type in self.types], at_most=2)
        for key in keys:
            self.use_for_partitions(key, BINARY_AS_TEXT if key.type == "BINARY" else VALUES[key.type])
        self.choose_statistics([column for column in self.orderable_columns() if column not in keys])
        return f"PARTITIONED BY ({', '.join(key.path() for key in keys)})"

    def choose_clustering(self) -> str:
        # The keys need statistics, so the table keeps the default selection, which covers every column.
        self.has_liquid_clustering = True
        keys = self.some(self.orderable_columns(), at_most=2)
        for key in keys:
            key.is_key = True
        return f"CLUSTER BY ({', '.join(key.path() for key in keys)})"

    def choose_statistics(self, candidates: list[Column]) -> None:
        paths = [self.random.choice(["id", "ID", "`id`"])]
        paths += [column.path() for column in self.some(candidates, at_most=3)]
        is_listed = self.maybe_set("delta.dataSkippingStatsColumns", [",".join(paths), " , ".join(paths)])
        names = [name for path in paths for name in path.strip("`").split("`.`")]
        needs_backticks = not all(name.isascii() and name.isidentifier() for name in names)
        # DROP COLUMN makes Spark write the list again without backticks, after which it cannot write to the table.
        self.is_broken_by_a_drop = is_listed and needs_backticks
        self.maybe_set("delta.dataSkippingNumIndexedCols", ["-1", "0", "3", "+5"])

    def steps_of_the_format(self) -> list[Callable[[], list[str]]]:
        return [self.start_column_mapping] * 3

    def start_column_mapping(self) -> list[str]:
        if self.can_rename_and_drop:
            return []
        self.can_rename_and_drop = True
        self.name_stems = DELTA_NAMES + NAMES_WITH_SEPARATORS
        # A table with files can only move to mapping by name.
        mode = self.random.choice(["name", "NAME", "Name"])
        statement = f"ALTER TABLE {self.name} SET TBLPROPERTIES ('delta.columnMapping.mode' = '{mode}')"
        # Until a column is renamed, its name in the files is still its name in the table.
        return [statement, *self.rename()]


class IcebergTable(GeneratedTable):
    format = "iceberg"

    def __init__(self, seed: int, name: str, folder: Path) -> None:
        super().__init__(seed, name, folder)
        # Each field of the current partition spec, as its transform and column.
        self.partition_fields: list[tuple[str, Column]] = []

    def choose_features(self) -> None:
        # Iceberg has no integers narrower than INT.
        self.types.remove("TINYINT")
        self.types.remove("SMALLINT")
        self.widenings = ICEBERG_WIDENINGS
        version = self.random.choice(["1", "2", "2", "3", "3"])
        self.properties["format-version"] = version
        self.can_hold_variants = version == "3"
        if version != "1":
            for verb in ("delete", "update"):
                self.maybe_set(f"write.{verb}.mode", ["merge-on-read", "MERGE-ON-READ", "Merge-On-Read"], 0.75)
            self.maybe_set("write.delete.granularity", ["file", "FILE", "partition", "Partition"], 0.5)
        self.maybe_set("write.parquet.compression-codec", ["zstd", "ZSTD", "Snappy", "GZIP", "uncompressed"], 0.5)
        self.maybe_set("write.metadata.compression-codec", ["gzip", "GZIP", "None"])
        self.maybe_set("write.metadata.metrics.default", ["none", "Counts", "FULL", "truncate(2)", "TRUNCATE(5)"], 0.4)
        self.maybe_set("write.metadata.metrics.column.id", ["full", "Full", "COUNTS", "None"])
        self.maybe_set("write.data.path", [f"{self.folder}_data", f"file:{self.folder}_data", f"{self.folder}/rows/"])
        if self.maybe_set("write.object-storage.enabled", TRUE):
            self.maybe_set("write.object-storage.partitioned-paths", TRUE + FALSE, 0.5)
        if self.maybe_set("write.metadata.delete-after-commit.enabled", TRUE):
            self.maybe_set("write.metadata.previous-versions-max", ["1", "2", "+3"], 1)
        self.maybe_set("write.parquet.row-group-size-bytes", ["512", "+4096", "1048576"])
        self.maybe_set("write.parquet.page-size-bytes", ["128", "01024"])
        self.maybe_set("write.parquet.page-row-limit", ["2", "5"])

    def choose_layout(self) -> str:
        for _ in range(self.random.randint(0, 2)):
            self.new_partition_field()
        fields = [transform.format(column.path()) for transform, column in self.partition_fields]
        return f"PARTITIONED BY ({', '.join(fields)})" if fields else ""

    def new_partition_field(self) -> str | None:
        candidates = [column for column in self.columns if column.type in TRANSFORMS and not column.is_key]
        if not candidates:
            return None
        column = self.random.choice(candidates)
        transform = self.random.choice(TRANSFORMS[column.type])
        self.use_for_partitions(column, VALUES[column.type])
        self.partition_fields.append((transform, column))
        return transform.format(column.path())

    def steps_of_the_format(self) -> list[Callable[[], list[str]]]:
        return [self.add_partition_field, self.drop_partition_field, self.set_sort_order, self.set_sort_order]

    def add_partition_field(self) -> list[str]:
        added = self.new_partition_field()
        return [f"ALTER TABLE {self.name} ADD PARTITION FIELD {added}"] if added else []

    def drop_partition_field(self) -> list[str]:
        if not self.partition_fields:
            return []
        transform, column = self.partition_fields.pop(0)
        return [f"ALTER TABLE {self.name} DROP PARTITION FIELD {transform.format(column.path())}"]

    def set_sort_order(self) -> list[str]:
        terms = []
        for column in self.some(self.orderable_columns(), at_most=2):
            column.is_key = True
            transform = self.random.choice(["{}", *TRANSFORMS.get(column.type, [])])
            direction = self.random.choice(["ASC", "DESC", "ASC NULLS LAST", "DESC NULLS FIRST"])
            terms.append(f"{transform.format(column.path())} {direction}")
        if not terms:
            return []
        scope = self.random.choice(["ORDERED", "LOCALLY ORDERED"])
        return [f"ALTER TABLE {self.name} WRITE {scope} BY {', '.join(terms)}"]
