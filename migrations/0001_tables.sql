create table wisk.settings (
    only_row boolean primary key default true constraint settings_has_one_row check (only_row),
    cluster_id text not null default left(gen_random_uuid()::text, 8),
    wanted_workers integer constraint wanted_workers_is_a_count check (wanted_workers >= 0),
    launcher text,
    launcher_expires_at timestamptz,
    keep_jobs interval default '30 days',
    keep_tasks interval default '7 days',
    keep_logs interval default '30 days',
    keep_modules interval default '30 days',
    gc_due_at timestamptz not null default now() + '1 hour',
    constraint retention_is_not_negative check (least(keep_jobs, keep_tasks, keep_logs, keep_modules) >= '0')
);
insert into wisk.settings default values;
comment on table wisk.settings is 'The settings that all workers share. One row.';
comment on column wisk.settings.cluster_id is 'Keeps apart the staged output of clusters that share a data root.';
comment on column wisk.settings.keep_jobs is 'How long a job is kept after it ends. Null is for ever, here and below.';
comment on column wisk.settings.keep_modules is 'How long after its upload a module with no name and no job is kept.';

create table wisk.secrets (name text primary key, value text not null);
insert into wisk.secrets values ('internal', gen_random_uuid()::text || gen_random_uuid()::text);
comment on table wisk.secrets is 'Internal: what workers show each other. Grant it to nobody.';

create table wisk.tenants (
    name text primary key constraint tenant_name_is_plain check (name ~ '^[a-z0-9][a-z0-9_-]{0,62}$'),
    max_running integer constraint max_running_is_a_count check (max_running >= 0),
    max_slots integer constraint max_slots_is_positive check (max_slots > 0),
    max_queued integer not null default 100000 constraint max_queued_is_a_count check (max_queued >= 0),
    max_priority integer not null default 0 constraint max_priority_is_not_negative check (max_priority >= 0),
    created_at timestamptz not null default now()
);
insert into wisk.tenants (name) values ('default');
comment on table wisk.tenants is 'Who owns jobs, modules and files, and their ceilings. Null is no ceiling.';
comment on column wisk.tenants.max_slots is 'Task slots on each worker.';
comment on column wisk.tenants.max_priority is 'The highest priority that counts against other tenants'' jobs.';

create table wisk.tokens (
    id bigint generated always as identity primary key,
    sha256 bytea not null unique,
    tenant text references wisk.tenants,
    created_at timestamptz not null default now(),
    revoked_at timestamptz
);
comment on table wisk.tokens is 'Hashes of API tokens. The cluster is open while this is empty, so revoked ones stay.';
comment on column wisk.tokens.tenant is 'Null for an operator''s token.';

create table wisk.modules (
    tenant text not null references wisk.tenants,
    digest text not null,
    bytes bigint not null,
    uploaded_at timestamptz not null default now(),
    compile_failure jsonb,
    primary key (tenant, digest)
);
comment on table wisk.modules is 'Uploaded WebAssembly modules.';
comment on column wisk.modules.digest is 'SHA-256, in hex.';
comment on column wisk.modules.compile_failure is 'The error, and the limits under which compiling failed.';

create table wisk.module_contents (
    tenant text not null,
    digest text not null,
    wasm bytea not null,
    primary key (tenant, digest),
    foreign key (tenant, digest) references wisk.modules on delete cascade
);
alter table wisk.module_contents alter wasm set storage external;
comment on table wisk.module_contents is 'Internal: the bytes of each module.';

create table wisk.module_names (
    tenant text not null,
    name text not null,
    digest text not null,
    primary key (tenant, name),
    foreign key (tenant, digest) references wisk.modules on delete cascade
);
create index on wisk.module_names (tenant, digest);
comment on table wisk.module_names is 'Names that stand for a module when a job is submitted.';

