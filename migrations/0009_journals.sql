alter table wisk.jobs
    add column replayed_actions bigint not null default 0,
    add column uncounted_attempts integer not null default 0,
    add column earlier_attempts jsonb;
comment on column wisk.jobs.replayed_actions is 'How many actions the latest attempt took from the job''s journal.';
comment on column wisk.jobs.uncounted_attempts is 'Lost attempts that finished new work, and so did not use up max_attempts.';
comment on column wisk.jobs.earlier_attempts is 'Internal: what wisk.attempts shows of the attempts before the latest.';

-- It has no foreign key, since its files must be removed even if the job is deleted first.
create table wisk.journals (
    job_id bigint primary key,
    tenant text not null,
    segments bigint not null default 0,
    new_work_run integer,
    staged_runs integer[] not null default '{}'
) with (fillfactor = 30);
comment on table wisk.journals is 'Internal: the jobs that a new attempt can resume. A row goes soon after its job ends.';
comment on column wisk.journals.new_work_run is 'The last run that recorded work which no earlier one had finished.';
comment on column wisk.journals.staged_runs is 'Runs whose staged output is kept, since the journal may name it.';

create table wisk.journal_segments (
    job_id bigint not null references wisk.journals,
    position bigint not null,
    content bytea not null,
    primary key (job_id, position)
);
comment on table wisk.journal_segments is 'Internal: what each job''s driver was told. It holds the job''s data.';

create or replace view wisk.actions as
select r.job_id, r.id, a.name, a.site, a.state, json_array_length(a.stages) as stages,
    wisk.time_of(a.started_ms) as started_at, wisk.time_of(a.finished_ms) as finished_at, a.error,
    coalesce(a.replayed, false) as replayed
from wisk.action_reports r, json_to_record(r.report) a (
    name text, site text, state text, started_ms numeric, finished_ms numeric, error jsonb, stages json,
    replayed boolean);
comment on column wisk.actions.replayed is 'An earlier attempt finished it, and this one took its result from the journal.';

create view wisk.attempts as
select j.id as job_id, a.* from wisk.jobs j, jsonb_to_recordset(j.earlier_attempts) a (
    attempt integer, worker text, started_at timestamptz, finished_at timestamptz, replayed_actions bigint,
    outcome text)
union all
select id, attempt, worker, started_at, finished_at, replayed_actions, state from wisk.jobs where worker is not null;
comment on view wisk.attempts is 'Each time that a job''s driver started. One that is handed back keeps its number.';
comment on column wisk.attempts.replayed_actions is 'Also the id of the action at which it began to run tasks.';
comment on column wisk.attempts.outcome is 'lost or handed_back; for the latest, the job''s state.';

-- The workers' role may write journals if it may write cleanups, and whoever reads jobs may read attempts.
do $$
declare
    given record;
begin
    for given in
        select privilege_type, case grantee when 0 then 'public' else grantee::regrole::text end as role, target
        from (values ('wisk.cleanups', 'wisk.journals, wisk.journal_segments'), ('wisk.jobs', 'wisk.attempts'))
            pairs (model, target), pg_class, aclexplode(relacl)
        where oid = model::regclass and grantee <> relowner
    loop
        execute format('grant %s on %s to %s', given.privilege_type, given.target, given.role);
    end loop;
end $$;
