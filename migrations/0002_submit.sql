-- Every change of state is one call of one function. So it costs one round trip, a frozen client
-- holds no lock, and plans are cached even behind a pooler that forgets prepared statements.

-- The SQLSTATE carries an HTTP status, and the detail carries wisk's error code.
create function wisk.refuse(status integer, code text, message text) returns void language plpgsql as $$
begin
    raise exception using errcode = 'WK' || status, detail = code, message = message;
end $$;

create function wisk.find_module(owner text, reference text) returns text language plpgsql as $$
declare
    wanted text := lower(reference);
begin
    if length(reference) <> 64 then
        select digest into wanted from wisk.module_names where tenant = owner and name = reference;
    end if;
    -- The lock keeps the module until the caller's job is visible.
    perform from wisk.modules where tenant = owner and digest = wanted for key share;
    if not found then
        perform wisk.refuse(404, 'module_not_found',
            format('there is no module `%s`; upload it first', left(reference, 100)));
    end if;
    return wanted;
end $$;

create function wisk.check_queue_has_room(owner text, newest bigint) returns void language plpgsql as $$
declare
    ceiling integer := (select max_queued from wisk.tenants where name = owner);
    oldest bigint := (select id from wisk.jobs where state = 'queued' and tenant = owner order by id limit 1);
begin
    -- The span of ids bounds the count, and costs nothing to find.
    if newest - oldest >= ceiling then
        if (select count(*) from wisk.jobs where state = 'queued' and tenant = owner) > ceiling then
            perform wisk.refuse(429, 'queue_full',
                format('tenant `%s` may have %s queued jobs; wait for some, or cancel some', owner, ceiling));
        end if;
    end if;
end $$;

create function wisk.enqueue(
    module text, args text[], name text, priority integer, timeout_secs bigint, memory_mb bigint,
    max_attempts bigint, seed bigint, labels jsonb, idempotency_key text, tenant text, retry_of bigint
) returns wisk.jobs language plpgsql as $$
#variable_conflict use_variable
declare
    job wisk.jobs;
    fault text := case
        when array_ndims(args) > 1 then '`args` must be a flat list'
        when array_position(args, null) is not null then '`args` may not hold a null'
        when cardinality(args) > 10000 or octet_length(array_to_string(args, '')) > 1048576
            then 'a job may have 10,000 arguments, of 1 MiB in all'
        when length(name) > 1000 then '`name` may have 1,000 characters'
        when timeout_secs not between 1 and 4294967295 then '`timeout_secs` must be from 1 to 4294967295'
        when memory_mb not between 1 and 4294967295 then '`memory_mb` must be from 1 to 4294967295'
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
            idempotency_key, retry_of
        ) values (
            tenant, name, wisk.find_module(tenant, module), coalesce(args, '{}'), coalesce(labels, '{}'),
            coalesce(priority, 0), timeout_secs, memory_mb, coalesce(max_attempts, 3),
            -- Small enough to survive a JSON parser that knows only doubles.
            coalesce(seed, (random() * 2 ^ 52)::bigint), idempotency_key, retry_of
        ) on conflict do nothing returning * into job;
        if found then
            perform wisk.check_queue_has_room(tenant, job.id);
            exit;
        end if;
    end loop;
    return job;
end $$;

create function wisk.submit(
    digest text, args text[] default '{}', name text default null, priority integer default 0,
    timeout_secs bigint default null, memory_mb bigint default null, max_attempts integer default 3,
    seed bigint default null, labels jsonb default '{}', idempotency_key text default null,
    tenant text default 'default'
) returns bigint language sql as $$
    select pg_notify('wisk', 'queue');
    select id from wisk.enqueue(
        digest, args, name, priority, timeout_secs, memory_mb, max_attempts, seed, labels, idempotency_key,
        tenant, null);
$$;
comment on function wisk.submit is
    'Queues a job once the caller''s transaction commits, and returns its id. Takes a module''s digest or name.';

create function wisk.cancel(id bigint) returns text language plpgsql as $$
declare
    job wisk.jobs;
begin
    select * into job from wisk.jobs j where j.id = cancel.id for no key update;
    if not found then
        perform wisk.refuse(404, 'not_found', format('there is no job %s', id));
    elsif job.state = 'queued' then
        update wisk.jobs j set
            state = 'cancelled', cancel_requested = true, finished_at = clock_timestamp(),
            error_code = 'cancelled', error_message = 'the job was cancelled'
        where j.id = job.id;
        perform pg_notify('wisk', 'ended ' || id);
        return 'cancelled';
    elsif job.state = 'running' and not job.cancel_requested then
        update wisk.jobs j set cancel_requested = true where j.id = job.id;
        perform pg_notify('wisk', 'cancel');
    end if;
    return job.state;
end $$;
comment on function wisk.cancel is
    'Cancels a job once the caller''s transaction commits, and returns its state. A running job stops soon after.';

create function wisk.delete_module(owner text, reference text) returns void language plpgsql as $$
declare
    doomed text := wisk.find_module(owner, reference);
begin
    -- Deleting first waits for submissions under way, so the check sees them.
    delete from wisk.modules where tenant = owner and digest = doomed;
    if exists (select from wisk.jobs where state = 'queued' and tenant = owner and module = doomed)
        or exists (select from wisk.jobs where state = 'running' and tenant = owner and module = doomed)
    then
        perform wisk.refuse(409, 'module_in_use', 'a queued or running job uses the module; cancel it first');
    end if;
end $$;

create function wisk.remove_unused_modules(keep interval) returns bigint language plpgsql as $$
declare
    unused record;
    removed bigint := 0;
begin
    for unused in
        select tenant, digest from wisk.modules m
        where now() - uploaded_at >= keep
            and not exists (select from wisk.module_names n where (n.tenant, n.digest) = (m.tenant, m.digest))
            and not exists (select from wisk.jobs j where (j.tenant, j.module) = (m.tenant, m.digest))
    loop
        begin
            perform wisk.delete_module(unused.tenant, unused.digest);
            removed := removed + 1;
        exception when sqlstate 'WK404' or sqlstate 'WK409' then
            -- It was deleted or used in the meantime.
            null;
        end;
    end loop;
    return removed;
end $$;
