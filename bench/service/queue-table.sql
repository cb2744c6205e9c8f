create table bare_jobs (id bigserial primary key, state text not null default 'queued');
create index on bare_jobs (id) where state = 'queued';
