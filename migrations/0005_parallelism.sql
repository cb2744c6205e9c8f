-- Jobs that exist already were split in 8, and their later attempts and retries must be too.
alter table wisk.jobs
    add column parallelism integer default 8 constraint parallelism_is_positive check (parallelism > 0),
    add column auto_parallelism boolean not null default false;
alter table wisk.jobs alter column parallelism drop default;
comment on column wisk.jobs.parallelism is
    'The default number of partitions. Unless the job gave a number, it is set when the job first starts.';
comment on column wisk.jobs.auto_parallelism is 'The job asked for as many partitions as the cluster has slots.';

-- Each gains a last parameter when the functions are applied.
drop function wisk.enqueue, wisk.claim;
