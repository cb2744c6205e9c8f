-- For pgbench: the least that a job costs a queue in Postgres, as three commits.
insert into bare_jobs default values;

with claimed as (
    update bare_jobs set state = 'running'
    where id = (select id from bare_jobs where state = 'queued' order by id limit 1 for update skip locked)
    returning id
)
select coalesce(max(id), 0) as id from claimed \gset

update bare_jobs set state = 'succeeded' where id = :id;
