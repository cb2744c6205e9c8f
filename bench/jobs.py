"""The jobs that are timed, and what it means for two answers to agree."""

import hashlib
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import inputs

WORKLOADS = {
    "wordcount": ["words.txt"],
    "sort": ["lines.txt"],
    "pagerank": ["edges.txt"],
    "kmeans": ["points.txt"],
    "join": ["orders.csv", "customers.csv"],
}
SMALL = "three-stage-join"
EMPTY = "empty-tasks"
SORTED = "bench-sorted"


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
    args = [inputs.generate(data, name, scale) for name in WORKLOADS.get(plugin, [])]
    for path in args:
        with (data / path).open("rb") as file:
            while file.read(1 << 20):
                pass
    return Job(plugin, (*args, SORTED) if plugin == "sort" else tuple(args))


def empty_tasks(scale: float) -> int:
    return max(1, round(10_000 * scale))


def clear_output(data: Path) -> None:
    if (data / SORTED).exists():
        shutil.rmtree(data / SORTED)


def answer(data: Path, job: Job, rows: list[Any]) -> Any:
    """What a run has produced, in a form that does not depend on the engine."""
    if job.plugin == "sort":
        digest = hashlib.sha256()
        for part in sorted((data / SORTED).glob("part-*")):
            digest.update(part.read_bytes())
        clear_output(data)
        return digest.hexdigest()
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
