create function wisk.claim(claimer text, wanted integer, room_mb bigint, default_mb bigint, ceiling_mb bigint)
returns table (job wisk.jobs, tenant_slots integer, compile_failure jsonb) language plpgsql as $$
declare
    turn record;
    picked bigint;
begin
    if wanted < 1 or not exists (select from wisk.workers where id = claimer and not draining) then
        return;
    end if;
    <<claims>>
    for _ in 1..wanted loop
        for turn in
            -- Hops along the index to the head of each tenant's queue, however long the queues are.
            with recursive heads as (
                (select tenant, priority from wisk.jobs where state = 'queued'
                 order by tenant, priority desc, id limit 1)
                union all
                select following.* from heads, lateral (
                    select tenant, priority from wisk.jobs where state = 'queued' and tenant > heads.tenant
                    order by tenant, priority desc, id limit 1
                ) following
            )
            select t.name, t.max_running, t.max_slots
            from heads, lateral (select * from wisk.tenants where name = heads.tenant limit 1) t
            order by
                least(greatest(heads.priority, 0), t.max_priority) desc,
                (select count(*) from wisk.jobs where state = 'running' and tenant = t.name),
                (select started_at from wisk.jobs where tenant = t.name and started_at is not null
                 order by started_at desc limit 1) nulls first
        loop
            if turn.max_running is not null then
                -- Count only once the lock is held, so that no other claim is missed.
                continue when not pg_try_advisory_xact_lock(hashtext('wisk.claim'), hashtext(turn.name));
                continue when turn.max_running
                    <= (select count(*) from wisk.jobs where state = 'running' and tenant = turn.name);
            end if;
            select id into picked from wisk.jobs
            where state = 'queued' and tenant = turn.name and run_after <= now()
                and least(coalesce(memory_mb, default_mb), ceiling_mb) <= room_mb
            order by priority desc, id limit 1
            for update skip locked;
            continue when not found;

            update wisk.jobs set
                state = 'running', attempt = attempt + 1, run = run + 1, reports = 0, worker = claimer,
                started_at = clock_timestamp(), error_code = null, error_message = null
            where id = picked returning * into job;
            room_mb := room_mb - least(coalesce(job.memory_mb, default_mb), ceiling_mb);
            tenant_slots := turn.max_slots;
            select m.compile_failure into compile_failure from wisk.modules m
            where m.tenant = job.tenant and m.digest = job.module;
            return next;
            continue claims;
        end loop;
        return;
    end loop;
end $$;
comment on function wisk.claim is
    'Internal: starts up to `wanted` jobs. The turn goes to the tenant with the fewest running, then to the one served longest ago.';

create function wisk.append_log(job wisk.jobs, piece text) returns bigint language plpgsql as $$
begin
    insert into wisk.logs (job_id, position, attempt, text) values (job.id, job.log_bytes, job.attempt, piece);
    return job.log_bytes + octet_length(piece);
end $$;

-- The caller has locked `job`, which is running, and may have advanced its figures.
-- An ending is succeeded, failed, lost (another attempt may follow) or handed_back (this one does not count).
create function wisk.end_run(job wisk.jobs, ending text, error jsonb, clean_after interval)
returns wisk.jobs language plpgsql as $$
declare
    ended timestamptz := clock_timestamp();
