"""Times wisk beside its peers, checks that their answers agree, and prints Markdown tables."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Callable, Collection
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from .engines import CORES, HERE, Paths, output
from .jobs import WORKLOADS
from .measures import MEASURES, PEERS, Bench, say
from .queries import QUERIES
from .report import markdown
from .results import Results

TARGET = HERE.parent / "target"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    workloads = [*QUERIES, *WORKLOADS]
    for name, choices in (("measures", MEASURES), ("workloads", workloads), ("peers", PEERS)):
        explanation = f"`none`, or some of {','.join(choices)} (default: all)"
        add(f"--{name}", type=some_of(choices), default=[*choices], metavar="A,B", help=explanation)
    add("--scale", type=positive(float), default=1.0, help="of the inputs' sizes (default: 1)")
    add("--runs", type=positive(int), default=3, help="for each median (default: 3)")
    add("--load-seconds", type=positive(int), default=10, help="of each load (default: 10)")
    add("--add", action="store_true", help="keep the saved figures that are not taken again")
    for name, default, what in (
        ("wisk", "release/wisk", "the binary"),
        ("modules", "wasm32-wasip1/release", "the folder of the plugins' modules"),
        ("native", "release", "the folder of their native builds"),
        ("data", "bench/data", "the folder for generated inputs"),
        ("work", "bench", "the folder for results and scratch files"),
    ):
        explanation = f"{what} (default: target/{default})"
        add(f"--{name}", type=Path, default=TARGET / default, metavar="PATH", help=explanation)
    return parser.parse_args()


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = [] if text == "none" else text.split(",")
        if unknown := [name for name in chosen if name not in choices]:
            raise argparse.ArgumentTypeError(f"`{unknown[0]}` is not one of {', '.join(choices)}")
        return chosen

    return names


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError("it must be above 0")
        return kind(text)

    return number


def describe(peers: list[str]) -> dict[str, str]:
    cpu = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    model = cpu[0].partition(":")[2].strip() if cpu else os.uname().machine
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    setup = {"machine": f"{len(os.sched_getaffinity(0))} cores of {model}, {memory:.0f} GiB"}
    if "spark" in peers:
        java = " ".join(output(["java", "--version"]).split()[:2])
        setup["spark"] = f"Spark {version('pyspark')} on {java}"
    if "duckdb" in peers:
        setup["duckdb"] = f"DuckDB {version('duckdb')}"
    if "datafusion" in peers:
        setup["datafusion"] = f"DataFusion {version('datafusion')}"
    return setup


def main() -> int:
    args = parse()
    # Every process that is started inherits these cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    # Settings meant for another cluster must not reach this one.
    for name in [name for name in os.environ if name.startswith("WISK_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    for folder in (args.data, args.work):
        folder.mkdir(parents=True, exist_ok=True)
    saved = args.work / f"results-{args.scale:g}.json"
    tables = saved.with_suffix(".md")
    results = Results.load(saved) if args.add and saved.exists() else Results(args.scale)
    results.setup |= describe(args.peers)

    def save() -> None:
        results.save(saved)
        tables.write_text(markdown(results))

    with TemporaryDirectory(dir=args.work) as scratch:
        places = (args.wisk, args.modules, args.native, args.data, args.work, Path(scratch))
        paths = Paths(*(place.resolve() for place in places))
        os.environ["WISK_CACHE_DIR"] = str(paths.scratch / "cache")
        tuned = [name for name in args.workloads if name in WORKLOADS]
        everyday = [name for name in args.workloads if name in QUERIES]
        bench = Bench(
            paths, results, save, tuned, everyday, args.peers, args.runs, args.load_seconds
        )
        try:
            for name in args.measures:
                start = time.monotonic()
                MEASURES[name](bench)
                say(f"==> {name} took {time.monotonic() - start:.0f} s; {tables} is up to date")
        except KeyboardInterrupt:
            return 130
        finally:
            print(markdown(results), end="")
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
