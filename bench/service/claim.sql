-- For pgbench: the claim of a worker that has free drivers and no memory, and keeps room for job 1.
select * from wisk.submit_and_claim('[]', jsonb_build_object(
    'worker', (select min(id) from wisk.workers), 'drivers', 8, 'room_mb', 0, 'default_jobs', 0,
    'total_mb', 8192, 'default_mb', 1024, 'ceiling_mb', 4096, 'passed_over', 1, 'fits_passed_over', false));
