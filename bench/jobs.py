"""The jobs that are timed, and what it means for two answers to agree."""

import hashlib
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from . import inputs, tpch
from .queries import QUERIES

WORKLOADS = {
    "wordcount": ["words.txt"],
    "sort": ["lines.txt"],
    "pagerank": ["edges.txt"],
    "kmeans": ["points.txt"],
    "join": ["orders.csv", "customers.csv"],
}
SMALL = "three-stage-join"
EMPTY = "empty-tasks"
OUTPUT = "bench-output"
# The same for every engine's copy of TPC-H's orders, in whatever order and with whatever types.
ORDERS_CHECKSUM = """
    select count(*), sum(hash(o_orderkey::bigint, o_custkey::bigint, o_orderstatus,
        round(o_totalprice * 100)::bigint, o_orderdate::date, o_orderpriority, o_clerk,
        o_shippriority::bigint, o_comment))
    from read_parquet($1, hive_partitioning = true)"""


class BenchError(Exception):
    """A figure cannot be taken."""


@dataclass(frozen=True)
class Job:
    plugin: str
    args: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join((self.plugin, *self.args))


def prepare(data: Path, plugin: str, scale: float) -> Job:
    """The plugin's job at this scale, with its inputs generated and in the page cache."""
    if plugin == EMPTY:
        return Job(plugin, (str(empty_tasks(scale)),))
    names = QUERIES[plugin].inputs if plugin in QUERIES else WORKLOADS.get(plugin, [])
    args = [
        (tpch if name.startswith(tpch.FOLDER) else inputs).generate(data, name, scale)
        for name in names
    ]
    for path in args:
        with (data / path).open("rb") as file:
            while file.read(1 << 20):
                pass
    saves = plugin == "sort" or _saves_parquet(plugin)
    return Job(plugin, (*args, OUTPUT) if saves else tuple(args))


def _saves_parquet(plugin: str) -> bool:
    return plugin in QUERIES and QUERIES[plugin].partition_by is not None


def empty_tasks(scale: float) -> int:
    return max(1, round(10_000 * scale))


def clear_output(data: Path) -> None:
    if (data / OUTPUT).exists():
        shutil.rmtree(data / OUTPUT)


def answer(data: Path, job: Job, rows: list[Any]) -> Any:
    """What a run has produced, in a form that does not depend on the engine."""
    if job.plugin == "sort":
        digest = hashlib.sha256()
        for part in sorted((data / OUTPUT).glob("part-*")):
            digest.update(part.read_bytes())
        clear_output(data)
        return digest.hexdigest()
    if _saves_parquet(job.plugin):
        files = [str(data / OUTPUT / "**/*.parquet")]
        checksum = duckdb.connect().execute(ORDERS_CHECKSUM, files).fetchall()
        clear_output(data)
        return list(checksum[0])
    return sorted(rows) if job.plugin == SMALL else rows


def agree(left: Any, right: Any) -> bool:
    """Equality, but for the rounding that the order of a sum of floats brings."""
    match left, right:
        case list(), list():
            return len(left) == len(right) and all(map(agree, left, right))
        case dict(), dict():
            return left.keys() == right.keys() and all(agree(left[k], right[k]) for k in left)
        case float(), float():
            return math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-12)
        case _:
            return bool(left == right)
