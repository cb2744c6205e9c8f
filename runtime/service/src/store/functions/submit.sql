-- Adding a job. A new option needs a field in the type `job_request`, a line in `add_job`, a last
-- parameter in `submit`, and a place in the list in `put_schedule`.

create or replace function wisk.live_slots(most_per_worker integer) returns integer language sql stable as $$
    select greatest(sum(least(slots, most_per_worker)), 1)::integer
    from wisk.workers where not draining and heartbeat_at + lease >= now();
$$;
comment on function wisk.live_slots is 'Internal: the task slots that a job could use now; at least 1.';

create or replace function wisk.check_module_ceiling() returns trigger language plpgsql as $$
declare
    ceiling bigint := (select max_module_mb from wisk.tenants where name = new.tenant);
begin
    if ceiling is null then
        return null;
    end if;
    -- Sum only once the lock is held, so that no other upload is missed.
    perform pg_advisory_xact_lock(hashtext('wisk.modules'), hashtext(new.tenant));
    if ceiling << 20 < (select coalesce(sum(bytes), 0) from wisk.modules where tenant = new.tenant)
        + (select coalesce(sum(octet_length(content)), 0) from wisk.job_files where tenant = new.tenant)
    then
        perform wisk.refuse(403, 'tenant_ceiling', format(
            'tenant `%s` may store %s MiB of modules and attached files; delete modules, or jobs that have files',
            new.tenant, ceiling));
    end if;
    return null;
end $$;
create or replace trigger check_ceiling after insert on wisk.modules
    for each row execute function wisk.check_module_ceiling();
create or replace trigger check_ceiling after insert on wisk.job_files
    for each row execute function wisk.check_module_ceiling();

create or replace function wisk.check_queue_has_room(owner text, newest bigint) returns void language plpgsql as $$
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

create or replace function wisk.is_object_of_strings(value jsonb) returns boolean language sql immutable
return jsonb_typeof(value) = 'object' and not value @? 'strict $.* ? (@.type() != "string")';

create or replace function wisk.check_env(env jsonb) returns void language plpgsql as $$
declare
    fault text := case
        when not wisk.is_object_of_strings(env) then '`env` must be an object of strings'
        when (select count(*) > 1000 or sum(octet_length(key) + octet_length(value)) > 131072 from jsonb_each_text(env))
            then 'a job may have 1,000 variables, of 128 KiB in all'
        when exists (select from jsonb_object_keys(env) name where name = '' or name like '%=%')
            then 'a variable''s name may not be empty, or hold `=` or a NUL'
    end;
begin
    if fault is not null then
        perform wisk.refuse(422, 'invalid_request', fault);
    end if;
end $$;

create or replace function wisk.check_file_totals(count bigint, bytes bigint) returns void language plpgsql as $$
begin
    if bytes > 32 << 20 or count > 100 then
        perform wisk.refuse(422, 'invalid_request',
            'a job may have 100 attached files, of 32 MiB in all; put larger data in the data root');
    end if;
end $$;

-- Returns each file's size by its name.
create or replace function wisk.check_files(files jsonb) returns jsonb language plpgsql as $$
declare
    file record;
    sizes jsonb := '{}';
    total bigint := 0;
    count integer := 0;
begin
    if not wisk.is_object_of_strings(files) then
        perform wisk.refuse(422, 'invalid_request', '`files` must be an object of Base64 strings, by file name');
    end if;
    for file in select key as name, value from jsonb_each_text(files) loop
        if file.name in ('', '.', '..') or octet_length(file.name) > 255 or file.name like '%/%' then
            perform wisk.refuse(422, 'invalid_request', format(
                '`%s` cannot name an attached file: give a base name of at most 255 bytes, with no `/`',
                left(file.name, 100)));
        end if;
        begin
            sizes := sizes || jsonb_build_object(file.name, octet_length(decode(file.value, 'base64')));
        exception when invalid_parameter_value then
            perform wisk.refuse(422, 'invalid_request', format('the attached file `%s` is not in Base64', file.name));
        end;
        select total + (sizes -> file.name)::bigint, count + 1 into total, count;
        perform wisk.check_file_totals(count, total);
    end loop;
    return sizes;
end $$;

