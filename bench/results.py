"""The figures of a run, saved as each comes."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from .jobs import BenchError, Job, agree


@dataclass
class Results:
    scale: float
    # Keyed by "SERIES PLUGIN". Times are in seconds, memory is in MB.
    samples: dict[str, list[float]] = field(default_factory=dict)
    # Keyed by job, then by series.
    answers: dict[str, dict[str, Any]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    setup: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def get(self, series: str, plugin: str) -> list[float]:
        return self.samples.get(f"{series} {plugin}", [])

    def put(self, series: str, plugin: str, samples: list[float]) -> None:
        self.samples[f"{series} {plugin}"] = samples

    def forget(self, series: str, plugin: str) -> None:
        """Drops a series, with its answers and the peak or limit that was noted beside it."""
        for job, answers in self.answers.items():
            if job.split()[0] == plugin:
                answers.pop(series, None)
        self.failures.pop(f"{series} {plugin}", None)
        for suffix in ("", "-peak", "-limit"):
            self.samples.pop(f"{series}{suffix} {plugin}", None)

    def median(self, series: str, plugin: str) -> float | None:
        samples = self.get(series, plugin)
        return statistics.median(samples) if samples else None

    def check(self, series: str, job: Job, answer: Any) -> None:
        """Compares an answer with all that the job has had, and keeps it."""
        earlier = self.answers.setdefault(str(job), {})
        for other, expected in earlier.items():
            if not agree(answer, expected):
                raise BenchError(f"`{job}`: {series} and {other} disagree\n{answer}\n{expected}")
        earlier.setdefault(series, answer)
