"""How each figure is taken. A measure stores samples; report.py makes ratios of them."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPException
from pathlib import Path
from tempfile import mkdtemp

from . import cluster, duck, edit, engines, jobs, resume, tables
from .engines import CORES, Engine, Paths, Run, Words
from .jobs import EMPTY, SMALL, BenchError, Job
from .results import Results

SQL_PEERS = ["spark", "duckdb", "datafusion"]
PEERS = [*SQL_PEERS, "native"]
SPARK_HEAP_MB = 8192
# Tried from the least. Spark refuses to start with less than 450 MB.
SPARK_HEAPS_MB = [512, 768, 1024, 1536, 2048, 3072, 4096, 6144]
WISK_LIMITS_MB = [16, 32, 48, 64, 96, 128, 192, 256, 384, 512]
# A run keeps its speed if it takes at most this much of the slowest run with ample memory.
KEEPS_SPEED = 1.2
# The default limits of each sandbox and of the block store, and their sum.
SANDBOX_MB, BLOCKS_MB = 1024, 512
ALLOWED_MB = (CORES + 1) * SANDBOX_MB + BLOCKS_MB
SMALL_WARM_UPS, SMALL_RUNS = 200, 100
SMALL_JOBS_PER_SECOND = 20
BACKLOG = 100_000
ONE_TASK = Job(EMPTY, ("1",))
ACTION_LOOP = Job("large", ("loop", "1000"))

Starting = AbstractContextManager[Engine]


@dataclass
class Bench:
    paths: Paths
    results: Results
    save: Callable[[], None]
    workloads: list[str]
    everyday_workloads: list[str]
    peers: list[str]
    runs: int
    load_seconds: int

    def everyday(self) -> None:
        for plugin in self.everyday_workloads:
            self._time("wisk", plugin, self._wisk())
            for peer in (peer for peer in SQL_PEERS if peer in self.peers):
                self._time(peer, plugin, engines.sql_peer(self.paths, peer, SPARK_HEAP_MB))

    def everyday_growth(self) -> None:
        for plugin in self.everyday_workloads:
            self._need_wisk(plugin)
            self._time("tenfold", plugin, self._wisk(), times=10)
            if "duckdb" in self.peers:
                self._check_tenfold(plugin, engines.sql_peer(self.paths, "duckdb", 0))

    def speed(self) -> None:
        for plugin in self.workloads:
            self._against_spark(plugin)
            if "duckdb" in self.peers and plugin in duck.QUERIES:
                self._time("duckdb", plugin, engines.duckdb(self.paths))

    def tasks(self) -> None:
        self._against_spark(EMPTY)

    def latency(self) -> None:
        self._time("cluster", SMALL, cluster.start(self.paths))
        if "spark" in self.peers:
            self._time("spark", SMALL, engines.spark(self.paths, SPARK_HEAP_MB))

    def actions(self) -> None:
        with self._step("cluster", ACTION_LOOP.plugin), cluster.start(self.paths) as service:
            runs = [self._run("cluster", service, ACTION_LOOP) for _ in range(self.runs + 1)]
            self._record("cluster", ACTION_LOOP.plugin, [run.seconds for run in runs[1:]])

    def resume(self) -> None:
        """Each killed run follows an undisturbed one, whose time says when to kill."""
        starting = cluster.start(self.paths, workers=resume.WORKERS)
        self.results.forget("undisturbed", "pagerank")
        with self._step("resumed", "pagerank"), starting as service:
            job, undisturbed, resumed = self._job("pagerank"), [], []
            for _ in range(self.runs):
                # A worker that has just been started would make the run slow.
                resume.run(service, job)
                whole = resume.run(service, job)
                killed = resume.run(service, job, resume.KILL_AT * whole.seconds)
                for series, run in (("undisturbed", whole), ("resumed", killed)):
                    self.results.check(series, job, jobs.answer(self.paths.data, job, run.rows))
                undisturbed.append(whole.seconds)
                resumed.append(killed.seconds - resume.LEASE_SECONDS)
            self._record("undisturbed", "pagerank", undisturbed)
            self._record("resumed", "pagerank", resumed)

    def throughput(self) -> None:
        with self._step("pgbench", SMALL), cluster.start(self.paths) as service:
            self._record("pgbench", SMALL, [service.bare_jobs_per_second(self.load_seconds)])
        for job in (Job(SMALL), ONE_TASK):
            with self._step("rate", job.plugin), cluster.start(self.paths) as service:
                self._run("cluster", service, job)
                service.jobs_per_second(job, 1)
                self._record("rate", job.plugin, [service.jobs_per_second(job, self.load_seconds)])

    def backlog(self) -> None:
        """The workers take no jobs, so the queue stays as it is."""
        with (
            self._step("claim-backlog", SMALL),
            cluster.start(self.paths, ["--drivers", 0]) as service,
        ):
            self._record("claim", SMALL, [service.claim_seconds(1) for _ in range(self.runs)])
            service.queue(SMALL, BACKLOG)
            self._record(
                "claim-backlog", SMALL, [service.claim_seconds(1) for _ in range(self.runs)]
            )

    def sandbox(self) -> None:
        for plugin in self.workloads:
            one_slot = engines.wisk_run(self.paths, ["--slots", 1], one_core=True)
            self._time("one-core", plugin, nullcontext(one_slot))
            if "native" in self.peers:
                self._time("native", plugin, nullcontext(engines.native(self.paths)))

    def workers(self) -> None:
        for plugin in self.workloads:
            # Timed afresh, here and in `memory`, because a machine's speed drifts.
            self._time("no-cluster", plugin, self._wisk())
            self._time("cluster", plugin, cluster.start(self.paths))

    def profile(self) -> None:
        """Runs with and without the flag take turns, because a machine's speed drifts."""
        for plugin in self.workloads:
            self.results.forget("unprofiled", plugin)
            with self._step("profiled", plugin), cluster.start(self.paths) as service:
                ways: dict[str, Engine] = {
                    "unprofiled": service,
                    "profiled": partial(service, profile=True),
                }
                job = self._job(plugin)
                for series, engine in ways.items():
                    self._warm_up(series, engine, plugin)
                rounds = [
                    {series: self._run(series, engine, job) for series, engine in ways.items()}
                    for _ in range(self.runs)
                ]
                for series in ways:
                    self._record(series, plugin, [runs[series].seconds for runs in rounds])

    def first_run(self) -> None:
        self._time("wisk", SMALL, self._wisk())
        with self._step("first-run", SMALL):
            caches = [mkdtemp(dir=self.paths.scratch) for _ in range(self.runs)]
            cold = [engines.wisk_run(self.paths, ["--cache-dir", cache]) for cache in caches]
            runs = [self._run("wisk", engine, Job(SMALL)) for engine in cold]
            self._record("first-run", SMALL, [run.seconds for run in runs])

    def busy(self) -> None:
        """Small jobs arrive on a schedule, so that a slow answer does not thin out the samples."""
        count = SMALL_JOBS_PER_SECOND * self.load_seconds
        with self._step("busy", SMALL), cluster.start(self.paths) as service:
            large = self._job("wordcount")
            for job in (Job(SMALL), Job(SMALL), large):
                self._run("cluster", service, job)
            start = time.perf_counter()

            def small(due: float) -> float:
                self._run("cluster", service, Job(SMALL))
                return time.perf_counter() - due

            def fill_slots() -> None:
                while time.perf_counter() < start + self.load_seconds:
                    self._run("cluster", service, large)

            with ThreadPoolExecutor(count + 1) as pool:
                filling, waits = pool.submit(fill_slots), []
                for index in range(count):
                    due = start + index / SMALL_JOBS_PER_SECOND
                    time.sleep(max(0, due - time.perf_counter()))
                    waits.append(pool.submit(small, due))
            filling.result()
            self._record("busy", SMALL, [wait.result() for wait in waits])

    def memory(self) -> None:
        for plugin in self.workloads:
            self._time("ample", plugin, self._wisk())
            self._least_memory(
                "wisk",
                "ample",
                plugin,
                [(WISK_LIMITS_MB, BLOCKS_MB), (WISK_LIMITS_MB, SANDBOX_MB)],
                lambda mb: self._wisk(["--block-memory", mb[0], "--memory", mb[1]]),
            )
            if "spark" in self.peers:
                if not self.results.get("spark", plugin):
                    self._time("spark", plugin, engines.spark(self.paths, SPARK_HEAP_MB))
                self._least_memory(
                    "spark",
                    "spark",
                    plugin,
                    [(SPARK_HEAPS_MB, SPARK_HEAP_MB)],
                    lambda mb: engines.spark(self.paths, mb[0]),
                )

    def growth(self) -> None:
        for plugin in self.workloads:
            self._need_wisk(plugin)
            limited = self._wisk(["--memory", SANDBOX_MB, "--block-memory", BLOCKS_MB])
            self._time("tenfold", plugin, limited, times=10)
            if "duckdb" in self.peers and plugin in duck.QUERIES:
                self._check_tenfold(plugin, engines.duckdb(self.paths))

    def edits(self) -> None:
        """The two profiles take turns, because a machine's speed drifts."""
        name, profiles = edit.NAME, edit.PROFILES
        with self._step("edit-quick", name):
            crate = edit.Crate(self.paths)
            for profile in profiles:
                self._record(f"first-{profile}", name, [crate.processor_seconds(profile)])
            rounds = []
            for _ in range(self.runs):
                crate.edit()
                rounds.append({profile: crate.processor_seconds(profile) for profile in profiles})
            job = Job(name, (str(round(edit.LINES * self.results.scale)),))
            runs = [{it: crate.run(it, job) for it in profiles} for _ in range(self.runs)]
            for profile in profiles:
                self.results.check(profile, job, runs[0][profile].rows)
                self._record(f"edit-{profile}", name, [seconds[profile] for seconds in rounds])
                self._record(profile, name, [run[profile].seconds for run in runs])

    def quick_builds(self) -> None:
        paths = self.paths
        quick = replace(paths, modules=paths.modules.with_name(edit.QUICK_FOLDER))
        for plugin in self.everyday_workloads:
            # Only `wisk run` knows the quick profile, so a small run makes the module.
            with self._step("quick", plugin):
                small = self._job(plugin, 0.1)
                flags: Words = ["--data", paths.data, "--bin", plugin]
                engines.output(
                    [paths.wisk, "run", *flags, engines.HERE / "everyday", "--", *small.args]
                )
            for series, where in (("release", paths), ("quick", quick)):
                self._time(series, plugin, nullcontext(engines.wisk_run(where)))

    def table_copies(self) -> None:
        """Both use the Postgres of a `wisk up`, whose workers stay idle."""
        name, rows = tables.PLUGIN, round(tables.ROWS * self.results.scale)
        with self._step("wisk", name):
            paths = replace(self.paths, scratch=Path(mkdtemp(dir=self.paths.scratch)))
            with cluster.start(paths):
                url = next(paths.scratch.glob("*/database-url")).read_text().strip()
                database = tables.Tables(paths, url)
                database.fill(rows // 10)
                # The first run compiles the module, which takes more memory than copying does.
                database.copy_with_wisk()
                self._record("tenth-peak", name, [database.copy_with_wisk().peak_mb])
                database.fill(rows)
                ways: dict[str, Callable[[], Run]] = {
                    "psql": database.copy_with_psql,
                    "wisk": database.copy_with_wisk,
                    "replacing": lambda: database.copy_with_wisk(over_old_rows=True),
                }
                rounds = [
                    {series: copy() for series, copy in ways.items()} for _ in range(self.runs)
                ]
            for series in ways:
                self._record(series, name, [runs[series].seconds for runs in rounds])
            self._record("wisk-peak", name, [max(runs["wisk"].peak_mb for runs in rounds)])

    def _check_tenfold(self, plugin: str, starting: Starting) -> None:
        with self._step("tenfold-check", plugin), starting as engine:
            self._run("tenfold-check", engine, self._job(plugin, 10))

    def _wisk(self, flags: Words = ()) -> Starting:
        return nullcontext(engines.wisk_run(self.paths, flags))

    def _need_wisk(self, plugin: str) -> None:
        if not self.results.get("wisk", plugin):
            self._time("wisk", plugin, self._wisk())

    def _against_spark(self, plugin: str) -> None:
        self._time("wisk", plugin, self._wisk())
        if "spark" in self.peers:
            self._time("spark", plugin, engines.spark(self.paths, SPARK_HEAP_MB))

    def _time(self, series: str, plugin: str, starting: Starting, times: int = 1) -> None:
        with self._step(series, plugin), starting as engine:
            job = self._job(plugin, times)
            self._warm_up(series, engine, plugin)
            count = SMALL_RUNS if plugin == SMALL else self.runs
            runs = [self._run(series, engine, job) for _ in range(count)]
            if peak := max(run.peak_mb for run in runs):
                self.results.put(f"{series}-peak", plugin, [peak])
            self._record(series, plugin, [run.seconds for run in runs])

    def _least_memory(
        self,
        series: str,
        baseline: str,
        plugin: str,
        settings: list[tuple[list[int], int]],
        start: Callable[[list[int]], Starting],
    ) -> None:
        """Lowers each setting in turn, while the speed of the series `baseline` is kept.

        A setting has its rising values to try, and its ample one.
        """
        with self._step(f"{series}-least", plugin):
            if not (ample := self.results.get(baseline, plugin)):
                raise BenchError("there is no time with ample memory to compare with")
            allowed = KEEPS_SPEED * max(ample)
            peak = self.results.get(f"{baseline}-peak", plugin)
            least = [ample_mb for _, ample_mb in settings]
            for index, (values, _) in enumerate(settings):
                for value in values:
                    limits = [*least[:index], value, *least[index + 1 :]]
                    say(f"  {limits} MB")
                    if run := self._run_within(series, plugin, start(limits), allowed):
                        least, peak = limits, [min(run.peak_mb, *peak)]
                        self.results.put(f"{series}-least-limit", plugin, [*least])
                        break
            self._record(f"{series}-least", plugin, peak)

    def _run_within(
        self, series: str, plugin: str, starting: Starting, seconds: float
    ) -> Run | None:
        job = self._job(plugin)
        jobs.clear_output(self.paths.data)
        try:
            with starting as engine:
                self._warm_up(series, engine, plugin, 2 * seconds)
                run = engine(job, seconds)
        except BenchError as error:
            say(f"    {str(error).splitlines()[0]}")
            return None
        self.results.check(series, job, jobs.answer(self.paths.data, job, run.rows))
        say(f"    {run.seconds:.3g} s, peak {run.peak_mb:.0f} MB")
        return run if run.seconds <= seconds else None

    def _warm_up(
        self, series: str, engine: Engine, plugin: str, timeout: float | None = None
    ) -> None:
        """A tenth of the input compiles the module. A JVM is warm only after the whole."""
        job = self._job(plugin, 0.1)
        for _ in range(SMALL_WARM_UPS if plugin == SMALL else 3 if series == "spark" else 1):
            self._run(series, engine, job)
        if series == "spark":
            self._run(series, engine, self._job(plugin), timeout)

    def _job(self, plugin: str, times: float = 1) -> Job:
        return jobs.prepare(self.paths.data, plugin, self.results.scale * times)

    def _run(self, series: str, engine: Engine, job: Job, timeout: float | None = None) -> Run:
        run = engine(job, timeout)
        self.results.check(series, job, jobs.answer(self.paths.data, job, run.rows))
        return run

    def _record(self, series: str, plugin: str, samples: list[float]) -> None:
        self.results.put(series, plugin, samples)
        each = f" of {' '.join(f'{s:.4g}' for s in samples)}" if 1 < len(samples) < 10 else ""
        say(f"{series} {plugin}: {self.results.median(series, plugin):.4g}{each}")

    @contextmanager
    def _step(self, series: str, plugin: str) -> Iterator[None]:
        """Drops the old figure and saves the new. After a failure, the other steps still run."""
        name = f"{series} {plugin}"
        self.results.forget(series, plugin)
        jobs.clear_output(self.paths.data)
        try:
            yield
        except (BenchError, HTTPException, OSError) as error:
            self.results.failures[name] = str(error)
            say(f"{name} FAILED: {error}")
        self.save()


MEASURES: dict[str, Callable[[Bench], None]] = {
    "everyday": Bench.everyday,
    "speed": Bench.speed,
    "tasks": Bench.tasks,
    "latency": Bench.latency,
    "actions": Bench.actions,
    "resume": Bench.resume,
    "throughput": Bench.throughput,
    "backlog": Bench.backlog,
    "sandbox": Bench.sandbox,
    "workers": Bench.workers,
    "profile": Bench.profile,
    "first-run": Bench.first_run,
    "edit": Bench.edits,
    "quick": Bench.quick_builds,
    "tables": Bench.table_copies,
    "busy": Bench.busy,
    "memory": Bench.memory,
    "growth": Bench.growth,
    "everyday-growth": Bench.everyday_growth,
}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
