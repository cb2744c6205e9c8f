-- The caller has locked `job`, which is running, and may have advanced its figures.
-- An ending is succeeded, failed, lost (another attempt may follow) or handed_back (this one does not count).
create or replace function wisk.end_run(job wisk.jobs, ending text, error jsonb, clean_after interval)
returns wisk.jobs language plpgsql as $$
declare
    ended timestamptz := clock_timestamp();
    is_uncounted boolean := false;
begin
    if ending = 'lost' and job.uncounted_attempts < 100 then
        is_uncounted := exists (select from wisk.journals where job_id = job.id and new_work_run = job.run);
        job.uncounted_attempts := job.uncounted_attempts + is_uncounted::integer;
    end if;
    job.state := case
        when job.cancel_requested then 'cancelled'
        when ending = 'handed_back' then 'queued'
        when ending = 'lost' and job.attempt - job.uncounted_attempts < job.max_attempts then 'queued'
        when ending = 'lost' then 'failed'
        else ending
    end;
    if job.state = 'cancelled' then
        error := '{"code": "cancelled", "message": "the job was cancelled"}';
    end if;

    if job.state = 'queued' then
        -- Hand-backs have no limit, so only the last 200 are listed.
        job.earlier_attempts := coalesce(jsonb_path_query_array(job.earlier_attempts, '$[last - 198 to last]'), '[]')
            || jsonb_build_object(
                'attempt', job.attempt, 'worker', job.worker, 'started_at', job.started_at, 'finished_at', ended,
                'replayed_actions', job.replayed_actions, 'outcome', ending);
        if ending = 'handed_back' then
            job.log_bytes := wisk.append_log(job, format(E'wisk: worker %s handed the job back\n', job.worker));
            job.attempt := job.attempt - 1;
        else
            job.log_bytes := wisk.append_log(job, format(E'wisk: attempt %s was lost: %s\n', job.attempt, error ->> 'message'));
            if not is_uncounted then
                job.run_after := ended + least(0.25 * 2 ^ (job.attempt - job.uncounted_attempts), 60) * interval '1 second';
            end if;
        end if;
        select 0, 0, 0, '{}', null into job.tasks_done, job.tasks_total, job.replayed_actions, job.counters, job.worker;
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
        input_bytes = job.input_bytes, output_bytes = job.output_bytes, replayed_actions = job.replayed_actions,
        uncounted_attempts = job.uncounted_attempts, earlier_attempts = job.earlier_attempts
    where id = job.id returning * into job;
    return job;
end $$;
