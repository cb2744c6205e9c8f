-- Records a save before it commits, unless its attempt is over or its job is being cancelled.
-- Despite its released name, this is not the commit, and `committed_at` is the time of this record.

create or replace function wisk.commit_output(
    committer bigint, fence integer, number bigint, path text, format text, records bigint, bytes bigint,
    sample text, manifest text
) returns boolean language plpgsql set lock_timeout = '2s' as $$
declare
    job wisk.jobs;
begin
    select * into job from wisk.jobs where id = committer for no key update;
    if job.state = 'running' and job.run = fence and not job.cancel_requested then
        insert into wisk.outputs (job_id, ordinal, path, format, records, bytes, sample, manifest)
        values (job.id, number, path, format, records, bytes, sample::json, manifest::json)
        on conflict do nothing;
    end if;
    -- True too for a repeat whose first answer was lost.
    return exists (
        select from wisk.outputs o
        where o.job_id = committer and o.ordinal = number and o.manifest::text = commit_output.manifest);
end $$;
