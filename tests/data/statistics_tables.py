"""One sorted table from each of pyarrow, DuckDB and Polars: statistics_tables.py FOLDER"""

import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = range(-10_000, 10_000)
GROUP_ROWS = 4096


def main(folder: Path) -> None:
    table = pa.table(
        {
            "id": list(ROWS),
            "unsigned": pa.array([2**31 + n for n in ROWS], pa.uint32()),
            "ratio": [float("nan") if n % 1000 == 1 else n / 4 for n in ROWS],
            "price": pa.array([Decimal(n) / 100 for n in ROWS], pa.decimal128(12, 2)),
            "name": [f"{'é' * 10}{n + 10_000:05}{'x' * 100}" for n in ROWS],
            "day": [date(2000, 1, 1) + timedelta(days=n) for n in ROWS],
            "at": [datetime(2000, 1, 1, tzinfo=UTC) + timedelta(seconds=n) for n in ROWS],
            "rare": [n if n > 9990 else None for n in ROWS],
        }
    )
    pq.write_table(
        table,
        folder / "pyarrow.parquet",
        row_group_size=GROUP_ROWS,
        max_rows_per_page=500,
        write_page_index=True,
    )
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    path = str(folder / "duckdb.parquet")
    database.from_arrow(table).write_parquet(path, row_group_size=GROUP_ROWS)
    pl.DataFrame(table).write_parquet(folder / "polars.parquet", row_group_size=GROUP_ROWS)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
