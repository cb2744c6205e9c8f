"""A cluster from `wisk up`, and the loads that are put on it."""

import json
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from urllib.parse import urlsplit

from .engines import CORES, HERE, Paths, Run, Words, child, output, read_line
from .jobs import BenchError, Job

CLIENTS = 16


class Cluster:
    def __init__(self, paths: Paths, state: Path, url: str) -> None:
        self._paths = paths
        self._state = state
        self._url = url
        self._digests: dict[str, str] = {}
        self._thread = threading.local()

    def __call__(self, job: Job, timeout: float | None = None, profile: bool = False) -> Run:
        """Times a job from the start of its submission to the last byte of its result."""
        options = {"module": self._digest(job.plugin), "args": job.args, "profile": profile}
        body = json.dumps(options).encode()
        start = time.perf_counter()
        state = json.loads(self._request("/v1/jobs?wait=300", body))
        while state["state"] in ("queued", "running"):
            state = json.loads(self._request(f"/v1/jobs/{state['id']}?wait=300"))
        if state["state"] != "succeeded":
            raise BenchError(f"`{job}` is {state['state']}: {state['error']}")
        rows = self._request(f"/v1/jobs/{state['id']}/result")
        return Run(time.perf_counter() - start, list(map(json.loads, rows.splitlines())))

    def submit(self, job: Job) -> int:
        body = json.dumps({"module": self._digest(job.plugin), "args": job.args}).encode()
        return int(json.loads(self._request("/v1/jobs", body))["id"])

    def result_through_sql(self, job_id: int) -> list[Any]:
        """Waits for the job's end. Unlike HTTP, this works whichever worker dies."""
        state = f"select state from wisk.jobs where id = {job_id}"
        wait = f"""do $$ begin
            while ({state}) in ('queued', 'running') loop perform pg_sleep(0.02); end loop;
            end $$"""
        if (ended := self.psql("-c", wait, "-c", state).strip()) != "succeeded":
            raise BenchError(f"job {job_id} is {ended}")
        rows = f"select value from wisk.results where job_id = {job_id} order by position"
        return list(map(json.loads, self.psql("-c", rows).splitlines()))

    def jobs_per_second(self, job: Job, seconds: int) -> float:
        """Each client submits the job again when it ends. The database says how many succeeded."""
        succeeded = "select count(*) from wisk.jobs where state = 'succeeded'"
        load: Words = [
            *("wrk", "--threads", 1, "--connections", CLIENTS, "--duration", seconds),
            *("--timeout", 60, "--script", HERE / "service/submit.lua"),
            *(f"{self._url}/v1/jobs?wait=60", "--", self._digest(job.plugin), *job.args),
        ]
        before = int(self.psql("-c", succeeded))
        report = output(load)
        while int(
            self.psql("-c", "select count(*) from wisk.jobs where state in ('queued', 'running')")
        ):
            time.sleep(0.05)
        answered = _figure(r"(\d+) requests in", report)
        if "Non-2xx" in report or int(self.psql("-c", succeeded)) - before < answered:
            raise BenchError(f"not every `{job}` succeeded:\n{report}")
        return _figure(r"Requests/sec: +([\d.]+)", report)

    def bare_jobs_per_second(self, seconds: int) -> float:
        """What pgbench gets from the cluster's own Postgres, with as many clients."""
        self.psql("-c", "drop table if exists bare_jobs", "-f", HERE / "service/queue-table.sql")
        return self._pgbench("queue-turn.sql", CLIENTS, seconds)

    def claim_seconds(self, seconds: int) -> float:
        """The mean time of a claim that has no room, with its round trip."""
        return 1 / self._pgbench("claim.sql", 1, seconds)

    def queue(self, plugin: str, count: int) -> None:
        submit = f"wisk.submit('{self._digest(plugin)}')"
        self.psql("-c", f"select count({submit}) from generate_series(1, {count})")

    def _pgbench(self, script: str, clients: int, seconds: int) -> float:
        url = urlsplit((self._state / "database-url").read_text().strip())
        load: Words = [
            *("pgbench", "--no-vacuum", "--protocol=prepared", "--client", clients),
            *("--time", seconds, "--file", HERE / "service" / script),
            url.geturl().replace(f":{url.password}@", "@"),
        ]
        return _figure(r"tps = ([\d.]+)", output(load, {"PGPASSWORD": url.password or ""}))

    def require_fsync(self) -> None:
        settings = self.psql("-c", "show fsync", "-c", "show synchronous_commit").split()
        if settings != ["on", "on"]:
            raise BenchError(f"fsync and synchronous_commit must be on, but are {settings}")

    def psql(self, *args: str | Path) -> str:
        psql: Words = [self._paths.wisk, "psql", "--state", self._state]
        return output([*psql, "--", "-XAtq", "-v", "ON_ERROR_STOP=1", *args])

    def _digest(self, plugin: str) -> str:
        if plugin not in self._digests:
            module = self._paths.module(plugin).read_bytes()
            reply = self._request("/v1/modules", module, "application/wasm")
            self._digests[plugin] = json.loads(reply)["digest"]
        return self._digests[plugin]

    def _request(
        self, path: str, body: bytes | None = None, kind: str = "application/json"
    ) -> bytes:
        """On this thread's connection, which is kept open."""
        if not hasattr(self._thread, "connection"):
            self._thread.connection = HTTPConnection(urlsplit(self._url).netloc)
        connection: HTTPConnection = self._thread.connection
        connection.request("POST" if body else "GET", path, body, {"Content-Type": kind})
        response = connection.getresponse()
        content = response.read()
        if response.status >= 300:
            raise BenchError(f"{path} answered {response.status}: {content.decode()}")
        return content


@contextmanager
def start(paths: Paths, flags: Words = (), workers: int = CORES) -> Iterator[Cluster]:
    """A new database, HAProxy, and workers of one slot each."""
    state = Path(mkdtemp(dir=paths.scratch))
    command: Words = [
        *(paths.wisk, "up", "--workers", workers, "--slots", 1, "--port", 0),
        *("--state", state, "--log", "warn", *flags),
    ]
    with child(command, paths, stop=signal.SIGTERM) as process:
        cluster = Cluster(paths, state, read_line(process, 120).split()[1])
        cluster.require_fsync()
        yield cluster


def _figure(pattern: str, report: str) -> float:
    if not (found := re.search(pattern, report)):
        raise BenchError(f"no `{pattern}` in:\n{report}")
    return float(found[1])
