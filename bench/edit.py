"""A crate from `wisk new`, and what it costs to change one string in it and run it again."""

import json
import resource
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

from .engines import HERE, Paths, Run, Words, output
from .jobs import Job

NAME = "visits"
LINES = 3_000_000
PROFILES: dict[str, Words] = {"quick": [], "release": ["--release"]}
# The folder in which cargo leaves the modules of `wisk run DIR`.
QUICK_FOLDER = "wisk-quick"
DEPENDENCIES = """\
chrono = { version = "0.4", default-features = false }
chrono-tz = "0.10"
regex = "1"
toml = "0.9"
url = "2"
"""


class Crate:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._folder = Path(mkdtemp(dir=paths.scratch))
        self._edits = 0
        output([paths.wisk, "new", "--name", NAME, self._folder])
        manifest = self._folder / "Cargo.toml"
        table = "[dependencies]\n"
        manifest.write_text(manifest.read_text().replace(table, table + DEPENDENCIES))
        self.edit()

    def edit(self) -> None:
        """Changes a string in a closure. No answer changes, and no module is one seen before."""
        self._edits += 1
        source = (HERE / "edit/main.rs").read_text()
        (self._folder / "src/main.rs").write_text(source.replace("EDITED", f"EDIT{self._edits}"))

    def run(self, profile: str, job: Job) -> Run:
        command: Words = [self._paths.wisk, "run", "--quiet", *PROFILES[profile], self._folder]
        start = time.perf_counter()
        rows = output([*command, "--", *job.args])
        return Run(time.perf_counter() - start, list(map(json.loads, rows.splitlines())))

    def processor_seconds(self, profile: str) -> float:
        """Of cargo, rustc and wasmtime together, for a run with next to no input."""
        return _processor_seconds(lambda: self.run(profile, Job(NAME, ("100",))))


def _processor_seconds(work: Callable[[], object]) -> float:
    def so_far() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = so_far()
    work()
    return so_far() - before
