"""Writes and reads Parquet with pyarrow and DuckDB: peers.py write|read FOLDER"""

import json
import sys
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet as pq

KINDS = """
select * from (values
    (-5::tinyint, 18446744073709551615::ubigint, 0.1::float, 'é', '\\x00\\xFF'::blob, true,
     date '2026-03-04', timestamp '2026-03-04 05:06:07.000008',
     timestamptz '1969-12-31 23:59:59.5+00', time '05:06:07',
     -12.34::decimal(9, 2), 12345678901234567890.123456789::decimal(38, 9),
     uuid '00112233-4455-6677-8899-aabbccddeeff', [[1, null], [], null],
     {'name': 'a', 'tags': ['x']}, map {1: 'one'}),
    (null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null)
) as kinds(tiny, huge, ratio, text, bytes, flag, day, local, instant, clock, price, wide, id,
           lists, nested, pairs)
"""
NUMBERS = "select range as n, ['a/b c', 'é=%', null][range % 3 + 1] as key from range(10000)"


def connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "arrow_lossless_conversion": False}
    )
    database.execute("set timezone = 'UTC'")
    return database


def write(folder: Path) -> None:
    database = connect()
    database.sql(KINDS).write_parquet(str(folder / "duckdb-kinds"))
    kinds = database.sql(KINDS).to_arrow_table()
    for codec in ["none", "snappy", "gzip", "zstd", "lz4"]:
        pq.write_table(kinds, folder / f"pyarrow-kinds-{codec}", compression=codec)
    pq.write_table(
        kinds, folder / "pyarrow-kinds-v2", data_page_version="2.0", write_page_checksum=True
    )
    far = database.sql("select timestamp '9999-12-31 01:02:03' as until").to_arrow_table()
    pq.write_table(far, folder / "int96", use_deprecated_int96_timestamps=True)

    numbers = database.sql(NUMBERS).to_arrow_table()
    pq.write_table(numbers, folder / "pyarrow-groups", row_group_size=700, data_page_size=500)
    pq.write_to_dataset(numbers, folder / "pyarrow-keys", partition_cols=["key"])
    database.sql(NUMBERS).write_parquet(str(folder / "duckdb-groups"), row_group_size=2048)
    database.sql(NUMBERS).write_parquet(str(folder / "duckdb-keys"), partition_by=["key"])


def read(folder: Path) -> None:
    """Prints what each sees: a line with the columns' types, and a line with the rows."""
    query = "select * from read_parquet(?, hive_partitioning = true)"
    tables: list[Any] = [
        pq.ParquetDataset(folder, partitioning="hive").read(),
        connect().execute(query, [f"{folder}/**/*.parquet"]).to_arrow_table(),
    ]
    for table in tables:
        print(json.dumps({field.name: str(field.type) for field in table.schema}))
        print(json.dumps(table.to_pylist(), default=str))


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]))
