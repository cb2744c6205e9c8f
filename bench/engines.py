"""The programs that run jobs: `wisk run`, a plugin's native build, and the peers."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Protocol

from .jobs import BenchError, Job

HERE = Path(__file__).resolve().parent
CORES = 2

Words = Sequence[str | Path | int]


@dataclass(frozen=True)
class Paths:
    wisk: Path
    modules: Path
    native: Path
    data: Path
    # Lasts from one run of the benchmark to the next, as `scratch` does not.
    work: Path
    scratch: Path

    def module(self, plugin: str) -> Path:
        return self.modules / f"{plugin}.wasm"


@dataclass(frozen=True)
class Run:
    seconds: float
    rows: list[Any]
    peak_mb: float = 0


class Engine(Protocol):
    def __call__(self, job: Job, timeout: float | None = None) -> Run: ...


def output(command: Words, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | (env or {})
    )
    if done.returncode:
        raise BenchError(f"{command[0]} failed: {done.stdout[-1000:]}{done.stderr[-1000:]}")
    return done.stdout


@contextmanager
def child(
    command: Words, paths: Paths, stop: signal.Signals = signal.SIGKILL
) -> Iterator[subprocess.Popen[str]]:
    """A process in the data root, stopped with its group on leaving. An error gains its log."""
    log = paths.scratch / "stderr"
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            list(map(str, command)),
            cwd=paths.data,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            process_group=0,
        ) as process,
    ):
        try:
            yield process
        except BenchError as error:
            # The frames of a Java stack trace would crowd out its cause.
            lines = [line for line in log.read_text().splitlines() if not line.startswith("\t")]
            raise BenchError("\n".join([str(error), *lines[-10:]])) from None
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, stop)


def read_line(process: subprocess.Popen[str], timeout: float | None) -> str:
    """For a process that prints one line at a time, when asked."""
    assert process.stdout
    if not select.select([process.stdout], [], [], timeout)[0]:
        raise BenchError(f"no answer in {timeout:.2f} s")
    if not (line := process.stdout.readline()):
        raise BenchError("the process ended without an answer")
    return line


def wisk_run(paths: Paths, flags: Words = (), one_core: bool = False) -> Engine:
    def run(job: Job, timeout: float | None = None) -> Run:
        command: Words = [paths.wisk, "run", "--quiet", *flags, paths.module(job.plugin), "--"]
        return _whole_process([*command, *job.args], paths, one_core, timeout)

    return run


def native(paths: Paths) -> Engine:
    def run(job: Job, timeout: float | None = None) -> Run:
        return _whole_process([paths.native / job.plugin, *job.args], paths, True, timeout)

    return run


def _whole_process(command: Words, paths: Paths, one_core: bool, timeout: float | None) -> Run:
    # Through GNU time, because the peak of our own child would start from this process's.
    peak = paths.scratch / "peak"
    pin: Words = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))] if one_core else []
    start = time.perf_counter()
    with child([*pin, "/usr/bin/time", "-f", "%M", "-o", peak, *command], paths) as process:
        try:
            rows, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise BenchError(f"no answer in {timeout:.2f} s") from None
        seconds = time.perf_counter() - start
        if process.returncode:
            raise BenchError(f"{command[0]} exited with {process.returncode}")
    return Run(seconds, list(map(json.loads, rows.splitlines())), int(peak.read_text()) / 1024)


def _spark_environment(paths: Paths) -> Words:
    return [
        *("env", f"SPARK_HOME={_spark_home()}", f"SPARK_LOCAL_DIRS={paths.scratch}"),
        *("SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=localhost"),
    ]


def _spark_home() -> Path:
    return Path(str(distribution("pyspark").locate_file("pyspark")))


def _spark_options(paths: Paths, heap_mb: int) -> list[str]:
    return [
        *("--master", f"local[{CORES}]", "--driver-memory", f"{heap_mb}m"),
        *("--properties-file", str(HERE / "spark/spark.conf"), "--driver-java-options"),
        f"-Xms{heap_mb}m -XX:+UseParallelGC -XX:+UseTransparentHugePages"
        f" -Djava.io.tmpdir={paths.scratch}",
    ]


@contextmanager
def spark(paths: Paths, heap_mb: int) -> Iterator[Engine]:
    home = _spark_home()
    source, jar = HERE / "spark/Peer.scala", paths.work / "spark-peer.jar"
    if not jar.exists() or jar.stat().st_mtime < source.stat().st_mtime:
        compiler: Words = ["java", "-cp", home / "jars/*", "scala.tools.nsc.Main", "-usejavacp"]
        output([*compiler, "-Werror", "-d", jar, source])
    submit: Words = [home / "bin/spark-submit", *_spark_options(paths, heap_mb)]
    with _peer([*_spark_environment(paths), *submit, "--class", "Peer", jar], paths) as engine:
        yield engine


@contextmanager
def sql_peer(paths: Paths, name: str, heap_mb: int) -> Iterator[Engine]:
    command: Words = ["env", f"PYTHONPATH={HERE.parent}"]
    if name == "spark":
        options = shlex.join([*_spark_options(paths, heap_mb), "pyspark-shell"])
        command = [*_spark_environment(paths), f"PYSPARK_SUBMIT_ARGS={options}", *command]
    peer: Words = [sys.executable, "-m", "bench.sql_peer", name, CORES, paths.scratch]
    with _peer([*command, *peer], paths) as engine:
        yield engine


@contextmanager
def duckdb(paths: Paths) -> Iterator[Engine]:
    with _peer([sys.executable, HERE / "duck.py", CORES, paths.scratch], paths) as engine:
        yield engine


@contextmanager
def _peer(command: Words, paths: Paths) -> Iterator[Engine]:
    """A process that stays, and times each job itself."""
    with child(command, paths) as process:

        def run(job: Job, timeout: float | None = None) -> Run:
            print(json.dumps([job.plugin, *job.args]), file=process.stdin, flush=True)
            # The peer tidies up, off its clock, before it answers.
            reply = json.loads(read_line(process, timeout and timeout + 1))
            status = Path(f"/proc/{process.pid}/status").read_text().split()
            return Run(
                reply["seconds"], reply["rows"], int(status[status.index("VmHWM:") + 1]) / 1024
            )

        yield run
