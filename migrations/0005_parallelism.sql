-- Jobs that exist already were split in 8, and their later attempts and retries must be too.
alter table wisk.jobs
    add column parallelism integer default 8 constraint parallelism_is_positive check (parallelism > 0),
    add column auto_parallelism boolean not null default false;
alter table wisk.jobs alter column parallelism drop default;
comment on column wisk.jobs.parallelism is
    'The default number of partitions. Unless the job gave a number, it is set when the job first starts.';
comment on column wisk.jobs.auto_parallelism is 'The job asked for as many partitions as the cluster has slots.';

create function wisk.live_slots(most_per_worker integer) returns integer language sql stable as $$
    select greatest(sum(least(slots, most_per_worker)), 1)::integer
    from wisk.workers where not draining and heartbeat_at + lease >= now();
$$;
comment on function wisk.live_slots is 'Internal: the task slots that a job could use now; at least 1.';

-- `enqueue` and `claim` each gain a last parameter. It has a default, so that workers of the earlier
-- release go on working while they are replaced.
drop function wisk.enqueue, wisk.claim;

create function wisk.enqueue(
    module text, args text[], name text, priority integer, timeout_secs bigint, memory_mb bigint,
    max_attempts bigint, seed bigint, labels jsonb, idempotency_key text, tenant text, retry_of bigint,
    parallelism text default null
) returns wisk.jobs language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_variable
declare
    job wisk.jobs;
    partitions bigint := substring(parallelism from '^[0-9]{1,10}$');
    fault text := case
        when array_ndims(args) > 1 then '`args` must be a flat list'
        when array_position(args, null) is not null then '`args` may not hold a null'
        when cardinality(args) > 10000 or octet_length(array_to_string(args, '')) > 1048576
            then 'a job may have 10,000 arguments, of 1 MiB in all'
        when length(name) > 1000 then '`name` may have 1,000 characters'
        when timeout_secs not between 1 and 4294967295 then '`timeout_secs` must be from 1 to 4294967295'
        when memory_mb not between 1 and 4294967295 then '`memory_mb` must be from 1 to 4294967295'
        when parallelism <> 'auto' and coalesce(partitions, 0) not between 1 and 2147483647
            then '`parallelism` must be `auto` or a number from 1 to 2147483647'
        when max_attempts not between 1 and 100 then '`max_attempts` must be from 1 to 100'
        when jsonb_typeof(labels) <> 'object' or labels @? 'strict $.* ? (@.type() != "string")'
            then '`labels` must be an object of strings'
        when octet_length(labels::text) > 16384 then '`labels` may have 16 KiB in all'
        when octet_length(idempotency_key) not between 1 and 255
            then 'an idempotency key must have from 1 to 255 bytes'
    end;
begin
    if fault is not null then
        perform wisk.refuse(422, 'invalid_request', fault);
    end if;
    loop
        if idempotency_key is not null then
            select * into job from wisk.jobs j where j.idempotency_key = idempotency_key and j.tenant = tenant;
            exit when found;
        end if;
        insert into wisk.jobs (
            tenant, name, module, args, labels, priority, timeout_secs, memory_mb, max_attempts, seed,
            idempotency_key, retry_of, parallelism, auto_parallelism
        ) values (
            tenant, name, wisk.find_module(tenant, module), coalesce(args, '{}'), coalesce(labels, '{}'),
            coalesce(priority, 0), timeout_secs, memory_mb, coalesce(max_attempts, 3),
            -- Small enough to survive a JSON parser that knows only doubles.
            coalesce(seed, (random() * 2 ^ 52)::bigint), idempotency_key, retry_of,
            partitions, parallelism is not distinct from 'auto'
        ) on conflict do nothing returning * into job;
        if found then
            perform wisk.check_queue_has_room(tenant, job.id);
            exit;
        end if;
    end loop;
    return job;
end $$;

-- Dropping it would fail if one of the user's own views or functions depends on it.
alter function wisk.submit rename to submit_without_parallelism;
comment on function wisk.submit_without_parallelism is
    'Internal: wisk.submit as it first was, for the views and functions that were bound to it.';

-- `anycompatible` takes both `parallelism => 16` and `parallelism => 'auto'`.
create function wisk.submit(
    digest text, args text[] default '{}', name text default null, priority integer default 0,
    timeout_secs bigint default null, memory_mb bigint default null, max_attempts integer default 3,
    seed bigint default null, labels jsonb default '{}', idempotency_key text default null,
    tenant text default 'default', parallelism anycompatible default null::text
) returns bigint language sql as $$
    select pg_notify('wisk', 'queue');
    select id from wisk.enqueue(
        digest, args, name, priority, timeout_secs, memory_mb, max_attempts, seed, labels, idempotency_key,
        tenant, null, parallelism::text);
$$;
comment on function wisk.submit is
    'Queues a job once the caller''s transaction commits, and returns its id. Takes a module''s digest or name.';

-- A null `default_parallelism` stands for `auto`.
create function wisk.claim(
    claimer text, wanted integer, room_mb bigint, default_mb bigint, ceiling_mb bigint,
    default_parallelism integer default 8
) returns table (job wisk.jobs, tenant_slots integer, compile_failure jsonb) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan as $$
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
                started_at = clock_timestamp(), error_code = null, error_message = null,
                parallelism = coalesce(
                    parallelism, case when not auto_parallelism then default_parallelism end,
                    wisk.live_slots(turn.max_slots))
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
