-- Schedules. Workers work out the ticks, since they have the cron library; these functions make sure
-- that each tick gets one job. Whatever changes a schedule or its held jobs first locks its row.

create or replace function wisk.lock_schedule(owner text, schedule text) returns wisk.schedules language plpgsql as $$
declare
    locked wisk.schedules;
begin
    select * into locked from wisk.schedules where tenant = owner and name = schedule for no key update;
    if not found then
        perform wisk.refuse(404, 'not_found', format('there is no schedule `%s`', left(schedule, 100)));
    end if;
    return locked;
end $$;

-- A schedule's job as `wisk.add_job` takes it, which wants the seed in two's complement.
create or replace function wisk.request_of(owner text, job jsonb) returns jsonb language sql immutable
return job || jsonb_build_object('tenant', owner, 'seed', (job ->> 'seed')::numeric - case
    when (job ->> 'seed')::numeric > 9223372036854775807 then 18446744073709551616 else 0 end);

create or replace function wisk.put_schedule(
    name text, cron text, module text, args text[] default '{}', time_zone text default 'UTC',
    overlap text default 'wait', catch_up text default 'all', options jsonb default '{}', tenant text default 'default'
) returns void language plpgsql as $$
#variable_conflict use_variable
declare
    job jsonb := jsonb_strip_nulls(coalesce(options, '{}'));
    fault text := case
        when num_nulls(name, cron, module, time_zone, overlap, catch_up) > 0
            then 'a schedule''s name, cron, module, time_zone, overlap and catch_up may not be null'
        when name !~ '^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$'
            then 'a schedule''s name has up to 63 letters, digits, `.`, `-` and `_`, and starts with a letter or a digit'
        when length(cron) > 1000 or cron !~ '^\s*(@\w+|\S+(\s+\S+){4})\s*$'
            then '`cron` must have five fields: minute, hour, day of the month, month and day of the week'
        when length(time_zone) > 100 then '`time_zone` must be a name such as Europe/Berlin'
        when overlap not in ('wait', 'skip', 'allow') then '`overlap` must be `wait`, `skip` or `allow`'
        when catch_up not in ('all', 'latest') then '`catch_up` must be `all` or `latest`'
        when jsonb_typeof(job) <> 'object' then '`options` must be an object'
        when octet_length(job::text) > 2097152 then 'a schedule''s job may have 2 MiB of JSON, with its files'
        when octet_length(array_to_string(args, ' ')) > 32768 then 'a schedule''s arguments may have 32 KiB in all'
        else (
            select format('a schedule''s job has no option `%s`', left(min(key), 100)) from jsonb_object_keys(job) key
            where key <> all('{name, priority, timeout_secs, memory_mb, parallelism, max_attempts, seed, profile,
                labels, env, files, secrets}')
            having count(*) > 0)
    end;
begin
    if fault is not null then
        perform wisk.refuse(422, 'invalid_request', fault);
    end if;
    job := job || jsonb_build_object('module', module, 'args', coalesce(args, '{}'));
    perform wisk.add_job(wisk.request_of(tenant, job) || '{"only_check": true}');
    -- Count only once the lock is held, so that no other new schedule is missed.
    perform pg_advisory_xact_lock(hashtext('wisk.schedules'), hashtext(tenant));
    if (select count(*) from wisk.schedules s where s.tenant = tenant and s.name <> name) >= 1000 then
        perform wisk.refuse(403, 'tenant_ceiling', 'a tenant may have 1,000 schedules; delete some');
    end if;
    insert into wisk.schedules as earlier (tenant, name, cron, time_zone, overlap, catch_up, job)
    values (tenant, name, cron, time_zone, overlap, catch_up, job)
    on conflict on constraint schedules_pkey do update set
        cron = excluded.cron, time_zone = excluded.time_zone, overlap = excluded.overlap,
        catch_up = excluded.catch_up, job = excluded.job, next_tick_at = null, error = null,
        updated_at = clock_timestamp(), check_at = now(),
        -- New times count from now. With the same times, a tick that is due must not be lost.
        ticked_through = case
            when (earlier.cron, earlier.time_zone) = (excluded.cron, excluded.time_zone) then earlier.ticked_through
            else greatest(earlier.ticked_through, clock_timestamp())
        end;
