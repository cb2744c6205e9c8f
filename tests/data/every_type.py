"""A table with a column of every type, and one spelling for the values that tools give back."""

import datetime as dt
import math
import uuid
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa

Rows = list[dict[str, Any]]

# Spark's text formats and pandas' JSON keep times to the millisecond.
LATE = dt.datetime(2026, 3, 4, 5, 6, 7, 8000, dt.UTC)
EARLY = dt.datetime(1969, 12, 31, 23, 59, 59, 0, dt.UTC)
LINE = pa.struct([("name", pa.string()), ("cost", pa.decimal128(9, 2))])

# Each column's type, its type in Spark's SQL and in DuckDB's, and its values above a null.
COLUMNS: dict[str, tuple[Any, str, str, list[Any]]] = {
    "flag": (pa.bool_(), "boolean", "boolean", [True, False, True]),
    "tiny": (pa.int8(), "tinyint", "tinyint", [-128, 127, 0]),
    "big": (pa.int64(), "bigint", "bigint", [2**53 + 1, -(2**63), 2**63 - 1]),
    "single": (pa.float32(), "float", "float", [0.5, -1024.25, 0.0]),
    "ratio": (pa.float64(), "double", "double", [0.1, -2.5e-7, 1e20]),
    "extreme": (pa.float64(), "double", "double", [math.nan, math.inf, -math.inf]),
    "price": (
        pa.decimal128(18, 2),
        "decimal(18,2)",
        "decimal(18,2)",
        [Decimal("1234567890123456.78"), Decimal("-0.10"), Decimal("0.00")],
    ),
    "text": (pa.string(), "string", "varchar", ['a "b", c\\d', "é😀\nx", "007"]),
    "day": (pa.date32(), "date", "date", [LATE.date(), EARLY.date(), dt.date(2000, 2, 29)]),
    "clock": (pa.time64("us"), "time", "time", [LATE.time(), EARLY.time(), dt.time(0)]),
    "local": (
        pa.timestamp("us"),
        "timestamp_ntz",
        "timestamp",
        [time.replace(tzinfo=None) for time in (LATE, EARLY, LATE)],
    ),
    "instant": (pa.timestamp("us", "UTC"), "timestamp", "timestamptz", [LATE, EARLY, EARLY]),
    "uuid": (pa.string(), "string", "uuid", [str(uuid.UUID(int=n)) for n in (1, 2**127, 2**99)]),
    "bytes": (pa.binary(), "binary", "blob", [b"\x00\xff", b"ab", b""]),
    "numbers": (pa.list_(pa.int64()), "array<bigint>", "bigint[]", [[1, None], [], [-2]]),
    "line": (
        LINE,
        "struct<name:string,cost:decimal(9,2)>",
        "struct(name varchar, cost decimal(9,2))",
        [
            {"name": name, "cost": Decimal(cost)}
            for name, cost in [("a", "1.25"), ("", "-3"), ("b", "0")]
        ],
    ),
    "counts": (
        pa.map_(pa.string(), pa.int64()),
        "map<string,bigint>",
        "map(varchar, bigint)",
        [{"a": 1, "b": 2}, {}, {"é": -1}],
    ),
}


def table(columns: list[str]) -> Any:
    """`region` is last, where Spark puts a partition's key."""
    arrays = {name: pa.array([*COLUMNS[name][3], None], COLUMNS[name][0]) for name in columns}
    regions = ["north", "New York", "north", "New York"]
    return pa.table({"id": pa.array(range(4), pa.int32()), **arrays, "region": regions})


def instant(value: Any) -> str:
    time = dt.datetime.fromisoformat(str(value))
    return (time if time.tzinfo else time.replace(tzinfo=dt.UTC)).astimezone(dt.UTC).isoformat()


def pairs(value: Any) -> dict[str, int]:
    return {key: int(count) for key, count in dict(value).items() if count is not None}


def exact(value: Any) -> str:
    return f"{Decimal(value).normalize():f}"


SPELLINGS: dict[str, Callable[[Any], Any]] = {
    "id": int,
    "tiny": int,
    "big": int,
    "single": float,
    "ratio": float,
    "extreme": lambda value: str(float(value)),
    "price": exact,
    "day": lambda value: str(value)[:10],
    "clock": lambda value: dt.time.fromisoformat(str(value)).isoformat(),
    "local": instant,
    "instant": instant,
    "uuid": lambda value: str(uuid.UUID(bytes=value) if isinstance(value, bytes) else value),
    "bytes": lambda value: bytes(value).hex(),
    "line": lambda value: [value["name"], exact(value["cost"])],
    "counts": pairs,
}


def spelled(rows: Rows) -> Rows:
    """Rows as JSON can hold them, in the order of their ids, and without their nulls."""
    rows = [
        {
            name: SPELLINGS[name](value) if name in SPELLINGS else value
            for name, value in row.items()
            if value is not None
        }
        for row in rows
    ]
    return sorted(rows, key=lambda row: row["id"])