begin
    job.state := case
        when job.cancel_requested then 'cancelled'
        when ending = 'handed_back' or ending = 'lost' and job.attempt < job.max_attempts then 'queued'
        when ending = 'lost' then 'failed'
        else ending
    end;
    if job.state = 'cancelled' then
        error := '{"code": "cancelled", "message": "the job was cancelled"}';
    end if;

    if job.state = 'queued' then
        if ending = 'handed_back' then
            job.log_bytes := wisk.append_log(job, format(E'wisk: worker %s handed the job back\n', job.worker));
            job.attempt := job.attempt - 1;
        else
            job.log_bytes := wisk.append_log(job, format(E'wisk: attempt %s was lost: %s\n', job.attempt, error ->> 'message'));
            job.run_after := ended + least(0.25 * 2 ^ job.attempt, 60) * interval '1 second';
        end if;
        select 0, 0, '{}', null into job.tasks_done, job.tasks_total, job.counters, job.worker;
        delete from wisk.tasks where job_id = job.id;
        delete from wisk.action_reports where job_id = job.id;
    elsif job.state <> 'succeeded' then
        -- Nothing may go on looking busy. Quotes in users' text are escaped, so it cannot match.
        update wisk.tasks set state = case ending when 'lost' then 'lost' else 'cancelled' end, finished_at = ended
        where job_id = job.id and state = 'running';
        update wisk.action_reports
        set report = regexp_replace(report::text, '"state":"(running|pending)"', '"state":"cancelled"', 'g')::json
        where job_id = job.id and report ->> 'state' = 'running';
    end if;

    if clean_after is not null then
        insert into wisk.cleanups (job_id, run, tenant, due_at) values (job.id, job.run, job.tenant, ended + clean_after);
    end if;
    update wisk.jobs set
        state = job.state, attempt = job.attempt, worker = job.worker, run_after = job.run_after,
        error_code = error ->> 'code', error_message = error ->> 'message',
        finished_at = case when job.state <> 'queued' then ended end,
        run_secs = run_secs + extract(epoch from ended - started_at),
        tasks_done = job.tasks_done, tasks_total = job.tasks_total, counters = job.counters,
        result_rows = job.result_rows, log_bytes = job.log_bytes, task_secs = job.task_secs,
        input_bytes = job.input_bytes, output_bytes = job.output_bytes
    where id = job.id returning * into job;
    return job;
end $$;

create function wisk.time_of(millis numeric) returns timestamptz language sql stable
return to_timestamp(0) + millis::double precision * interval '1 millisecond';

create function wisk.store_tasks(job bigint, reports jsonb) returns void language plpgsql as $$
begin
    insert into wisk.tasks
    select job, t.action, t.stage, t.partition, t.attempt, t.state, t.worker, t.speculative,
        wisk.time_of(t.started_ms), wisk.time_of(t.finished_ms), f.run_micros,
        -- Guests report these two, so they may be anything.
        least(f.records_in, 9223372036854775807), least(f.records_out, 9223372036854775807),
        f.input_bytes, f.output_bytes, f.shuffle_read_bytes, f.shuffle_write_bytes, f.spill_bytes, t.error
    from jsonb_to_recordset(reports) t (
        action bigint, stage bigint, partition bigint, attempt bigint, state text, worker text,
        speculative boolean, started_ms numeric, finished_ms numeric, error jsonb, figures jsonb
    ), jsonb_to_record(t.figures) f (
        run_micros bigint, records_in numeric, records_out numeric, input_bytes bigint, output_bytes bigint,
        shuffle_read_bytes bigint, shuffle_write_bytes bigint, spill_bytes bigint
    )
    on conflict on constraint tasks_pkey do update set
        state = excluded.state, started_at = excluded.started_at, finished_at = excluded.finished_at, error = excluded.error,
        run_micros = excluded.run_micros, records_in = excluded.records_in, records_out = excluded.records_out,
        input_bytes = excluded.input_bytes, output_bytes = excluded.output_bytes,
        shuffle_read_bytes = excluded.shuffle_read_bytes, shuffle_write_bytes = excluded.shuffle_write_bytes,
        spill_bytes = excluded.spill_bytes;
end $$;

create function wisk.report(
    reported bigint, fence integer, serial bigint, totals jsonb, action_ids bigint[], actions text[],
    tasks jsonb, log text, ending jsonb, first_rows bigint[], chunks text[]
) returns setof wisk.jobs language plpgsql set lock_timeout = '2s' as $$
declare
    job wisk.jobs;