end $$;
comment on function wisk.put_schedule is
    'Adds or replaces a schedule. `options` holds the job''s other options, named as in the HTTP API.';

create or replace function wisk.pause_schedule(name text, tenant text default 'default')
returns void language plpgsql as $$
#variable_conflict use_variable
begin
    perform wisk.lock_schedule(tenant, name);
    update wisk.schedules s set paused = true, next_tick_at = null, error = null
    where s.tenant = tenant and s.name = name;
end $$;
comment on function wisk.pause_schedule is 'Ticks get no job until wisk.resume_schedule is called.';

create or replace function wisk.resume_schedule(name text, tenant text default 'default')
returns void language plpgsql as $$
#variable_conflict use_variable
begin
    perform wisk.lock_schedule(tenant, name);
    update wisk.schedules s
    set paused = false, check_at = now(), ticked_through = greatest(s.ticked_through, clock_timestamp())
    where s.tenant = tenant and s.name = name and s.paused;
end $$;
comment on function wisk.resume_schedule is 'Goes on from the next tick. wisk.backfill submits those that have passed.';

create or replace function wisk.delete_schedule(name text, tenant text default 'default')
returns void language plpgsql as $$
#variable_conflict use_variable
begin
    perform wisk.lock_schedule(tenant, name);
    delete from wisk.schedules s where s.tenant = tenant and s.name = name;
end $$;
comment on function wisk.delete_schedule is 'Deletes a schedule, and cancels the jobs that wait for an earlier one of it.';

-- Nothing would release them any more.
create or replace function wisk.cancel_held_jobs() returns trigger language plpgsql as $$
begin
    perform wisk.cancel(id) from wisk.jobs
    where held and finished_at is null and tenant = old.tenant and schedule = old.name;
    return null;
end $$;
create or replace trigger cancel_held_jobs after delete on wisk.schedules
    for each row execute function wisk.cancel_held_jobs();

-- Retention too leaves a module alone when it is refused in this way.
create or replace function wisk.keep_scheduled_module() returns trigger language plpgsql as $$
declare
    schedule text := (
        select min(name) from wisk.schedules
        where tenant = old.tenant and (lower(job ->> 'module') = old.digest or job ->> 'module' in (
            select name from wisk.module_names where tenant = old.tenant and digest = old.digest)));
begin
    if schedule is not null then
        perform wisk.refuse(409, 'module_in_use', format('the schedule `%s` uses the module; delete it first', schedule));
    end if;
    return old;
end $$;
create or replace trigger keep_scheduled before delete on wisk.modules
    for each row execute function wisk.keep_scheduled_module();

create or replace function wisk.backfill(
    name text, first_at timestamptz, last_at timestamptz, rerun boolean default false, tenant text default 'default'
) returns void language plpgsql as $$
begin
    perform wisk.lock_schedule(tenant, name);
    if (first_at >= '1980-01-01Z' and first_at <= last_at and last_at < '3000-01-01Z') is not true then
        perform wisk.refuse(422, 'invalid_request', 'a backfill needs two times in order, in the years 1980 to 2999');
    end if;
    insert into wisk.backfills values (default, tenant, name, first_at, last_at, rerun is true);
end $$;
comment on function wisk.backfill is
    'Has a worker submit a job for each past tick in the range that has none, or with `rerun` for each.';

