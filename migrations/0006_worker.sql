-- The functions are in runtime/service/src/store/functions, and are applied after the migrations.

alter table wisk.migrations add column checksum text, add column functions_checksum text;
comment on column wisk.migrations.checksum is 'Of the migration''s text, so that an edit is noticed.';
comment on column wisk.migrations.functions_checksum is 'In the latest row: of the functions as last applied.';

alter table wisk.jobs add column env jsonb, add column files jsonb;
comment on column wisk.jobs.env is 'The job''s environment variables, or null for none.';
comment on column wisk.jobs.files is 'The size of each attached file by its name, or null for none.';

-- Finds a job that fits in little memory, however many larger ones are ahead of it.
create index jobs_queued_by_size on wisk.jobs (tenant, coalesce(memory_mb, 0), priority desc, id)
    where state = 'queued';

create table wisk.job_files (
    job_id bigint not null references wisk.jobs on delete cascade,
    name text not null,
    tenant text not null,
    content bytea not null,
    primary key (job_id, name)
);
alter table wisk.job_files alter content set storage external;
create index on wisk.job_files (tenant);
comment on table wisk.job_files is 'Internal: the bytes of each attached file.';

alter table wisk.workers add column total_memory_mb bigint;
comment on column wisk.workers.total_memory_mb is 'Its --total-memory.';

alter table wisk.tenants
    add column max_module_mb integer constraint max_module_mb_is_a_size check (max_module_mb >= 0),
    add column max_file_mb integer constraint max_file_mb_is_a_size check (max_file_mb >= 0),
    add column max_scratch_mb integer constraint max_scratch_mb_is_a_size check (max_scratch_mb >= 0),
    add column max_request_rate integer constraint max_request_rate_is_positive check (max_request_rate > 0);
comment on column wisk.tenants.max_module_mb is 'Modules and attached files together.';
comment on column wisk.tenants.max_file_mb is 'Its folder of the data root.';
comment on column wisk.tenants.max_scratch_mb is 'Its jobs'' blocks on each worker''s disk.';
comment on column wisk.tenants.max_request_rate is 'Requests a second to each worker.';

-- A large result is stored piece by piece, before its job has succeeded.
create or replace view wisk.results as
select c.job_id, c.first_row + l.number - 1 as position, l.line::json as value
from wisk.result_chunks c, string_to_table(c.lines, E'\n') with ordinality l (line, number)
where exists (select from wisk.jobs where id = c.job_id and state = 'succeeded');

-- Whoever may store or read a module's bytes, such as the workers' role, may do so with attached files.
do $$
declare
    given record;
begin
    for given in
        select privilege_type, case grantee when 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(relacl) where oid = 'wisk.module_contents'::regclass and grantee <> relowner
    loop
        execute format('grant %s on wisk.job_files to %s', given.privilege_type, given.role);
    end loop;
end $$;