begin
    select * into job from wisk.jobs where id = reported for no key update;
    if not found or job.state <> 'running' or job.run <> fence then
        return;
    end if;

    if serial > job.reports then
        job.reports := serial;
        job.tasks_done := totals -> 'tasks_done';
        job.tasks_total := totals -> 'tasks_total';
        job.counters := coalesce(nullif(totals -> 'counters', 'null'), job.counters);
        job.task_secs := job.task_secs + (totals -> 'task_secs')::double precision;
        job.input_bytes := job.input_bytes + (totals -> 'input_bytes')::bigint;
        job.output_bytes := job.output_bytes + (totals -> 'output_bytes')::bigint;
        if cardinality(actions) > 0 then
            insert into wisk.action_reports select job.id, id, report::json from unnest(action_ids, actions) a (id, report)
            on conflict (job_id, id) do update set report = excluded.report;
        end if;
        if tasks <> '[]' then
            perform wisk.store_tasks(job.id, tasks);
        end if;
        if log <> '' then
            job.log_bytes := wisk.append_log(job, log);
        end if;
    end if;

    if ending is null then
        return query update wisk.jobs set
            reports = job.reports, tasks_done = job.tasks_done, tasks_total = job.tasks_total,
            counters = job.counters, log_bytes = job.log_bytes, task_secs = job.task_secs,
            input_bytes = job.input_bytes, output_bytes = job.output_bytes
        where id = job.id returning *;
        return;
    end if;

    if ending ->> 'kind' = 'succeeded' and not job.cancel_requested then
        insert into wisk.result_chunks select job.id, * from unnest(first_rows, chunks);
        job.result_rows := ending -> 'rows';
    end if;
    if ending ->> 'compile_failure' is not null then
        update wisk.modules set compile_failure = ending -> 'compile_failure'
        where tenant = job.tenant and digest = job.module;
    end if;
    return next wisk.end_run(
        job, ending ->> 'kind', ending -> 'error', case when (ending -> 'clean')::boolean then interval '0' end);
end $$;
comment on function wisk.report is
    'Internal: stores a run''s progress and, with an ending, its result and end. Returns nothing if the run is over.';

create function wisk.commit_output(
    committer bigint, fence integer, number bigint, path text, format text, records bigint, bytes bigint,
    sample text, manifest text
) returns boolean language plpgsql set lock_timeout = '2s' as $$
declare
    job wisk.jobs;
begin
    select * into job from wisk.jobs where id = committer for no key update;
    if job.state = 'running' and job.run = fence and not job.cancel_requested then
        insert into wisk.outputs (job_id, ordinal, path, format, records, bytes, sample, manifest)
        values (job.id, number, path, format, records, bytes, sample::json, manifest::json)
        on conflict do nothing;
    end if;
    -- True too for a repeat whose first answer was lost.
    return exists (
        select from wisk.outputs o
        where o.job_id = committer and o.ordinal = number and o.manifest::text = commit_output.manifest);
end $$;

create function wisk.heartbeat(beat jsonb) returns void language plpgsql as $$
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

create function wisk.reap(reaper text, out dead_workers text[], out lost_jobs bigint[]) language plpgsql as $$
declare
    steady interval := (
        select heartbeat_at - steady_since from wisk.workers
        where id = reaper and heartbeat_at > greatest(now() - lease / 2, pg_postmaster_start_time()));
    orphan record;
    job wisk.jobs;
begin
    -- Only a worker that has itself reached the database all through a lease may judge that lease.
    -- So after an outage everyone has time to renew.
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

create function wisk.why_waiting(job wisk.jobs) returns text language plpgsql stable as $$
declare
    ceiling integer;
    live bigint;
    free bigint;
    roomy bigint;
begin
    if job.state <> 'queued' then
        return null;
    elsif job.run_after > clock_timestamp() then
        return format('backing off after attempt %s: %s', job.attempt, job.error_message);
    end if;
    select max_running into ceiling from wisk.tenants where name = job.tenant;
    if ceiling is not null then
        if ceiling <= (select count(*) from wisk.jobs where state = 'running' and tenant = job.tenant) then
            return format('tenant `%s` is at its ceiling of %s running jobs', job.tenant, ceiling);
        end if;
    end if;
    select count(*), sum(drivers) - (select count(*) from wisk.jobs where state = 'running'),
        count(*) filter (where room_mb >= coalesce(job.memory_mb, default_memory_mb))
    into live, free, roomy
    from wisk.workers where not draining and heartbeat_at + lease >= now();
    return case
        when live = 0 then 'no worker is taking jobs'
        when free <= 0 then 'every driver is busy'
        when roomy = 0 then 'no worker has enough free memory'
        else 'waiting for its turn'
    end;
end $$;
comment on function wisk.why_waiting is 'Why a queued job has not started; null for any other.';

-- A queue swings between empty and huge faster than its statistics follow, and a plan made for an
-- empty table would read all of it. These functions must always walk their indexes.
do $$
declare
    name text;
begin
    foreach name in array array['enqueue', 'cancel', 'claim', 'report', 'commit_output', 'reap', 'why_waiting'] loop
        execute format(
            'alter function wisk.%I set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
             set jit = off set plan_cache_mode = force_generic_plan', name);
    end loop;
end $$;
