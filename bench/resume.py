"""A job whose driver's worker is killed."""

import os
import signal
import time

from .cluster import Cluster
from .engines import Run
from .jobs import BenchError, Job

WORKERS = 3
# The default of `--lease-secs`.
LEASE_SECONDS = 5
KILL_AT = 0.8


def run(service: Cluster, job: Job, kill_after_seconds: float | None = None) -> Run:
    """Times the job from its submission until SQL shows its result."""
    live = "select count(*) from wisk.workers where heartbeat_at > now() - interval '2 s'"
    while int(service.psql("-c", live)) != WORKERS:
        time.sleep(0.2)
    start, job_id = time.perf_counter(), service.submit(job)
    if kill_after_seconds is not None:
        time.sleep(kill_after_seconds)
        driver = f"""select pid from wisk.workers w, wisk.jobs j
            where w.id = j.worker and j.id = {job_id} and state = 'running'"""
        if not (pid := service.psql("-c", driver).strip()):
            raise BenchError(f"`{job}` ended before its worker was killed")
        os.kill(int(pid), signal.SIGKILL)
    rows = service.result_through_sql(job_id)
    return Run(time.perf_counter() - start, rows)
