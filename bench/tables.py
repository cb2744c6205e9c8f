"""A table in Postgres, copied to another by `copy-table` and by psql's `\\copy`."""

import time
from pathlib import Path

from .engines import Paths, Run, output, wisk_run
from .jobs import BenchError, Job

PLUGIN = "copy-table"
ROWS = 5_000_000
COLUMNS = """id::int8, (id % 1000)::int4 as store, date '2020-01-01' + id % 2000 as day,
    timestamptz '2020-01-01' + id * interval '1.001 s' as sold_at,
    (id % 100000 * 0.01)::numeric(12, 2) as amount, nullif(md5(id::text), md5('7')) as note"""


class Tables:
    def __init__(self, paths: Paths, url: str) -> None:
        self._paths = paths
        self._url = url

    def fill(self, rows: int) -> None:
        self._psql(
            "drop table if exists sales, copied",
            f"create table sales as select {COLUMNS} from generate_series(1, {rows}) id",
            "create table copied (like sales)",
            "vacuum analyze sales",
        )

    def copy_with_psql(self) -> Run:
        file = Path(self._paths.scratch, "sales.txt")
        self._empty_target()
        start = time.perf_counter()
        self._psql(rf"\copy sales to '{file}'", rf"\copy copied from '{file}'")
        run = Run(time.perf_counter() - start, [])
        file.unlink()
        return self._checked(run)

    def copy_with_wisk(self, over_old_rows: bool = False) -> Run:
        self._empty_target()
        if over_old_rows:
            self._psql("insert into copied table sales", "vacuum copied", "checkpoint")
        engine = wisk_run(self._paths, ["--connection", f"db={self._url}"])
        return self._checked(engine(Job(PLUGIN, ("db", "sales", "copied"))))

    def _empty_target(self) -> None:
        self._psql("truncate copied", "checkpoint")

    def _checked(self, run: Run) -> Run:
        checksum = "select count(*), sum(hashtext(t::text)) from {} t"
        sums = self._psql(checksum.format("sales"), checksum.format("copied")).splitlines()
        if sums[0] != sums[1]:
            raise BenchError(f"the copy differs from the table: {sums}")
        return run

    def _psql(self, *commands: str) -> str:
        words = [word for command in commands for word in ("-c", command)]
        return output(
            [self._paths.wisk, "psql", "--", "-XAtq", "-v", "ON_ERROR_STOP=1", *words],
            {"WISK_DATABASE_URL": self._url},
        )
