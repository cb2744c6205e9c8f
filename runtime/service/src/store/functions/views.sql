-- The views that users read. Postgres lets a view gain columns only at its end.

create or replace view wisk.results as
select c.job_id, c.first_row + l.number - 1 as position, l.line::json as value
from wisk.result_chunks c, string_to_table(c.lines, E'\n') with ordinality l (line, number)
where exists (select from wisk.jobs where id = c.job_id and state = 'succeeded');
comment on view wisk.results is 'The rows of jobs that succeeded, each as the job wrote it.';
comment on column wisk.results.position is 'Counts the job''s rows from 0.';

create or replace view wisk.actions as
select r.job_id, r.id, a.name, a.site, a.state, json_array_length(a.stages) as stages,
    wisk.time_of(a.started_ms) as started_at, wisk.time_of(a.finished_ms) as finished_at, a.error,
    coalesce(a.replayed, false) as replayed
from wisk.action_reports r, json_to_record(r.report) a (
    name text, site text, state text, started_ms numeric, finished_ms numeric, error jsonb, stages json,
    replayed boolean);
comment on view wisk.actions is 'Each collect, count, save and so on in a job''s latest attempt.';
comment on column wisk.actions.site is 'Where the job''s source calls it.';
comment on column wisk.actions.replayed is 'An earlier attempt finished it, and this one took its result from the journal.';

create or replace view wisk.stages as
select r.job_id, r.id as action_id, s.id, s.parents, s.state, s.skipped, s.tasks, s.tasks_done,
    (select string_agg(operator ->> 'name', ', ') from json_array_elements(s.operators) operator) as operators,
    wisk.time_of(s.started_ms) as started_at, wisk.time_of(s.finished_ms) as finished_at, f.*
from wisk.action_reports r, json_to_recordset(r.report -> 'stages') s (
    id bigint, parents bigint[], state text, skipped boolean, tasks bigint, tasks_done bigint, operators json,
    started_ms numeric, finished_ms numeric, figures json
), json_to_record(s.figures) f (
    run_micros bigint, records_in numeric, records_out numeric, input_bytes bigint, output_bytes bigint,
    shuffle_read_bytes bigint, shuffle_write_bytes bigint, spill_bytes bigint);
comment on view wisk.stages is 'Each stage in a job''s latest attempt, with figures summed over its tasks.';
comment on column wisk.stages.skipped is 'Its output already existed.';

create or replace view wisk.attempts as
select j.id as job_id, a.* from wisk.jobs j, jsonb_to_recordset(j.earlier_attempts) a (
    attempt integer, worker text, started_at timestamptz, finished_at timestamptz, replayed_actions bigint,
    outcome text)
union all
select id, attempt, worker, started_at, finished_at, replayed_actions, state from wisk.jobs where worker is not null;
comment on view wisk.attempts is 'Each time that a job''s driver started. One that is handed back keeps its number.';
comment on column wisk.attempts.replayed_actions is 'Also the id of the action at which it began to run tasks.';
comment on column wisk.attempts.outcome is 'lost or handed_back; for the latest, the job''s state.';

create or replace view wisk.running_jobs as
select id, tenant, name, attempt, worker, tasks_done, tasks_total, now() - started_at as running_for, cancel_requested
from wisk.jobs where state = 'running' order by id;
comment on view wisk.running_jobs is 'What runs.';

create or replace view wisk.waiting_jobs as
select id, tenant, name, priority, now() - created_at as waiting_for, wisk.why_waiting(j) as reason
from wisk.jobs j where state = 'queued' order by tenant, priority desc, id;
comment on view wisk.waiting_jobs is 'What waits, and why, in each tenant''s order.';

create or replace view wisk.failed_jobs as
select id, tenant, name, attempt, finished_at, error_code, error_message
from wisk.jobs where state = 'failed' order by id desc;
comment on view wisk.failed_jobs is 'What failed, newest first.';

create or replace view wisk.slowest_stages as
select job_id, id as stage_id, coalesce(finished_at, now()) - started_at as took, tasks, operators,
    shuffle_write_bytes, spill_bytes
from wisk.stages where started_at is not null and (finished_at is not null or state = 'running')
order by took desc;
comment on view wisk.slowest_stages is 'Stages by the time from start to end, slowest first.';

create or replace view wisk.stage_skew as
select *, round(slowest_ms / nullif(median_ms, 0), 1) as skew from (
    select job_id, stage_id, count(*) as tasks,
        round(percentile_disc(0.5) within group (order by run_micros) / 1000.0, 3) as median_ms,
        round(max(run_micros) / 1000.0, 3) as slowest_ms,
        (array_agg(partition order by run_micros desc))[1] as slowest_partition
    from wisk.tasks where state = 'succeeded' group by job_id, stage_id
) stages;
comment on view wisk.stage_skew is 'Each stage''s slowest task against its median.';

create or replace view wisk.worker_load as
select id, address, draining, running_drivers, drivers, running_tasks, slots, waiting_tasks,
    pg_size_pretty(block_memory_bytes) as blocks_in_memory, pg_size_pretty(block_disk_bytes) as blocks_on_disk,
    now() - heartbeat_at as silent_for
from wisk.workers order by started_at;
comment on view wisk.worker_load is 'How busy each worker was at its last heartbeat.';

create or replace view wisk.usage as
select t.name as tenant,
    count(j.id) filter (where j.state = 'queued') as queued,
    count(j.id) filter (where j.state = 'running') as running,
    count(j.id) + coalesce(d.jobs, 0) as jobs,
    coalesce(sum(j.run_secs), 0) + coalesce(d.run_secs, 0) as run_secs,
    coalesce(sum(j.task_secs), 0) + coalesce(d.task_secs, 0) as task_secs,
    coalesce(sum(j.input_bytes), 0) + coalesce(d.input_bytes, 0) as input_bytes,
    coalesce(sum(j.output_bytes), 0) + coalesce(d.output_bytes, 0) as output_bytes,
    (select coalesce(sum(bytes), 0) from wisk.modules where tenant = t.name) as module_bytes
from wisk.tenants t
left join wisk.deleted_usage d on d.tenant = t.name
left join wisk.jobs j on j.tenant = t.name
group by t.name, d.tenant;
comment on view wisk.usage is 'What each tenant has used since it was made, deleted jobs included.';
