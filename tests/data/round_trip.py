"""Every type through Spark, DuckDB, pandas and Polars: round_trip.py FOLDER COMMAND...

Each tool writes `in/TOOL/FORMAT/LAYOUT` with its default options. COMMAND copies those tables to
`out/`. Each tool then reads each copy, and a line shows what was written and what was read.
"""

import itertools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa
from pyspark.sql import SparkSession

from every_type import COLUMNS, Rows, spelled, table
from partitions import connect, start_spark

FORMATS = ["parquet", "csv", "jsonl"]
NESTED = ["numbers", "line", "counts"]

# What a tool refuses to write, writes as null, or spells in a way that is its own.
NOT_WRITTEN = {
    ("spark", "parquet"): ["clock"],
    ("spark", "csv"): ["clock", "bytes", *NESTED],
    ("spark", "jsonl"): ["clock"],
    ("duckdb", "csv"): ["bytes", *NESTED],
    ("duckdb", "jsonl"): ["bytes"],
    ("pandas", "csv"): ["extreme", "bytes", *NESTED],
    ("pandas", "jsonl"): ["extreme", "bytes"],
    ("polars", "csv"): ["bytes", *NESTED],
    ("polars", "jsonl"): ["extreme", "bytes"],
}


def sql_columns(tool: str, format: str) -> dict[str, str]:
    is_spark = tool == "spark"
    types = {name: spark if is_spark else duckdb for name, (_, spark, duckdb, _) in COLUMNS.items()}
    # serde writes bytes to JSON as a list of numbers.
    if format == "jsonl":
        types["bytes"] = "array<int>" if is_spark else "int[]"
    return {"id": "int", **types, "region": "string"}


def write_spark(spark: SparkSession, rows: Any, format: str, path: Path, keyed: bool) -> None:
    writer = spark.createDataFrame(rows).coalesce(1).write
    writer = writer.partitionBy("region") if keyed else writer
    writer.format("json" if format == "jsonl" else format).save(str(path))


def write_duckdb(rows: Any, format: str, path: Path, keyed: bool) -> None:
    database = connect()
    database.register("rows", rows)
    options = f"format {'json' if format == 'jsonl' else format}"
    options += ", partition_by region" if keyed else ""
    database.execute(
        f"copy (select * replace (uuid::uuid as uuid) from rows) to '{path}' ({options})"
    )


def write_pandas(rows: Any, format: str, path: Path, keyed: bool) -> None:
    if format == "parquet":
        frame = rows.to_pandas(types_mapper=pd.ArrowDtype)
        frame.to_parquet(path, partition_cols=["region"] if keyed else None)
        return
    frame = rows.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get, maps_as_pydicts="strict")
    # pandas partitions only Parquet.
    parts = {
        path / f"region={key}/0": part.drop(columns="region")
        for key, part in frame.groupby("region")
    }
    for file, part in (parts if keyed else {path: frame}).items():
        file.parent.mkdir(parents=True, exist_ok=True)
        if format == "csv":
            part.to_csv(file)
        else:
            part.to_json(file, orient="records", lines=True)


def write_polars(rows: Any, format: str, path: Path, keyed: bool) -> None:
    frame = pl.DataFrame(rows).lazy()
    sink = getattr(frame, f"sink_{'ndjson' if format == 'jsonl' else format}")
    sink(pl.PartitionBy(path, key="region") if keyed else path, mkdir=True)


def files(path: Path) -> list[str]:
    return sorted(str(file) for file in path.rglob("part-*"))


def read_spark(spark: SparkSession, path: Path, format: str) -> Rows:
    types = sql_columns("spark", format) | {"clock": "string"}
    if format == "csv":
        types |= dict.fromkeys(["bytes", *NESTED], "string")
    schema = ", ".join(f"{name} {type}" for name, type in types.items())
    if format == "parquet":
        # Spark reads neither UUID nor TIME, so this copy has them as text.
        frame = spark.read.parquet(f"{path}-as-text")
    elif format == "csv":
        frame = spark.read.csv(str(path), schema, header=True, multiLine=True, escape='"')
    else:
        frame = spark.read.json(str(path), schema)
    rows: Rows = frame.toArrow().to_pylist()
    return rows


def read_duckdb(path: Path, format: str) -> Rows:
    types = sql_columns("duckdb", format)
    query = {
        "parquet": "from read_parquet($files)",
        "csv": f"from read_csv($files, types = {types})",
        "jsonl": f"from read_json($files, columns = {types})",
    }[format]
    rows: Rows = connect().sql(query, params={"files": files(path)}).to_arrow_table().to_pylist()
    return rows


def read_pandas(path: Path, format: str) -> Rows:
    def read_text(file: str) -> Any:
        if format == "csv":
            types = dict.fromkeys(["extreme", "price", "text"], "string")
            return pd.read_csv(
                file, dtype=types, keep_default_na=False, na_values="", dtype_backend="pyarrow"
            )
        return pd.read_json(file, lines=True, engine="pyarrow", dtype_backend="pyarrow")

    if format == "parquet":
        frames = [pd.read_parquet(path, dtype_backend="pyarrow")]
    else:
        frames = [read_text(file) for file in files(path)]
    return [
        {name: None if value is pd.NA else value for name, value in row.items()}
        for frame in frames
        for row in frame.to_dict("records")
    ]


def read_polars(path: Path, format: str) -> Rows:
    if format == "parquet":
        return pl.read_parquet(f"{path}/**/part-*", hive_partitioning=True).to_dicts()
    if format == "csv":
        types = {"price": pl.Decimal(18, 2), "text": pl.String()}
        frames = [pl.read_csv(file, schema_overrides=types) for file in files(path)]
    else:
        frames = [pl.read_ndjson(file) for file in files(path)]
    return [row for frame in frames for row in frame.to_dicts()]


def main(folder: Path, command: list[str]) -> None:
    spark = start_spark(folder)
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    writers: dict[str, Callable[[Any, str, Path, bool], None]] = {
        "spark": lambda *args: write_spark(spark, *args),
        "duckdb": write_duckdb,
        "pandas": write_pandas,
        "polars": write_polars,
    }
    readers: dict[str, Callable[[Path, str], Rows]] = {
        "spark": lambda *args: read_spark(spark, *args),
        "duckdb": read_duckdb,
        "pandas": read_pandas,
        "polars": read_polars,
    }
    written: dict[tuple[str, str, str], Rows] = {}
    for tool, format, layout in itertools.product(writers, FORMATS, ["plain", "partitioned"]):
        rows = table([name for name in COLUMNS if name not in NOT_WRITTEN.get((tool, format), [])])
        path = folder / "in" / tool / format / layout
        path.parent.mkdir(parents=True, exist_ok=True)
        writers[tool](rows, format, path, layout == "partitioned")
        written[tool, format, layout] = spelled(rows.to_pylist())

    subprocess.run(command, check=True, stdout=sys.stderr)

    for (name, expected), (reader, read) in itertools.product(written.items(), readers.items()):
        seen = spelled(read(folder.joinpath("out", *name), name[1]))
        print(json.dumps({"table": name, "reader": reader, "written": expected, "read": seen}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