-- `ticks` is a list of `at` and `args`, oldest first. A tick's idempotency key names it, so it gets no
-- second job unless `rerun_key` is new. The caller has locked the schedule.
create or replace function wisk.add_tick_jobs(s wisk.schedules, ticks jsonb, overlap text, rerun_key text)
returns table (job_id bigint, is_new boolean) language plpgsql as $$
declare
    tick record;
    added record;
    earlier bigint;
begin
    for tick in select * from jsonb_to_recordset(ticks) as (at timestamptz, args jsonb) loop
        earlier := (
            select id from wisk.jobs
            where held in (false, true) and tenant = s.tenant and schedule = s.name and finished_at is null
                and overlap <> 'allow'
            limit 1);
        added := wisk.add_job(jsonb_build_object('name', s.name) || wisk.request_of(s.tenant, s.job) || jsonb_build_object(
            'args', tick.args, 'schedule', s.name, 'scheduled_for', tick.at, 'held', earlier is not null,
            'idempotency_key', concat_ws(' ', 'wisk.schedule', s.name, extract(epoch from tick.at)::bigint, md5(rerun_key))));
        select (added.job).id, added.is_new into job_id, is_new;
        if is_new and earlier is not null and overlap = 'skip' then
            update wisk.jobs set
                state = 'cancelled', cancel_requested = true, finished_at = clock_timestamp(), error_code = 'skipped',
                error_message = format('the tick was skipped, because job %s had not ended', earlier)
            where id = add_tick_jobs.job_id;
        end if;
        return next;
    end loop;
    perform pg_notify('wisk', 'queue') where ticks <> '[]';
end $$;
comment on function wisk.add_tick_jobs is 'Internal: submits the job of each tick.';

-- `seen` is the schedule as the worker read it, and `next_at` the tick that follows `ticks`. If the
-- schedule has changed since, another worker was first or the ticks are wrong, and nothing happens.
create or replace function wisk.advance_schedule(seen jsonb, ticks jsonb, next_at timestamptz, failure text)
returns void language plpgsql as $$
declare
    was wisk.schedules := jsonb_populate_record(null::wisk.schedules, seen);
    s wisk.schedules;
begin
    select * into s from wisk.schedules
    where (tenant, name, updated_at, ticked_through) = (was.tenant, was.name, was.updated_at, was.ticked_through)
        and not paused
    for no key update skip locked;
    if not found then
        return;
    elsif failure is not null then
        update wisk.schedules set error = failure, check_at = now() + '2 seconds'
        where tenant = s.tenant and name = s.name;
        return;
    end if;
    s.last_job_id := coalesce((select max(job_id) from wisk.add_tick_jobs(s, ticks, s.overlap, null)), s.last_job_id);
    update wisk.schedules set
        last_job_id = s.last_job_id, error = null, next_tick_at = next_at, check_at = coalesce(next_at, 'infinity'),
        ticked_through = coalesce((ticks -> -1 ->> 'at')::timestamptz, ticked_through)
    where tenant = s.tenant and name = s.name;
end $$;
comment on function wisk.advance_schedule is 'Internal: submits the ticks that are due, or records why it cannot.';

create or replace function wisk.add_backfill_jobs(seen jsonb, ticks jsonb, rerun_key text, backfill bigint)
returns table (job_id bigint, is_new boolean) language plpgsql set lock_timeout = '2s' as $$
declare
    s wisk.schedules := wisk.lock_schedule(seen ->> 'tenant', seen ->> 'name');
begin
    if s.updated_at <> (seen ->> 'updated_at')::timestamptz then
        perform wisk.refuse(409, 'schedule_changed', 'the schedule was replaced during the backfill; ask for it again');
    elsif backfill is null or exists (select from wisk.backfills where id = backfill) then
        -- Skipping would leave a backfill with only its first job.
        return query select * from wisk.add_tick_jobs(s, ticks, replace(s.overlap, 'skip', 'wait'), rerun_key);
    end if;
end $$;
comment on function wisk.add_backfill_jobs is 'Internal: submits some ticks of a backfill.';
