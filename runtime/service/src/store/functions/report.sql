-- What a run stores: its progress, its result and its end.

create or replace function wisk.append_log(job wisk.jobs, piece text) returns bigint language plpgsql as $$
begin
    insert into wisk.logs (job_id, position, attempt, text) values (job.id, job.log_bytes, job.attempt, piece);
    return job.log_bytes + octet_length(piece);
end $$;

create or replace function wisk.store_tasks(job bigint, reports jsonb) returns void language plpgsql as $$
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

create or replace function wisk.report(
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
        job.replayed_actions := coalesce((totals -> 'replayed_actions')::bigint, 0);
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
            input_bytes = job.input_bytes, output_bytes = job.output_bytes, replayed_actions = job.replayed_actions
        where id = job.id returning *;
        return;
    end if;

    if ending ->> 'kind' = 'succeeded' and not job.cancel_requested then
        if job.run > 1 and ending -> 'stored_in_pieces' is null then
            delete from wisk.result_chunks where job_id = job.id;
        end if;
        insert into wisk.result_chunks select job.id, * from unnest(first_rows, chunks);
        job.result_rows := ending -> 'rows';
    end if;
    if ending ->> 'compile_failure' is not null then
        update wisk.modules set compile_failure = (ending -> 'compile_failure')
            || jsonb_build_object('times', coalesce((compile_failure -> 'times')::integer, 0) + 1)
        where tenant = job.tenant and digest = job.module;
    elsif ending -> 'clears_compile_failure' is not null then
        update wisk.modules set compile_failure = null where tenant = job.tenant and digest = job.module;
    end if;
    job := wisk.end_run(
        job, ending ->> 'kind', ending -> 'error', case when (ending -> 'clean')::boolean then interval '0' end);
    if job.state = 'cancelled' then
        -- After its first line, the last action's error names the tasks that the cancel interrupted.
        update wisk.jobs j set error_message = concat(j.error_message, (
            select substring(a.report #>> '{error,message}' from E'\n.*') from (
                select r.report from wisk.action_reports r where r.job_id = reported order by r.id desc limit 1
            ) a where a.report ->> 'state' = 'cancelled'))
        where j.id = reported returning * into job;
    end if;
    return next job;
end $$;
comment on function wisk.report is
    'Internal: stores a run''s progress and, with an ending, its result and end. Returns nothing if the run is over.';

create or replace function wisk.report_all(reports json) returns table (id bigint, job json) language plpgsql as $$
declare
    r record;
begin
    for r in select * from json_to_recordset(reports) as (
        job bigint, run integer, serial bigint, totals jsonb, action_ids bigint[], actions text[], tasks jsonb,
        log text, ending jsonb, first_rows bigint[], chunks text[])
    loop
        -- One job that someone has locked must not hold up the others.
        perform from wisk.jobs j where j.id = r.job for no key update skip locked;
        continue when not found;
        id := r.job;
        select to_json(stored) into job from wisk.report(
            r.job, r.run, r.serial, r.totals, r.action_ids, r.actions, r.tasks, r.log, r.ending, r.first_rows, r.chunks
        ) stored;
        return next;
    end loop;
end $$;
comment on function wisk.report_all is
    'Internal: wisk.report for several runs in one commit. It leaves out a job that is locked or gone.';

create or replace function wisk.store_result_piece(reported bigint, fence integer, piece_row bigint, piece text)
returns boolean language plpgsql set lock_timeout = '2s' as $$
begin
    perform from wisk.jobs where id = reported and state = 'running' and run = fence and not cancel_requested for share;
    if not found then
        return false;
    end if;
    insert into wisk.result_chunks values (reported, piece_row, piece) on conflict do nothing;
    return true;
end $$;
comment on function wisk.store_result_piece is 'Internal: returns false if the run is over or is to be cancelled.';

create or replace function wisk.discard_result_pieces(reported bigint, fence integer)
returns boolean language plpgsql set lock_timeout = '2s' as $$
begin
    perform from wisk.jobs where id = reported and state <> 'succeeded' and run = fence for share;
    if not found then
        return false;
    end if;
    delete from wisk.result_chunks where job_id = reported
        and first_row = any(array(select first_row from wisk.result_chunks where job_id = reported limit 4));
    return found;
end $$;
comment on function wisk.discard_result_pieces is
    'Internal: removes a few pieces of a result that was never finished, and says whether it found any.';
