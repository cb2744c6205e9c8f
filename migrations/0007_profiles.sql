alter table wisk.modules add column file_name text;
comment on column wisk.modules.file_name is 'The file that it was last uploaded from, for people to know it by.';

alter table wisk.jobs add column profile boolean not null default false;
comment on column wisk.jobs.profile is 'Whether its tasks are sampled.';

create table wisk.profiles (
    job_id bigint not null references wisk.jobs on delete cascade,
    run integer not null,
    id bigint not null,
    stage_id bigint not null,
    frames text[] not null,
    micros bigint not null,
    primary key (job_id, run, id)
);
comment on table wisk.profiles is 'Internal: the time that the tasks of each stage spent in each call stack.';
comment on column wisk.profiles.frames is 'The outermost call first.';

-- Each role may do with profiles what it may do with tasks.
do $$
declare
    statement text;
begin
    for statement in
        select format('grant %s on wisk.profiles to %s', string_agg(privilege_type, ', '),
            coalesce(nullif(grantee, 0)::regrole::text, 'public'))
        from aclexplode((select relacl from pg_class where oid = 'wisk.tasks'::regclass)) group by grantee
    loop
        execute statement;
    end loop;
end $$;
