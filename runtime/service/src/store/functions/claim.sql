-- Choosing the jobs that a worker starts. No step reads more of the queue than its first few jobs.

create or replace function wisk.is_below_ceiling(owner wisk.tenants) returns boolean language plpgsql as $$
begin
    -- Count only once the lock is held, so that no other claim is missed.
    if not pg_try_advisory_xact_lock(hashtext('wisk.claim'), hashtext(owner.name)) then
        return false;
    end if;
    return owner.max_running > (select count(*) from wisk.jobs where state = 'running' and tenant = owner.name);
end $$;

-- A job's size is the memory limit of its sandboxes.
create or replace function wisk.size_of(memory_mb bigint, default_mb bigint, ceiling_mb bigint)
returns bigint language sql immutable
return least(coalesce(memory_mb, default_mb), ceiling_mb);

-- Locks the job that is next among those of at most `room_mb`, and returns its id as `picked`.
--
-- `reserved` is the job for which the worker has reserved memory. `fits_reserved` says that this memory
-- is free now. If another job should get the reservation, that job is returned as `passed_over` and none
-- is picked. No memory is reserved for a job above `largest_mb`. With `only_plain`, only jobs that a
-- worker of version 0.1 can run are considered.
create or replace function wisk.next_job(
    room_mb bigint, default_mb bigint, ceiling_mb bigint, largest_mb bigint, reserved wisk.jobs, fits_reserved boolean,
    only_plain boolean, out picked bigint, out passed_over bigint
) language plpgsql as $$
declare
    owner wisk.tenants;
    head record;
    is_blocked boolean;
begin
    for owner in
        -- Hops along the index to the head of each tenant's queue, however long the queues are.
        with recursive heads as (
            (select tenant, priority from wisk.jobs where state = 'queued' and not held
             order by tenant, priority desc, id limit 1)
            union all
            select following.* from heads, lateral (
                select tenant, priority from wisk.jobs where state = 'queued' and not held and tenant > heads.tenant
                order by tenant, priority desc, id limit 1
            ) following
        )
        select t.* from heads, lateral (select * from wisk.tenants where name = heads.tenant limit 1) t
        order by
            least(greatest(heads.priority, 0), t.max_priority) desc,
            (select count(*) from wisk.jobs where state = 'running' and tenant = t.name),
            (select started_at from wisk.jobs where tenant = t.name and started_at is not null
             order by started_at desc limit 1) nulls first
    loop
        continue when owner.max_running is not null and not wisk.is_below_ceiling(owner);
        is_blocked := false;
        -- A job is locked only if it fits, since other workers skip what is locked.
        for head in
            select id, priority, wisk.size_of(memory_mb, default_mb, ceiling_mb) as size_mb from wisk.jobs
            where state = 'queued' and not held and tenant = owner.name and run_after <= now()
                and not (only_plain and (profile or num_nonnulls(env, files, secrets) > 0))
            order by priority desc, id
        loop
            is_blocked := head.size_mb > room_mb and not (fits_reserved and head.id = reserved.id);
            exit when is_blocked;
            select id into picked from wisk.jobs where id = head.id and state = 'queued' and run_after <= now()
            for update skip locked;
            if found then
                return;
            end if;
        end loop;
        continue when not is_blocked;

        if head.size_mb <= largest_mb and head.id is distinct from reserved.id then
            if reserved.id is null or reserved.tenant = owner.name or least(head.priority, owner.max_priority) > (
                select least(greatest(reserved.priority, 0), max_priority) from wisk.tenants where name = reserved.tenant)
            then
                passed_over := head.id;
                return;
            end if;
        end if;

        continue when room_mb < 1;
        -- The first job of the default size, and the first of the smallest other size.
        for head in
            select id from (
                (select id, priority, memory_mb from wisk.jobs
                 where state = 'queued' and not held and tenant = owner.name and coalesce(memory_mb, 0) = 0 and run_after <= now()
                 order by coalesce(memory_mb, 0), priority desc, id limit 1)
                union all
                (select id, priority, memory_mb from wisk.jobs
                 where state = 'queued' and not held and tenant = owner.name and coalesce(memory_mb, 0) > 0 and run_after <= now()
                 order by coalesce(memory_mb, 0), priority desc, id limit 1)
            ) smaller
            where wisk.size_of(memory_mb, default_mb, ceiling_mb) <= room_mb order by priority desc, id
        loop
            select id into picked from wisk.jobs where id = head.id and state = 'queued' and run_after <= now()
                and not (only_plain and (profile or num_nonnulls(env, files, secrets) > 0))
            for update skip locked;
            if found then
                return;
            end if;
        end loop;
    end loop;
