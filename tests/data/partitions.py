"""Tables by `city` in Spark, DuckDB, pyarrow and Polars: partitions.py write|read FOLDER"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

Rows = list[dict[str, Any]]


def start_spark(folder: Path) -> SparkSession:
    return (
        SparkSession.builder.master("local[1]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.warehouse.dir", str(folder / "warehouse"))
        .getOrCreate()
    )


def connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def write(folder: Path) -> None:
    """Each tool writes the rows of old.jsonl to a table of its own name."""
    source, tables = folder / "old.jsonl", folder / "tables"
    rows: Rows = [json.loads(line) for line in source.read_text("utf-8").splitlines()]
    frame = start_spark(folder).read.json(str(source))
    frame.write.partitionBy("city").parquet(str(tables / "spark"))
    table = pa.Table.from_pylist(rows)
    connect().from_arrow(table).write_parquet(str(tables / "duckdb"), partition_by=["city"])
    pq.write_to_dataset(table, tables / "pyarrow", partition_cols=["city"])
    pl.DataFrame(rows).write_parquet(tables / "polars", partition_by="city")


def read(folder: Path) -> None:
    """Prints a line for each table as each tool sees it."""
    spark = start_spark(folder)
    query = "select * from read_parquet(?, hive_partitioning = true)"
    readers: dict[str, Callable[[Path], Rows]] = {
        "spark": lambda table: [row.asDict() for row in spark.read.parquet(str(table)).collect()],
        "duckdb": lambda table: (
            connect().sql(query, params=[f"{table}/**/*.parquet"]).to_arrow_table().to_pylist()
        ),
        "pyarrow": lambda table: ds.dataset(table, partitioning="hive").to_table().to_pylist(),
        "polars": lambda table: pl.read_parquet(
            f"{table}/**/*.parquet", hive_partitioning=True
        ).to_dicts(),
    }
    for table in sorted((folder / "tables").iterdir()):
        for tool, reader in readers.items():
            print(json.dumps({"table": table.name, "tool": tool, "rows": reader(table)}))


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]))
