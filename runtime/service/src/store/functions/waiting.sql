-- Jobs that are held out of the queue, and the reason why any job waits.

create or replace function wisk.has_active_job(owner text, schedule_name text) returns boolean language plpgsql as $$
begin
    return exists (
        select from wisk.jobs where not held and tenant = owner and schedule = schedule_name and finished_at is null);
end $$;

-- Says whether it released any.
create or replace function wisk.release_held_jobs() returns boolean language plpgsql as $$
declare
    waiting record;
    policy text;
    has_released boolean;
begin
    update wisk.jobs set held = false where id = any(array(
        select id from wisk.jobs where held and finished_at is null and schedule is null and start_at <= now()
        order by start_at limit 500 for no key update skip locked));
    has_released := found;

    for waiting in
        select distinct tenant, schedule from wisk.jobs where held and schedule is not null and finished_at is null
    loop
        select overlap into policy from wisk.schedules where tenant = waiting.tenant and name = waiting.schedule
        for no key update skip locked;
        -- Look only once the lock is held, so that no other release is missed.
        continue when not found or policy <> 'allow' and wisk.has_active_job(waiting.tenant, waiting.schedule);
        update wisk.jobs set held = false where id = any(array(
            select id from wisk.jobs
            where held and tenant = waiting.tenant and schedule = waiting.schedule and finished_at is null
            order by scheduled_for, id limit case policy when 'allow' then 500 else 1 end
            for no key update skip locked));
        has_released := has_released or found;
    end loop;
    perform pg_notify('wisk', 'queue') where has_released;
    return has_released;
end $$;
comment on function wisk.release_held_jobs is
    'Internal: queues the jobs whose start time has come, and the next job of each schedule that has none active.';

create or replace function wisk.why_waiting(job wisk.jobs) returns text language plpgsql stable as $$
declare
    ceiling integer;
    live bigint;
    free bigint;
    roomy bigint;
begin
    if job.state <> 'queued' then
        return null;
    elsif job.held and job.schedule is not null then
        return format('waiting for an earlier job of the schedule `%s`', job.schedule);
    elsif job.held and job.start_at > clock_timestamp() then
        return to_char(job.start_at at time zone 'UTC', '"starts at" YYYY-MM-DD HH24:MI:SS "UTC"');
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
