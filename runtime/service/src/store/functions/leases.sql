-- A worker renews its lease with each heartbeat. Other workers remove it once the lease has expired.

create or replace function wisk.heartbeat(beat jsonb) returns void language plpgsql as $$
begin
    -- A slow disk must not cost a worker its lease.
    perform set_config('synchronous_commit', 'off', true);
    insert into wisk.workers as old
    select * from jsonb_populate_record(
        null::wisk.workers,
        beat || jsonb_build_object('started_at', now(), 'heartbeat_at', now(), 'steady_since', now()))
    on conflict (id) do update set
        draining = excluded.draining, running_drivers = excluded.running_drivers,
        running_tasks = excluded.running_tasks, waiting_tasks = excluded.waiting_tasks,
        block_memory_bytes = excluded.block_memory_bytes, block_disk_bytes = excluded.block_disk_bytes,
        room_mb = excluded.room_mb, heartbeat_at = now(),
        steady_since = case
            when old.heartbeat_at < greatest(now() - old.lease / 2, pg_postmaster_start_time()) then now()
            else old.steady_since
        end;
end $$;

create or replace function wisk.reap(reaper text, out dead_workers text[], out lost_jobs bigint[]) language plpgsql as $$
declare
    steady interval := (
        select heartbeat_at - steady_since from wisk.workers
        where id = reaper and heartbeat_at > greatest(now() - lease / 2, pg_postmaster_start_time()));
    orphan record;
    job wisk.jobs;
begin
    -- Only a worker that has itself reached the database all through a lease may declare it expired.
    -- So after an outage every worker has time to renew its own.
    with dead as (
        delete from wisk.workers where id in (
            select id from wisk.workers where heartbeat_at + lease < now() and lease <= steady for update skip locked)
        returning id
    )
    select array(select id from dead) into dead_workers;

    lost_jobs := '{}';
    for orphan in
        select id, run from wisk.jobs j
        where state = 'running' and not exists (select from wisk.workers where id = j.worker)
    loop
        select * into job from wisk.jobs where id = orphan.id for no key update skip locked;
        continue when not found or job.state <> 'running' or job.run <> orphan.run;
        -- The delay lets other workers stop the run's tasks before its staged output goes.
        perform wisk.end_run(job, 'lost', jsonb_build_object(
            'code', 'worker_lost',
            'message', format('worker %s, which ran the driver, stopped answering', job.worker)), '2 seconds');
        lost_jobs := lost_jobs || job.id;
    end loop;
end $$;
comment on function wisk.reap is 'Internal: removes workers whose lease ran out, and ends the runs that they owned.';