create or replace function wisk.add_job(
    request jsonb, claimer text default null, default_parallelism integer default null,
    out job wisk.jobs, out is_new boolean
) language plpgsql as $$
declare
    r wisk.job_request := jsonb_populate_record(null::wisk.job_request, request);
    partitions bigint;
    sizes jsonb;
    original record;
    submitted_name text;
    fault text;
begin
    partitions := substring(r.parallelism from '^[0-9]{1,10}$');
    fault := case
        when array_ndims(r.args) > 1 then '`args` must be a flat list'
        when array_position(r.args, null) is not null then '`args` may not hold a null'
        when cardinality(r.args) > 10000 or octet_length(array_to_string(r.args, '')) > 1048576
            then 'a job may have 10,000 arguments, of 1 MiB in all'
        when length(r.name) > 1000 then '`name` may have 1,000 characters'
        when r.timeout_secs not between 1 and 4294967295 then '`timeout_secs` must be from 1 to 4294967295'
        when r.memory_mb not between 1 and 4294967295 then '`memory_mb` must be from 1 to 4294967295'
        when r.parallelism <> 'auto' and coalesce(partitions, 0) not between 1 and 2147483647
            then '`parallelism` must be `auto` or a number from 1 to 2147483647'
        when r.max_attempts not between 1 and 100 then '`max_attempts` must be from 1 to 100'
        when not wisk.is_object_of_strings(r.labels) then '`labels` must be an object of strings'
        when octet_length(r.labels::text) > 16384 then '`labels` may have 16 KiB in all'
        when octet_length(r.idempotency_key) not between 1 and 255
            then 'an idempotency key must have from 1 to 255 bytes'
        when r.start_at < '1980-01-01Z' or r.start_at >= '3000-01-01Z' then '`start_at` must be in the years 1980 to 2999'
    end;
    if fault is not null then
        perform wisk.refuse(422, 'invalid_request', fault);
    end if;
    if r.env <> '{}' then
        perform wisk.check_env(r.env);
    end if;
    if r.files <> '{}' then
        sizes := wisk.check_files(r.files);
    end if;
    submitted_name := case when length(r.module) <> 64 then r.module end;
    if r.retry_of is not null then
        -- The lock keeps its files until they are copied.
        select module, module_name, env, secrets, files into original from wisk.jobs where id = r.retry_of for key share;
        if not found then
            perform wisk.refuse(404, 'not_found', format('there is no job %s', r.retry_of));
        end if;
        select coalesce(r.env, original.env), coalesce(r.secrets, original.secrets),
            coalesce(original.files || sizes, original.files, sizes),
            case when r.module = original.module then original.module_name else submitted_name end
        into r.env, r.secrets, sizes, submitted_name;
        perform wisk.check_file_totals(count(*), sum(value::bigint)::bigint) from jsonb_each_text(sizes);
    end if;
    if r.secrets <> '{}' then
        perform wisk.check_secrets(r.tenant, r.secrets, r.env);
    end if;
    if r.only_check then
        perform wisk.find_module(r.tenant, r.module);
        return;
    end if;
    if claimer is not null and partitions is null then
        partitions := case when r.parallelism is null then default_parallelism end;
        if partitions is null then
            partitions := wisk.live_slots((select max_slots from wisk.tenants where name = r.tenant));
        end if;
    end if;

    loop
        if r.idempotency_key is not null then
            select * into job from wisk.jobs where idempotency_key = r.idempotency_key and tenant = r.tenant;
            is_new := false;
            exit when found;
        end if;
        insert into wisk.jobs (
            tenant, name, module, args, labels, priority, timeout_secs, memory_mb, max_attempts, seed,
            idempotency_key, retry_of, parallelism, auto_parallelism, env, files, profile,
            module_name, secrets, start_at, schedule, scheduled_for, held, log_bytes,
            state, attempt, run, worker, started_at
        ) values (
            r.tenant, coalesce(r.name, submitted_name), wisk.find_module(r.tenant, r.module),
            coalesce(r.args, '{}'), coalesce(r.labels, '{}'),
            coalesce(r.priority, 0), r.timeout_secs, r.memory_mb, coalesce(r.max_attempts, 3),
            -- Small enough to survive a JSON parser that knows only doubles.
            coalesce(r.seed, (random() * 2 ^ 52)::bigint), r.idempotency_key, r.retry_of,
            partitions, r.parallelism is not distinct from 'auto', nullif(r.env, '{}'), sizes, r.profile is true,
            submitted_name, nullif(r.secrets, '{}'), r.start_at, r.schedule, r.scheduled_for,
            (r.held or r.start_at > now()) is true, coalesce(octet_length(r.log), 0),
            case when claimer is null then 'queued' else 'running' end, num_nonnulls(claimer), num_nonnulls(claimer),
            claimer, case when claimer is not null then clock_timestamp() end
        ) on conflict do nothing returning * into job;
        is_new := found;
        exit when is_new;
    end loop;

    if is_new and job.state = 'queued' then
        perform wisk.check_queue_has_room(job.tenant, job.id);
    end if;
    if is_new and r.log is not null then
        insert into wisk.logs (job_id, position, attempt, text) values (job.id, 0, 0, r.log);
    end if;
    if is_new and sizes is not null then
        insert into wisk.job_files
        select job.id, name, job.tenant, content from wisk.job_files
        where job_id = r.retry_of and (r.files ? name) is not true
        union all
        select job.id, key, job.tenant, decode(value, 'base64') from jsonb_each_text(r.files);
    end if;
