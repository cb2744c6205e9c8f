"""Files that are rare, damaged or of every type: unusual.py write|compare FOLDER"""

import bz2
import json
import lzma
import re
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from every_type import COLUMNS, table
from peers import KINDS, connect

RARE = """
select interval '1 month 2 days 3 seconds' as span, '{"a": 1}'::json as document,
    'infinity'::date as never, 'nan'::float as unknown, 255::utinyint as byte,
    4294967295::uinteger as word, timestamp_ns '2026-03-04 05:06:07.000000008' as fine,
    timestamp_ms '2026-03-04 05:06:07.008' as coarse, map {[1]: {'a': [null, 2]}} as deep
"""


def replace_once(path: Path, old: bytes, new: bytes) -> None:
    content = path.read_bytes()
    assert content.count(old) == 1, (path, content)
    path.write_bytes(content.replace(old, new))


def write_tables(folder: Path) -> None:
    """Each is three files, to be compacted."""
    extra = {
        "half": pa.array([0.5, -2.0, None, 65504.0], pa.float16()),
        "fixed": pa.array([b"abc", None, b"\0\0\0", b"xyz"], pa.binary(3)),
        "nothing": pa.nulls(4),
        "vast": pa.array([10**50, -1, None, 0], pa.decimal256(60, 5)),
    }
    every = table(list(COLUMNS))
    for name, values in extra.items():
        every = every.append_column(name, values)
    every = every.cast(every.schema.set(0, every.field(0).with_nullable(False)))
    for name in ["duckdb", "pyarrow", "int96"]:
        (folder / name).mkdir(parents=True)
    for part in ["a", "b", "c"]:
        connect().sql(f"from ({KINDS}), ({RARE})").write_parquet(str(folder / "duckdb" / part))
        pq.write_table(every, folder / "pyarrow" / part, store_schema=False)
        pq.write_table(
            every.select(["id", "instant"]),
            folder / "int96" / part,
            store_schema=False,
            use_deprecated_int96_timestamps=True,
        )
        pq.write_to_dataset(every, folder / "keyed", partition_cols=["region"], store_schema=False)


def write(folder: Path) -> None:
    write_tables(folder / "tables")
    numbers = pa.table({"n": [1001, 1002, 1003]})
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(numbers, folder / "brotli", compression="brotli")
    pq.write_table(numbers, folder / "zero-rows", **plain)
    # In Thrift's compact form: the footer's `num_rows`, and the start of its list of row groups.
    replace_once(folder / "zero-rows", b"\x16\x06\x19\x1c\x19", b"\x16\x00\x19\x1c\x19")
    pq.write_table(numbers, folder / "flipped-bit", write_page_checksum=True, **plain)
    replace_once(folder / "flipped-bit", (1001).to_bytes(8, "little"), (1000).to_bytes(8, "little"))

    pq.write_table(pa.table({"suit": ["hearts"]}), folder / "enum", store_schema=False)
    # Its converted type and its logical type, from text to ENUM.
    replace_once(folder / "enum", b"suit\x25\x00\x4c\x1c", b"suit\x25\x08\x4c\x4c")

    days = "select unnest([date '2026-03-04', 'infinity', date '2026-03-06']) as day"
    connect().sql(days).write_parquet(str(folder / "infinite-date"))
    connect().sql("select sum(range) as n from range(5)").write_parquet(str(folder / "sum"))

    text = b"a,b\n1,2\n"
    (folder / "a.csv.bz2").write_bytes(bz2.compress(text[:4]) + bz2.compress(text[4:]))
    (folder / "a.csv.xz").write_bytes(lzma.compress(text))
    (folder / "a.csv.br").write_bytes(pa.compress(text, "brotli", asbytes=True))
    (folder / "bzip2").write_bytes(bz2.compress(text))


def describe(leaf: Any) -> list[Any]:
    logical = str(leaf.logical_type)
    # These two annotations say only what the physical type does.
    is_plain = logical == "None" or re.fullmatch(r"Int\(bitWidth=(32|64), isSigned=true\)", logical)
    return [leaf.path, leaf.physical_type if is_plain else logical, leaf.max_definition_level]


def compare(folder: Path) -> None:
    """Prints what pyarrow and DuckDB see in each table and in its copy."""
    for name in sorted(path.name for path in (folder / "tables").iterdir()):
        seen = []
        for side in ["tables", "copies"]:
            files = [path for path in (folder / side / name).rglob("[!_]*") if path.is_file()]
            query = "select columns(*)::varchar from read_parquet(?) order by all"
            rows = connect().execute(query, [[str(file) for file in files]]).fetchall()
            types = [describe(leaf) for leaf in pq.ParquetFile(files[0]).schema]
            seen.append({"files": len(files), "content": {"types": types, "rows": rows}})
        print(json.dumps({"table": name, "original": seen[0], "copy": seen[1]}))


if __name__ == "__main__":
    {"write": write, "compare": compare}[sys.argv[1]](Path(sys.argv[2]))
