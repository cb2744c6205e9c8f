"""The figures as Markdown: ratios against their bars, then what lies behind them."""

import math
import statistics
from collections.abc import Callable, Iterable

from . import edit, tables
from .jobs import EMPTY, SMALL, WORKLOADS, empty_tasks
from .measures import ACTION_LOOP, ALLOWED_MB, BACKLOG
from .queries import QUERIES
from .results import Results

ABSENT = "not measured"


def markdown(results: Results) -> str:
    setup = "; ".join([f"Scale {results.scale:g}", *results.setup.values()]) + "."
    failures = [
        f"- Failed, {name}: {why.splitlines()[0]}" for name, why in results.failures.items()
    ]
    kinds = (_bars, _everyday_times, _times, _memory, _small_jobs, _edits, _table_copies)
    sections = [section(results) for section in kinds]
    return "\n\n".join(filter(None, [setup, *sections, "\n".join(failures)])) + "\n"


def _bars(results: Results) -> str:
    def each(over: str, under: str, plugins: Iterable[str] = WORKLOADS) -> dict[str, float]:
        ratios = {plugin: _ratio(results, over, under, plugin) for plugin in plugins}
        return {plugin: ratio for plugin, ratio in ratios.items() if ratio is not None}

    def one(over: str, under: str, plugin: str) -> dict[str, float]:
        ratio = _ratio(results, over, under, plugin)
        return {} if ratio is None else {"": ratio}

    def mean(ratios: dict[str, float]) -> dict[str, float]:
        return {"": statistics.geometric_mean(ratios.values())} if ratios else {}

    speed, everyday = each("spark", "wisk"), each("spark", "wisk", QUERIES)
    duckdb, tenfold = each("wisk", "duckdb", QUERIES), each("tenfold", "wisk", QUERIES)
    peaks = {p: peak / ALLOWED_MB for p in WORKLOADS if (peak := results.median("tenfold-peak", p))}
    busy = {"": median / 0.03} if (median := results.median("busy", SMALL)) else {}
    tasks = f"{empty_tasks(results.scale):,} empty tasks"
    rows = [
        _bar("Everyday speed against Spark SQL, geometric mean", mean(everyday), min, 4, everyday),
        _bar("Everyday speed against Spark SQL, worst", everyday, min, 2),
        _bar("Everyday time against DuckDB's, geometric mean", mean(duckdb), max, 2.5, duckdb),
        _bar("Everyday time for ten times the input, worst", tenfold, max, 12),
        _bar("Speed against Spark's RDD API, geometric mean", mean(speed), min, 6, speed),
        _bar("Speed against Spark's RDD API, worst", speed, min, 3),
        _bar("Time in the sandbox against native, worst", each("one-core", "native"), max, 1.5),
        _bar("Peak memory against Spark's, worst", each("wisk-least", "spark-least"), max, 1 / 3),
        _bar(f"Rate of {tasks} against Spark's", one("spark", "wisk", EMPTY), min, 15),
        _bar(
            f"Time of `{SMALL}` by HTTP against Spark's", one("cluster", "spark", SMALL), max, 1 / 3
        ),
        _bar(
            "Time on two workers against `wisk run`, worst", each("cluster", "no-cluster"), max, 1.4
        ),
        _bar(
            "Time of `pagerank` with its driver killed, less the lease",
            one("resumed", "undisturbed", "pagerank"),
            max,
            1.5,
        ),
        _bar("Time with `--profile`, worst", each("profiled", "unprofiled"), max, 1.1),
        _bar("Time for ten times the input, worst", each("tenfold", "wisk"), max, 12),
        _bar("Peak memory for ten times the input against its limit, worst", peaks, max, 1),
        _bar("Small jobs a second against pgbench", one("rate", "pgbench", SMALL), min, 0.3),
        _bar(
            f"Time of a claim with {BACKLOG:,} queued jobs against none",
            one("claim-backlog", "claim", SMALL),
            max,
            2,
        ),
        _bar("Time of a small job beside a large one against 30 ms", busy, max, 1),
        _bar(
            "Processor time of an edit against `--release`",
            one("edit-quick", "edit-release", edit.NAME),
            max,
            0.2,
        ),
        _bar(
            "Time of that job's quick build against `--release`",
            one("quick", "release", edit.NAME),
            max,
            2,
        ),
        _bar("The same for the everyday jobs, worst", each("quick", "release", QUERIES), max, 2),
        _bar(
            "Time of `copy-table` against psql's `\\copy` out and in",
            one("wisk", "psql", tables.PLUGIN),
            max,
            2,
        ),
    ]
    return _table(["Measure", "Result", "Bar", "Verdict"], rows)


def _bar(
    title: str,
    ratios: dict[str, float],
    worst: Callable[[Iterable[float]], float],
    bar: float,
    of: dict[str, float] | None = None,
) -> list[str]:
    """Judges the worst of the ratios. They are keyed by workload, or one is keyed by nothing."""
    wanted = f"{'at least' if worst is min else 'at most'} {round(bar, 2):g}×"
    if not ratios:
        return [title, ABSENT, wanted, ""]
    ratio = worst(ratios.values())
    plugin = next(plugin for plugin in ratios if ratios[plugin] == ratio)
    verdict = "met" if worst([ratio, bar]) == bar else "**missed**"
    covered = of or ratios
    count = len(QUERIES if covered.keys() <= QUERIES.keys() else WORKLOADS)
    if "" not in covered and len(covered) < count:
        verdict += f", on {len(covered)} of {count} workloads"
    return [title, _factor(ratio) + (f" ({plugin})" if plugin else ""), wanted, verdict]


def _time_beside(results: Results, series: str, base: str, plugin: str) -> str:
    ratio = _ratio(results, series, base, plugin)
    time = _duration(results.median(series, plugin))
    return f"{time} ({_factor(ratio)})" if ratio else time