create table wisk.workers (
    id text primary key,
    address text not null,
    pid bigint not null,
    slots integer not null,
    drivers integer not null,
    draining boolean not null,
    running_drivers integer not null,
    running_tasks bigint not null,
    waiting_tasks bigint not null,
    block_memory_bytes bigint not null,
    block_disk_bytes bigint not null,
    room_mb bigint not null,
    default_memory_mb bigint not null,
    version text not null,
    internal_address text not null,
    lease interval not null,
    started_at timestamptz not null default now(),
    heartbeat_at timestamptz not null default now(),
    steady_since timestamptz not null default now()
) with (fillfactor = 30);
comment on table wisk.workers is 'Worker processes. A row goes when its worker stops or its lease runs out.';
comment on column wisk.workers.room_mb is 'The memory that another driver could have.';
comment on column wisk.workers.steady_since is 'Since when its heartbeats have had no gap.';

create table wisk.jobs (
    id bigint generated always as identity primary key,
    state text not null default 'queued'
        constraint state_is_known check (state in ('queued', 'running', 'succeeded', 'failed', 'cancelled')),
    attempt integer not null default 0,
    tenant text not null,
    name text,
    module text not null,
    args text[] not null,
    labels jsonb not null,
    priority integer not null,
    timeout_secs bigint,
    memory_mb bigint,
    max_attempts integer not null,
    seed bigint not null,
    idempotency_key text,
    retry_of bigint,
    worker text,
    cancel_requested boolean not null default false,
    error_code text,
    error_message text,
    tasks_done bigint not null default 0,
    tasks_total bigint not null default 0,
    counters jsonb not null default '{}',
    result_rows bigint,
    log_bytes bigint not null default 0,
    run_secs double precision not null default 0,
    task_secs double precision not null default 0,
    input_bytes bigint not null default 0,
    output_bytes bigint not null default 0,
    created_at timestamptz not null default now(),
    run_after timestamptz not null default now(),
    started_at timestamptz,
    finished_at timestamptz,
    run integer not null default 0,
    reports bigint not null default 0,
    constraint ended_job_has_a_time check ((finished_at is null) = (state in ('queued', 'running'))),
    constraint running_job_has_a_worker check (state <> 'running' or worker is not null)
) with (
    -- The queue's indexes fill with dead entries at the same rate however many jobs are kept.
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, vacuum_index_cleanup = on
);
create index jobs_queue on wisk.jobs (tenant, priority desc, id) where state = 'queued';
create index jobs_queued_by_age on wisk.jobs (tenant, id) where state = 'queued';
create index jobs_running on wisk.jobs (tenant) where state = 'running';
create index jobs_by_start on wisk.jobs (tenant, started_at) where started_at is not null;
create index jobs_by_tenant on wisk.jobs (tenant, id);
create unique index jobs_idempotency on wisk.jobs (idempotency_key, tenant) where idempotency_key is not null;
comment on table wisk.jobs is 'Submitted jobs. Add one with wisk.submit, and stop one with wisk.cancel.';
comment on column wisk.jobs.state is 'queued, running, succeeded, failed or cancelled.';
comment on column wisk.jobs.attempt is 'Counts from 1; 0 until the job first starts.';
comment on column wisk.jobs.module is 'The module''s digest.';
comment on column wisk.jobs.seed is 'An unsigned 64-bit number, in two''s complement.';
comment on column wisk.jobs.worker is 'The worker that runs, or last ran, the driver.';
comment on column wisk.jobs.error_message is 'Why the job failed or, while it is queued, why its last attempt did.';
comment on column wisk.jobs.run_secs is 'The time that a driver was held, over the attempts that have ended.';
comment on column wisk.jobs.task_secs is 'The time that task slots were held, over all attempts.';
comment on column wisk.jobs.run_after is 'When the back-off after a lost attempt ends.';
comment on column wisk.jobs.run is 'Internal: counts claims, and fences every write. It exceeds attempt after a drain.';
comment on column wisk.jobs.reports is 'Internal: the last report stored from this run, so that a repeat is ignored.';

