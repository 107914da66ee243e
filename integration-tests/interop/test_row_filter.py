"""Our row filter against DuckDB's, on seeded predicates that mean the same in both dialects."""

import datetime as dt
import decimal
import random

import duckdb
import pyarrow as pa

from harness.cli import lakeskip

VALUES = {
    "n": [-7, -1, 0, 1, 2, 3, 25, 1000],
    "m": [-3, 0, 1, 2, 10],
    "x": [float("-inf"), -2.5, -0.0, 0.0, 0.25, 1.0, 2.5, 1e15, float("inf"), float("nan")],
    "price": [decimal.Decimal(text) for text in ("-2.50", "-0.01", "0.00", "0.10", "2.49", "2.50", "999.99")],
    "s": ["", "A", "a", "a%", "a_c", "ab", "abc", "b", "bü", "É", "\uffff", "😀"],
    "d": [dt.date(1969, 12, 31), dt.date(1970, 1, 1), dt.date(2023, 1, 31), dt.date(2024, 2, 29)],
    "ts": [
        dt.datetime(1969, 12, 31, 23, 59, 59, 999999),
        dt.datetime(2023, 1, 31),
        dt.datetime(2024, 2, 29, 9, 15, 30, 250731),
    ],
    "flag": [False, True],
}
NUMBERS = ["-2.5", "-1", "0", "0.1", "1", "2", "2.5", "3", "25", "2024", "NULL"]
FAMILIES = [
    (["n", "m", "price", "n + m", "n * m - 1", "n % 3", "abs(n)", "-price", "price * 2", "floor(price)", "ceil(price)",
      "round(price, 1)", "coalesce(n, m, 0)", "length(s)", "year(d)", "month(ts)", "CASE WHEN flag THEN n ELSE m END"],
     NUMBERS),
    (["x", "-x", "abs(x)", "x + n", "x * 2", "n / 4", "floor(x)", "coalesce(x, price)", "CAST(n AS DOUBLE)"],
     [*NUMBERS, "CAST('NaN' AS DOUBLE)", "CAST('Infinity' AS DOUBLE)", "-0e0"]),
    (["s", "lower(s)", "upper(s)", "left(s, 2)", "substring(s, 2, 1)", "s || 'c'", "coalesce(s, 'b')"],
     [f"'{text}'" for text in VALUES["s"]]),
    (["d", "ts", "CAST(ts AS DATE)", "date_trunc('month', ts)", "date_trunc('week', d)", "d + INTERVAL 1 MONTH",
      "ts - INTERVAL 10 HOURS"],
     [*(f"DATE '{day}'" for day in VALUES["d"]), *(f"TIMESTAMP '{moment}'" for moment in VALUES["ts"])]),
]  # fmt: skip


def predicate(pick, depth):
    negation = pick(["", "NOT "])
    if depth and pick([True, False]):
        return f"{negation}({predicate(pick, depth - 1)} {pick(['AND', 'OR'])} {predicate(pick, depth - 1)})"
    operands, constants = pick(FAMILIES)
    operand, operator = pick(operands), pick(["=", "!=", "<", "<=", ">", ">="])
    return pick(
        [
            f"{operand} {operator} {pick(constants)}",
            f"{operand} {operator} {pick(constants)}",
            f"{operand} {operator} {pick(operands)}",
            f"{operand} {negation}IN ({pick(constants)}, {pick(constants)}, {pick(operands + constants)})",
            f"{operand} {negation}BETWEEN {pick(constants)} AND {pick(constants)}",
            f"{operand} IS {negation}DISTINCT FROM {pick(operands + constants)}",
            f"{operand} IS {negation}NULL",
            f"s {negation}{pick(['LIKE', 'ILIKE'])} '{pick(['a%', '%c', '_', 'a_c', 'a!%', 'é%', '%'])}' ESCAPE '!'",
            f"{negation}flag",
        ]
    )


def test_we_select_the_rows_that_duckdb_does(tmp_path):
    pick, count = random.Random(5).choice, 400
    rows = pa.table(
        {"id": range(count)} | {name: [pick([*pool, None]) for _ in range(count)] for name, pool in VALUES.items()}
    )
    lakeskip.write(tmp_path, rows)
    lakeskip("optimize", tmp_path, "--zorder-by=n,x,s,ts", "--max-rows-per-file=10")
    oracle = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    oracle.register("rows", rows)
    selective = 0
    for _ in range(1500):
        text = predicate(pick, 2)
        # As a column rather than a filter, so that DuckDB prunes nothing either.
        expected = [key for key, holds in oracle.sql(f"SELECT id, {text} FROM rows ORDER BY id").fetchall() if holds]
        assert lakeskip.ids(tmp_path, "--where", text) == expected, text
        selective += 0 < len(expected) < count
    assert selective > 1000