def _everyday_times(results: Results) -> str:
    columns = {
        "spark": "Spark SQL",
        "duckdb": "DuckDB",
        "datafusion": "DataFusion",
        "tenfold": "Ten times the input",
    }
    rows = [
        [f"`{plugin}`", time, *(_time_beside(results, it, "wisk", plugin) for it in columns)]
        for plugin in QUERIES
        if (time := _duration(results.median("wisk", plugin)))
    ]
    return _table(["Median time (× `wisk run`)", "`wisk run`", *columns.values()], rows)


def _times(results: Results) -> str:
    def beside(series: str, base: str) -> Callable[[str], str]:
        return lambda plugin: _time_beside(results, series, base, plugin)

    return _by_workload(
        "Median time",
        {
            "`wisk run`": lambda plugin: _duration(results.median("wisk", plugin)),
            "Spark (× `wisk run`)": beside("spark", "wisk"),
            "DuckDB (× `wisk run`)": beside("duckdb", "wisk"),
            "Two workers (× `wisk run` just before)": beside("cluster", "no-cluster"),
            "Two workers with `--profile` (× without)": beside("profiled", "unprofiled"),
            "Ten times the input (× `wisk run`)": beside("tenfold", "wisk"),
            "Native, one core": lambda plugin: _duration(results.median("native", plugin)),
            "Sandbox, one core (× native)": beside("one-core", "native"),
        },
    )


def _memory(results: Results) -> str:
    def megabytes(series: str) -> Callable[[str], str]:
        def cell(plugin: str) -> str:
            peak, limits = results.median(series, plugin), results.get(f"{series}-limit", plugin)
            shown = ", ".join(f"{limit:,.0f}" for limit in limits)
            return (f"{peak:,.0f} MB" if peak else "") + (f" ({shown})" if shown else "")

        return cell

    return _by_workload(
        "Peak memory",
        {
            "`wisk run`, default limits": megabytes("wisk-peak"),
            "`wisk run`, least limits (blocks, sandbox)": megabytes("wisk-least"),
            "Spark, least heap (MB)": megabytes("spark-least"),
            "wisk against Spark": lambda p: _factor(
                _ratio(results, "wisk-least", "spark-least", p)
            ),
            "DuckDB": megabytes("duckdb-peak"),
            "`wisk run`, ten times the input": megabytes("tenfold-peak"),
        },
    )


def _small_jobs(results: Results) -> str:
    def rate(series: str, plugin: str) -> str:
        figure = results.median(series, plugin)
        return "" if figure is None else f"{figure:,.0f}"

    def task_rate(series: str) -> str:
        seconds = results.median(series, EMPTY)
        return f"{empty_tasks(results.scale) / seconds:,.0f}" if seconds else ""

    def time(series: str) -> str:
        return _duration(results.median(series, SMALL))

    busy = sorted(results.get("busy", SMALL))
    p99 = busy[math.ceil(0.99 * len(busy)) - 1] if busy else None
    rows = [
        ["Empty tasks a second", task_rate("wisk"), task_rate("spark"), "Spark"],
        [f"`{SMALL}`, submit to result", time("cluster"), time("spark"), "Spark, in its JVM"],
        ["The same while a large job fills the slots, median", time("busy"), "", ""],
        [f"The same, p99 of {len(busy)}", _duration(p99), "", ""],
        [f"`{SMALL}` jobs a second", rate("rate", SMALL), rate("pgbench", SMALL), "pgbench"],
        ["Jobs of one empty task a second", rate("rate", EMPTY), "", ""],
        [
            "A loop of 1,000 actions",
            _duration(results.median("cluster", ACTION_LOOP.plugin)),
            "",
            "",
        ],
        [f"`wisk run` of `{SMALL}`, compiled before", time("wisk"), "", ""],
        [f"First `wisk run` of `{SMALL}`, compiling included", time("first-run"), "", ""],
    ]
    cells = [[title, own, peer and f"{peer} ({who})"] for title, own, peer, who in rows if own]
    return _table(["Small jobs", "wisk", "Peer"], cells)


def _edits(results: Results) -> str:
    titles = {
        "first-": "Processor time of the first build",
        "edit-": "Processor time of an edit",
        "": "Time of a run",
    }
    rows = [
        [title, *(_duration(results.median(prefix + it, edit.NAME)) for it in edit.PROFILES)]
        for prefix, title in titles.items()
    ]
    return _table(["Editing a job", "Quick", "`--release`"], [row for row in rows if row[1]])


def _table_copies(results: Results) -> str:
    def row(title: str, series: str) -> list[str]:
        peak = results.median(f"{series}-peak", tables.PLUGIN)
        time = _duration(results.median(series, tables.PLUGIN))
        return [title, time, f"{peak:,.0f} MB" if peak else ""]

    rows = [
        row("psql, out and in", "psql"),
        row("`copy-table` into an empty table", "wisk"),
        row("The same over as many old rows", "replacing"),
        row("A tenth of the rows", "tenth"),
    ]
    return _table(["Copying a table", "Time", "Peak memory"], [it for it in rows if any(it[1:])])


def _by_workload(title: str, cells: dict[str, Callable[[str], str]]) -> str:
    rows = [[name, *map(cell, WORKLOADS)] for name, cell in cells.items()]
    return _table([title, *WORKLOADS], [row for row in rows if any(row[1:])])


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _ratio(results: Results, over: str, under: str, plugin: str) -> float | None:
    top, bottom = results.median(over, plugin), results.median(under, plugin)
    return top / bottom if top is not None and bottom else None


def _factor(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.{3 if ratio < 0.1 else 2 if ratio < 10 else 1}f}×"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.1f} ms"
