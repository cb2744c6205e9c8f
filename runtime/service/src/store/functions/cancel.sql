-- Cancelling a job. The notification `cancel` makes the worker that runs the job stop it.

create or replace function wisk.cancel(id bigint) returns text language plpgsql as $$
declare
    job wisk.jobs;
begin
    select * into job from wisk.jobs j where j.id = cancel.id for no key update;
    if not found then
        perform wisk.refuse(404, 'not_found', format('there is no job %s', id));
    elsif job.state = 'queued' then
        update wisk.jobs j set
            state = 'cancelled', cancel_requested = true, finished_at = clock_timestamp(),
            error_code = 'cancelled', error_message = 'the job was cancelled'
        where j.id = job.id;
        perform pg_notify('wisk', 'ended ' || id);
        return 'cancelled';
    elsif job.state = 'running' and not job.cancel_requested then
        update wisk.jobs j set cancel_requested = true where j.id = job.id;
        perform pg_notify('wisk', 'cancel');
    end if;
    return job.state;
end $$;
comment on function wisk.cancel is
    'Cancels a job once the caller''s transaction commits, and returns its state. A running job stops soon after.';
