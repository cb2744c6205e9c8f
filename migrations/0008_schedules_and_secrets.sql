alter table wisk.jobs
    add column module_name text,
    add column secrets text[],
    add column start_at timestamptz,
    add column schedule text,
    add column scheduled_for timestamptz,
    add column held boolean not null default false;
comment on column wisk.jobs.module_name is 'The name that its module was submitted by, if any.';
comment on column wisk.jobs.secrets is 'The names of the secrets that it gets as variables, or null for none.';
comment on column wisk.jobs.start_at is 'The job does not start before this time.';
comment on column wisk.jobs.schedule is 'The name of the schedule that made it, if any.';
comment on column wisk.jobs.scheduled_for is 'The tick of that schedule.';
comment on column wisk.jobs.held is 'It waits for its start time, or for an earlier job of its schedule.';

-- The same rules in a shorter form, since Postgres reads them anew for each statement that writes a job.
alter table wisk.jobs
    drop constraint state_is_known,
    add constraint state_is_known check (state = any('{queued,running,succeeded,failed,cancelled}')),
    drop constraint ended_job_has_a_time,
    add constraint ended_job_has_a_time check ((finished_at is null) = (state = any('{queued,running}')));

-- With a type of its own, a request is read by an expression, which costs less than a query.
create type wisk.job_request as (
    tenant text, module text, args text[], name text, priority integer, timeout_secs bigint, memory_mb bigint,
    max_attempts bigint, seed bigint, labels jsonb, idempotency_key text, retry_of bigint, parallelism text,
    env jsonb, files jsonb, profile boolean, secrets text[], start_at timestamptz, log text,
    schedule text, scheduled_for timestamptz, held boolean, only_check boolean);
comment on type wisk.job_request is 'Internal: what wisk.add_job takes as JSON.';

-- A claim must not have to step over jobs that are held, however many there are.
drop index wisk.jobs_queue, wisk.jobs_queued_by_size;
create index jobs_queue on wisk.jobs (tenant, priority desc, id) where state = 'queued' and not held;
create index jobs_queued_by_size on wisk.jobs (tenant, coalesce(memory_mb, 0), priority desc, id)
    where state = 'queued' and not held;
create index jobs_held_until on wisk.jobs (start_at) where held and finished_at is null and schedule is null;
create index jobs_of_schedule on wisk.jobs (held, tenant, schedule, scheduled_for, id)
    where schedule is not null and finished_at is null;

create table wisk.tenant_secrets (
    tenant text not null references wisk.tenants,
    name text not null,
    key_id text not null,
    ciphertext bytea not null,
    updated_at timestamptz not null default now(),
    primary key (tenant, name)
);
comment on table wisk.tenant_secrets is 'Internal: each secret, encrypted with a key that only workers have.';
comment on column wisk.tenant_secrets.key_id is 'The start of the SHA-256 of that key.';

create table wisk.schedules (
    tenant text not null references wisk.tenants,
    name text not null,
    cron text not null,
    time_zone text not null,
    overlap text not null constraint overlap_is_known check (overlap in ('wait', 'skip', 'allow')),
    catch_up text not null constraint catch_up_is_known check (catch_up in ('all', 'latest')),
    paused boolean not null default false,
    job jsonb not null,
    next_tick_at timestamptz,
    last_job_id bigint,
    error text,
    updated_at timestamptz not null default clock_timestamp(),
    ticked_through timestamptz not null default clock_timestamp(),
    check_at timestamptz not null default now(),
    primary key (tenant, name)
);
create index on wisk.schedules (check_at) where not paused;
comment on table wisk.schedules is 'Jobs that repeat. Add or change one with wisk.put_schedule.';
comment on column wisk.schedules.job is 'The job that each tick submits, as the HTTP API takes it.';
comment on column wisk.schedules.next_tick_at is 'Null while it is paused, and until a worker has read it.';
comment on column wisk.schedules.error is 'Why a tick has no job yet, or why a backfill stopped.';
comment on column wisk.schedules.ticked_through is 'Internal: no tick up to this time is still to be submitted.';
comment on column wisk.schedules.check_at is 'Internal: when a worker should next look at it.';

create table wisk.backfills (
    id bigint generated always as identity primary key,
    tenant text not null,
    schedule text not null,
    first_at timestamptz not null,
    last_at timestamptz not null,
    rerun boolean not null,
    foreign key (tenant, schedule) references wisk.schedules on delete cascade
);
comment on table wisk.backfills is 'Calls of wisk.backfill whose jobs no worker has submitted yet.';

-- Each role may do with a new table what it may do with the older one that is most like it.
do $$
declare
    statement text;
begin
    for statement in
        select format('grant %s on wisk.%I to %s', privilege_type, new_table,
            coalesce(nullif(grantee, 0)::regrole::text, 'public'))
        from (values ('tenant_secrets', 'wisk.module_contents'), ('schedules', 'wisk.jobs'), ('backfills', 'wisk.jobs'))
            tables (new_table, model),
            aclexplode((select relacl from pg_class where oid = model::regclass))
    loop
        execute statement;
    end loop;
end $$;