create table wisk.action_reports (
    job_id bigint not null references wisk.jobs on delete cascade,
    id bigint not null,
    report json not null,
    primary key (job_id, id)
);
comment on table wisk.action_reports is 'Internal: what wisk.actions and wisk.stages show.';

create table wisk.tasks (
    job_id bigint not null references wisk.jobs on delete cascade,
    action_id bigint not null,
    stage_id bigint not null,
    partition bigint not null,
    attempt bigint not null,
    state text not null,
    worker text not null,
    speculative boolean not null,
    started_at timestamptz not null,
    finished_at timestamptz,
    run_micros bigint not null,
    records_in bigint not null,
    records_out bigint not null,
    input_bytes bigint not null,
    output_bytes bigint not null,
    shuffle_read_bytes bigint not null,
    shuffle_write_bytes bigint not null,
    spill_bytes bigint not null,
    error jsonb,
    primary key (job_id, stage_id, partition, attempt, action_id)
);
comment on table wisk.tasks is 'Each run of a task in a job''s latest attempt.';
comment on column wisk.tasks.attempt is 'Counts the runs of this partition from 1.';
comment on column wisk.tasks.state is 'running, succeeded, failed, cancelled or lost.';

create table wisk.result_chunks (
    job_id bigint not null references wisk.jobs on delete cascade,
    first_row bigint not null,
    lines text not null,
    primary key (job_id, first_row)
);
comment on table wisk.result_chunks is 'Internal: what wisk.results shows, as JSON Lines.';

create table wisk.logs (
    job_id bigint not null references wisk.jobs on delete cascade,
    position bigint not null,
    attempt integer not null,
    logged_at timestamptz not null default now(),
    text text not null,
    primary key (job_id, position)
);
comment on table wisk.logs is 'What jobs printed, in pieces.';
comment on column wisk.logs.position is 'The bytes of the job''s log before this piece.';

create table wisk.outputs (
    job_id bigint not null references wisk.jobs on delete cascade,
    ordinal bigint not null,
    path text not null,
    format text not null,
    records bigint not null,
    bytes bigint not null,
    sample json not null,
    committed_at timestamptz not null default now(),
    published_at timestamptz,
    manifest json not null,
    primary key (job_id, ordinal)
);
comment on table wisk.outputs is 'What each save committed. It is published even if the job goes no further.';
comment on column wisk.outputs.sample is 'The first 100 records.';

create table wisk.cleanups (
    job_id bigint not null,
    run integer not null,
    tenant text not null,
    tries integer not null default 0,
    due_at timestamptz not null,
    primary key (job_id, run)
);
create index on wisk.cleanups (due_at);
comment on table wisk.cleanups is 'Internal: runs that may have left output to publish or discard.';

create table wisk.deleted_usage (
    tenant text primary key,
    jobs bigint not null,
    run_secs double precision not null,
    task_secs double precision not null,
    input_bytes numeric not null,
    output_bytes numeric not null
);
comment on table wisk.deleted_usage is 'Internal: what deleted jobs add to wisk.usage.';

create function wisk.keep_usage() returns trigger language plpgsql as $$
begin
    insert into wisk.deleted_usage as kept
    select tenant, count(*), sum(run_secs), sum(task_secs), sum(input_bytes), sum(output_bytes)
    from deleted group by tenant order by tenant
    on conflict (tenant) do update set
        jobs = kept.jobs + excluded.jobs,
        run_secs = kept.run_secs + excluded.run_secs,
        task_secs = kept.task_secs + excluded.task_secs,
        input_bytes = kept.input_bytes + excluded.input_bytes,
        output_bytes = kept.output_bytes + excluded.output_bytes;
    return null;
end $$;
create trigger keep_usage after delete on wisk.jobs
    referencing old table as deleted for each statement execute function wisk.keep_usage();
