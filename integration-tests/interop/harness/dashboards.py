"""Workloads that want some parts of a table far more than others."""

import datetime as dt
import random
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from harness import data
from harness.workloads import Case, Query, saved

FIRST_DAY = dt.date(2026, 1, 1)
DAYS, ROWS_PER_DAY, TENANTS, DEVICES = 90, 22_000, 2000, 200_000
# A tenant's name says nothing about its size. The first is the largest.
TENANT_NAMES = np.array([f"t{number:04}" for number in random.Random(5).sample(range(TENANTS), TENANTS)])
TENANT_SHARES = (weights := 1 / np.arange(1, TENANTS + 1) ** 1.1) / weights.sum()


def event_rows(days: range, rows_per_day: int = ROWS_PER_DAY) -> pa.Table:
    numbers, count = np.random.default_rng(days.start), len(days) * rows_per_day
    micros = np.sort(numbers.uniform(days.start, days.stop, count) * 86_400e6).astype("timedelta64[us]")
    return pa.table(
        {
            "ts": pa.array(np.datetime64(FIRST_DAY, "us") + micros, pa.timestamp("us", "UTC")),
            "tenant": numbers.choice(TENANT_NAMES, count, p=TENANT_SHARES),
            "level": numbers.choice(["debug", "error", "info", "warn"], count, p=[0.2, 0.01, 0.74, 0.05]),
            "millis": numbers.lognormal(4, 1.2, count).astype(int),
            "device": numbers.integers(DEVICES, size=count),
            "path": np.char.add("/api/v1/items/", numbers.integers(50_000, size=count).astype(str)),
            "amount": numbers.random(count),
        }
    )


def event_queries(pick: random.Random, today: int = DAYS) -> Iterator[Query]:
    def since(*days: int) -> str:
        return f"ts >= TIMESTAMP '{FIRST_DAY + dt.timedelta(today - pick.choice(days))} 00:00:00'"

    def tenant() -> str:
        return f"tenant = '{pick.choices(TENANT_NAMES.tolist(), TENANT_SHARES.tolist())[0]}'"

    for _ in range(30):
        predicates = [f"{tenant()} AND {since(1, 3, 7, 14)}" for _ in range(6)]
        predicates += [
            f"level = 'error' AND {since(7, 30)}",
            "level = 'error'",
            f"millis > {pick.randrange(1000, 3000)}",
        ]
        predicates += [f"device = {pick.randrange(DEVICES)}"]
        for predicate in predicates:
            yield f"SELECT count(*), avg(amount), max(path) FROM events WHERE {predicate}", [predicate]


def flight_queries(pick: random.Random) -> Iterator[Query]:
    rows = data.flights().drop_null()

    def value(column: str) -> str:
        return f"{column} = '{rows[column][pick.randrange(rows.num_rows)]}'"

    def recent() -> str:
        return f"time_hour >= TIMESTAMP '{dt.date(2014, 1, 1) - dt.timedelta(pick.randint(3, 30))} 00:00:00'"

    for _ in range(30):
        predicates = [f"{value(column)} AND {recent()}" for column in ("carrier", "dest") for _ in range(3)]
        predicates += [f"dep_delay > {pick.randrange(120, 300)}" for _ in range(3)] + [value("tailnum")]
        for predicate in predicates:
            yield f"SELECT count(*), avg(arr_delay) FROM flights WHERE {predicate}", [predicate]


def date_key(day: dt.date) -> int:
    """TPC-DS numbers its days as astronomers do."""
    return day.toordinal() + 1_721_425


def store_sales_queries(pick: random.Random) -> Iterator[Query]:
    """The shapes of TPC-DS queries 3, 42, 52 and 55; 7 and 43; 98; 96; 28; and a lookup by customer."""

    def in_period(on_dates: str, first: dt.date, end: dt.date, joined: str = "", on_joined: str = "") -> Query:
        tables = f"store_sales, date_dim{joined} WHERE ss_sold_date_sk = d_date_sk AND {on_dates}{on_joined}"
        keys = f"ss_sold_date_sk >= {date_key(first)} AND ss_sold_date_sk < {date_key(end)}"
        return f"SELECT sum(ss_ext_sales_price) FROM {tables}", [keys]

    for _ in range(30):
        for _ in range(4):
            year, month = pick.randint(1998, 2002), pick.randint(11, 12)
            first = dt.date(year, month, 1)
            by_manager = f" AND ss_item_sk = i_item_sk AND i_manager_id = {pick.randint(1, 100)}"
            end = (first + dt.timedelta(31)).replace(day=1)
            yield in_period(f"d_year = {year} AND d_moy = {month}", first, end, ", item", by_manager)
        for _ in range(2):
            year = pick.randint(1998, 2002)
            yield in_period(f"d_year = {year}", dt.date(year, 1, 1), dt.date(year + 1, 1, 1))
        first = dt.date(pick.randint(1998, 2002), 1, 1) + dt.timedelta(pick.randrange(180))
        end = first + dt.timedelta(31)
        yield in_period(f"d_date >= DATE '{first}' AND d_date < DATE '{end}'", first, end)
        hour = pick.choice([8, 15, 16, 20])
        joined = f"store_sales, time_dim WHERE ss_sold_time_sk = t_time_sk AND t_hour = {hour} AND t_minute >= 30"
        keys = f"ss_sold_time_sk >= {hour * 3600 + 1800} AND ss_sold_time_sk < {hour * 3600 + 3600}"
        yield f"SELECT sum(ss_quantity) FROM {joined}", [keys]
        least = pick.randrange(1, 27, 5)
        for predicate in (
            f"ss_quantity >= {least} AND ss_quantity <= {least + 4}",
            f"ss_customer_sk = {pick.randrange(100_000)}",
        ):
            yield f"SELECT avg(ss_list_price) FROM store_sales WHERE {predicate}", [predicate]


EVENTS = Case(
    "Multi-tenant events",
    "events",
    lambda folder: saved(event_rows(range(DAYS)), folder),
    event_queries,
    ["ts", "tenant", "level", "millis", "device"],
    [f"--max-rows-per-file={10 * ROWS_PER_DAY}"],
)
FLIGHTS = Case(
    "Dashboards on nycflights13",
    "flights",
    lambda folder: saved(data.flights().sort_by("time_hour"), folder),
    flight_queries,
    ["time_hour", "carrier", "dest", "dep_delay", "tailnum"],
    ["--max-rows-per-file=30000"],
)
STORE_SALES = Case(
    "TPC-DS store_sales SF1",
    "store_sales",
    lambda _: data.tpcds("store_sales"),
    store_sales_queries,
    ["ss_sold_date_sk", "ss_sold_time_sk", "ss_quantity", "ss_customer_sk"],
    ["--max-rows-per-file=300000"],
    {name: partial(data.tpcds, name) for name in ("date_dim", "time_dim", "item")},
)
