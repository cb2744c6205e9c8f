"""Spark SQL, DuckDB or DataFusion running the everyday jobs, in a process of its own.

It speaks as spark/Peer.scala does. Tables are declared before the clock starts.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from .queries import QUERIES, WORDS

# Spark would otherwise read a text file once more, to guess its columns.
ORDERS = """o_orderkey bigint, o_custkey bigint, o_orderstatus string, o_totalprice double,
            o_orderdate date, o_orderpriority string, o_clerk string, o_shippriority int,
            o_comment string"""


class Peer(Protocol):
    words: str

    def declare(self, path: Path) -> None: ...
    def rows(self, sql: str) -> Sequence[Sequence[Any]]: ...
    def save(self, sql: str, folder: str, keys: list[str]) -> None: ...


class SparkSql:
    words = "explode(split(line, ' '))"

    def __init__(self, _threads: int, _scratch: str) -> None:
        from pyspark.sql import SparkSession

        self.session = SparkSession.builder.getOrCreate()

    def declare(self, path: Path) -> None:
        reader = self.session.read
        match path.suffix:
            case ".parquet":
                table = reader.parquet(str(path))
            case ".csv":
                table = reader.csv(str(path), ORDERS, header=True)
            case ".jsonl":
                table = reader.json(str(path), ORDERS)
            case _:
                table = reader.text(str(path)).toDF("line")
        table.createOrReplaceTempView(path.stem)

    def rows(self, sql: str) -> Sequence[Sequence[Any]]:
        return self.session.sql(sql).collect()

    def save(self, sql: str, folder: str, keys: list[str]) -> None:
        self.session.sql(sql).write.partitionBy(keys).parquet(folder)


class DuckDb:
    words = "unnest(string_split(line, ' '))"

    def __init__(self, threads: int, scratch: str) -> None:
        import duckdb

        self.database = duckdb.connect(config={"threads": threads, "temp_directory": scratch})
        self.database.execute("set enable_progress_bar = false")

    def declare(self, path: Path) -> None:
        lines = "columns = {line: varchar}, header = false, auto_detect = false, delim = '\t'"
        source = f"read_csv('{path}', {lines})" if path.suffix == ".txt" else f"'{path}'"
        self.database.execute(f"create or replace view {path.stem} as from {source}")

    def rows(self, sql: str) -> Sequence[Sequence[Any]]:
        return self.database.execute(sql).fetchall()

    def save(self, sql: str, folder: str, keys: list[str]) -> None:
        layout = f"partition_by ({', '.join(keys)})" if keys else "per_thread_output"
        self.database.execute(f"copy ({sql}) to '{folder}' (format parquet, {layout})")


class DataFusion:
    words = "unnest(string_to_array(line, ' '))"

    def __init__(self, threads: int, _scratch: str) -> None:
        from datafusion import SessionConfig, SessionContext

        self.context = SessionContext(SessionConfig().with_target_partitions(threads))

    def declare(self, path: Path) -> None:
        definition = {
            ".parquet": "stored as parquet",
            ".csv": "stored as csv options ('format.has_header' 'true')",
            ".jsonl": "stored as json",
            ".txt": "(line varchar) stored as csv options ('format.has_header' 'false')",
        }[path.suffix]
        self.rows(f"create or replace external table {path.stem} {definition} location '{path}'")

    def rows(self, sql: str) -> Sequence[Sequence[Any]]:
        return [list(row.values()) for row in self.context.sql(sql).to_pylist()]

    def save(self, sql: str, folder: str, keys: list[str]) -> None:
        layout = f"partitioned by ({', '.join(keys)})" if keys else ""
        # Snappy, as the others write. Its own default is slower.
        options = "options ('format.compression' 'snappy')"
        self.rows(f"copy ({sql}) to '{folder}/' stored as parquet {layout} {options}")


PEERS: dict[str, Callable[[int, str], Peer]] = {
    "spark": SparkSql,
    "duckdb": DuckDb,
    "datafusion": DataFusion,
}


def main() -> None:
    name, threads, scratch = sys.argv[1:]
    peer = PEERS[name](int(threads), scratch)
    for line in sys.stdin:
        workload, *args = json.loads(line)
        query = QUERIES[workload]
        for path in args[: len(query.inputs)]:
            peer.declare(Path(path))
        sql, rows = query.sql.replace(WORDS, peer.words), []
        start = time.perf_counter()
        if query.partition_by is None:
            rows = list(peer.rows(sql))
        else:
            peer.save(sql, args[-1], query.partition_by)
        answer = {"seconds": time.perf_counter() - start, "rows": rows}
        print(json.dumps(answer, default=float), flush=True)


if __name__ == "__main__":
    main()
