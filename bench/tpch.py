"""TPC-H's tables as Parquet, from `tpchgen-cli`, and its orders as CSV and JSON Lines too."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

FOLDER = "tpch"


def generate(root: Path, name: str, scale: float) -> str:
    """Writes the file unless it is there, and returns its path under `root`."""
    relative = f"scale-{scale:g}/{name}"
    path = root / relative
    if path.exists():
        return relative
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch) / path.name
        if path.suffix == ".parquet":
            options = ["--scale-factor", str(scale), "--tables", path.stem, "--output-dir", scratch]
            subprocess.run(["tpchgen-cli", "parquet", "--quiet", *options], check=True)
        else:
            source = root / generate(root, f"{FOLDER}/{path.stem}.parquet", scale)
            copy = "copy (from read_parquet($1)) to $2"
            database = duckdb.connect().execute("set enable_progress_bar = false")
            database.execute(copy, [str(source), str(partial)])
        partial.rename(path)
    return relative