end $$;
comment on function wisk.next_job is
    'Internal: the next job comes from the tenant with the fewest running, then from the one served longest ago.';

-- The caller has locked the job. A null `default_parallelism` stands for `auto`.
create or replace function wisk.start_job(picked bigint, claimer text, default_parallelism integer)
returns wisk.jobs language plpgsql as $$
declare
    job wisk.jobs;
begin
    update wisk.jobs j set
        state = 'running', attempt = attempt + 1, run = run + 1, reports = 0, worker = claimer,
        started_at = clock_timestamp(), error_code = null, error_message = null,
        parallelism = coalesce(
            parallelism, case when not auto_parallelism then default_parallelism end,
            wisk.live_slots((select max_slots from wisk.tenants where name = j.tenant)))
    where id = picked returning * into job;
    return job;
end $$;

create or replace function wisk.describe_claim(job wisk.jobs) returns json language plpgsql stable as $$
begin
    return (
        select json_build_object(
            'secrets', case when job.secrets is not null then wisk.encrypted_secrets_of(job) end,
            'job', job, 'slots', max_slots, 'scratch_mb', max_scratch_mb, 'files_mb', max_file_mb, 'compile_failure',
            (select compile_failure from wisk.modules where tenant = job.tenant and digest = job.module))
        from wisk.tenants where name = job.tenant);
end $$;

-- Returns these rows, by `kind`:
--   `submitted` or `started`, for each submission in turn: the job, or this worker's claim of it
--   `claimed`, for each job taken from the queue: the claim
--   `passed_over`, if the worker should reserve memory for a job: its id and `memory_mb`
--   `backlog`, if any job is left in the queue
-- A submission waits for no lock, since the others and the claims would wait with it.
create or replace function wisk.submit_and_claim(submissions jsonb, capacity jsonb)
returns table (kind text, document json) language plpgsql set lock_timeout = '100ms' as $$
declare
    c record;
    request jsonb;
    added record;
    choice record;
    job wisk.jobs;
    reserved wisk.jobs;
    size_mb bigint;
    largest_mb bigint;
    has_backlog boolean := exists (select from wisk.jobs where state = 'queued' and not held);
    starts_now boolean;