end $$;
comment on function wisk.add_job is
    'Internal: queues a job or, with a claimer, adds it as already running there. A known idempotency key adds none.';

-- An earlier `submit` with fewer parameters would make calls ambiguous. Dropping it would fail if one
-- of the user's own views or functions depends on it, so it gets another name.
do $$
declare
    earlier record;
begin
    for earlier in
        select oid::regprocedure as signature, pronargs from pg_proc
        where pronamespace = 'wisk'::regnamespace and proname = 'submit' and proargnames[pronargs] <> 'start_at'
    loop
        execute format('comment on function %s is %L', earlier.signature,
            'Internal: an earlier wisk.submit, for the views and functions that were bound to it.');
        execute format('alter function %s rename to %I', earlier.signature, 'submit_' || earlier.pronargs);
    end loop;
end $$;

-- `anycompatible` takes both `parallelism => 16` and `parallelism => 'auto'`. The block above names the
-- last parameter.
create or replace function wisk.submit(
    digest text, args text[] default '{}', name text default null, priority integer default 0,
    timeout_secs bigint default null, memory_mb bigint default null, max_attempts integer default 3,
    seed bigint default null, labels jsonb default '{}', idempotency_key text default null,
    tenant text default 'default', parallelism anycompatible default null::text,
    env jsonb default null, files jsonb default null, profile boolean default false,
    secrets text[] default null, start_at timestamptz default null
) returns bigint language sql as $$
    select pg_notify('wisk', 'queue');
    select (job).id from wisk.add_job(jsonb_build_object(
        'module', digest, 'args', args, 'name', name, 'priority', priority, 'timeout_secs', timeout_secs,
        'memory_mb', memory_mb, 'max_attempts', max_attempts, 'seed', seed, 'labels', labels,
        'idempotency_key', idempotency_key, 'tenant', tenant, 'parallelism', parallelism::text,
        'env', env, 'files', files, 'profile', profile, 'secrets', secrets, 'start_at', start_at));
$$;
comment on function wisk.submit is
    'Queues a job once the caller''s transaction commits, and returns its id. Takes a module''s digest or name.';

create or replace function wisk.enqueue(
    module text, args text[], name text, priority integer, timeout_secs bigint, memory_mb bigint,
    max_attempts bigint, seed bigint, labels jsonb, idempotency_key text, tenant text, retry_of bigint,
    parallelism text default null
) returns wisk.jobs language sql as $$
    select job from wisk.add_job(jsonb_build_object(
        'module', module, 'args', args, 'name', name, 'priority', priority, 'timeout_secs', timeout_secs,
        'memory_mb', memory_mb, 'max_attempts', max_attempts, 'seed', seed, 'labels', labels,
        'idempotency_key', idempotency_key, 'tenant', tenant, 'retry_of', retry_of, 'parallelism', parallelism));
$$;
comment on function wisk.enqueue is 'Internal: for workers of version 0.1, while they are replaced.';