begin
    -- The first job may have `room_mb`. After one of at most the default size, others of that size may
    -- follow, `default_jobs` in all.
    select * into c from jsonb_to_record(capacity) as (
        worker text, drivers integer, room_mb bigint, default_jobs integer, total_mb bigint, default_mb bigint,
        ceiling_mb bigint, default_parallelism integer, passed_over bigint, fits_passed_over boolean);
    if not exists (select from wisk.workers where id = c.worker and not draining) then
        c.drivers := 0;
    end if;
    -- A job larger than this worker is left to a larger one, if there is any.
    largest_mb := c.ceiling_mb;
    if c.total_mb < largest_mb and exists (
        select from wisk.workers
        where total_memory_mb > c.total_mb and drivers > 0 and not draining and heartbeat_at + lease >= now())
    then
        largest_mb := c.total_mb;
    end if;
    c.room_mb := least(c.room_mb, largest_mb);

    for request in select jsonb_array_elements(submissions) loop
        size_mb := wisk.size_of((request ->> 'memory_mb')::bigint, c.default_mb, c.ceiling_mb);
        -- With nothing ahead of it, the job's row is written once less.
        starts_now := not has_backlog and c.drivers > 0 and size_mb <= c.room_mb and exists (
            select from wisk.tenants where name = request ->> 'tenant' and max_running is null and max_queued > 0);
        added := wisk.add_job(request, case when starts_now then c.worker end, c.default_parallelism);
        if starts_now and added.is_new then
            select 'started', wisk.describe_claim(added.job), c.drivers - 1, c.default_jobs - 1
            into kind, document, c.drivers, c.default_jobs;
            c.room_mb := least(c.default_mb, largest_mb);
            c.drivers := case when size_mb <= c.default_mb then least(c.drivers, c.default_jobs) else 0 end;
        else
            select 'submitted', to_json(added.job), has_backlog or added.is_new into kind, document, has_backlog;
        end if;
        return next;
    end loop;
    if not has_backlog then
        return;
    end if;

    select j.* into reserved from wisk.jobs j, wisk.tenants t
    where j.id = c.passed_over and j.state = 'queued' and j.run_after <= now() and t.name = j.tenant
        and (t.max_running is null
            or t.max_running > (select count(*) from wisk.jobs where state = 'running' and tenant = t.name));
    -- When nothing fits, a search could only find a job to take the place of `reserved`. Such a job is ahead
    -- of it in its tenant's queue, or belongs to a tenant that may use a higher priority.
    if c.room_mb < 1 and not c.fits_passed_over and reserved.id is not null then
        return query
        select * from (values ('passed_over', json_build_array(reserved.id, reserved.memory_mb)), ('backlog', null)) unchanged
        where reserved.id = (
            select id from wisk.jobs where state = 'queued' and not held and tenant = reserved.tenant
            order by priority desc, id limit 1
        ) and not exists (
            select from wisk.tenants where name <> reserved.tenant and max_priority > (
                select least(greatest(reserved.priority, 0), max_priority) from wisk.tenants where name = reserved.tenant));
        if found then
            return;
        end if;
    end if;
    while c.drivers > 0 loop
        choice := wisk.next_job(c.room_mb, c.default_mb, c.ceiling_mb, largest_mb, reserved, c.fits_passed_over, false);
        if choice.passed_over is not null then
            select * into reserved from wisk.jobs where id = choice.passed_over;
        end if;
        exit when choice.picked is null;
        job := wisk.start_job(choice.picked, c.worker, c.default_parallelism);
        select 'claimed', wisk.describe_claim(job), c.default_jobs - 1, false
        into kind, document, c.default_jobs, c.fits_passed_over;
        return next;
        if job.id = reserved.id then
            reserved := null;
            exit;
        end if;
        exit when wisk.size_of(job.memory_mb, c.default_mb, c.ceiling_mb) > c.default_mb;
        c.room_mb := least(c.default_mb, largest_mb);
        c.drivers := least(c.drivers - 1, c.default_jobs);
    end loop;

    if reserved.id is not null then
        return query select 'passed_over', json_build_array(reserved.id, reserved.memory_mb);
    end if;
    return query select 'backlog', null::json where exists (select from wisk.jobs where state = 'queued' and not held);
end $$;
comment on function wisk.submit_and_claim is 'Internal: adds jobs, and starts those that a worker has room for.';

create or replace function wisk.claim(
    claimer text, wanted integer, room_mb bigint, default_mb bigint, ceiling_mb bigint,
    default_parallelism integer default 8
) returns table (job wisk.jobs, tenant_slots integer, compile_failure jsonb) language plpgsql as $$
declare
    picked bigint;
begin
    if not exists (select from wisk.workers where id = claimer and not draining) then
        return;
    end if;
    for _ in 1..wanted loop
        picked := (wisk.next_job(room_mb, default_mb, ceiling_mb, 0, null, false, true)).picked;
        exit when picked is null;
        job := wisk.start_job(picked, claimer, default_parallelism);
        room_mb := room_mb - wisk.size_of(job.memory_mb, default_mb, ceiling_mb);
        select (claim ->> 'slots')::integer, claim -> 'compile_failure' into tenant_slots, compile_failure
        from wisk.describe_claim(job) claim;
        return next;
    end loop;
end $$;
comment on function wisk.claim is 'Internal: for workers of version 0.1, while they are replaced.';
