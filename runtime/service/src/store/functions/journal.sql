-- A job's journal. Each write returns false if the run is over, and then changes nothing.

create or replace function wisk.register_journal(owner bigint, fence integer)
returns boolean language plpgsql set lock_timeout = '2s' as $$
declare
    job_tenant text;
begin
    -- The lock keeps the run from ending before the caller's write commits.
    select tenant into job_tenant from wisk.jobs where id = owner and state = 'running' and run = fence for share;
    if not found then
        return false;
    end if;
    insert into wisk.journals (job_id, tenant) values (owner, job_tenant) on conflict do nothing;
    return true;
end $$;
comment on function wisk.register_journal is 'Internal: makes sure that the job''s journal is removed when the job ends.';

create or replace function wisk.append_journal(owner bigint, fence integer, place bigint, segment bytea, has_new_work boolean)
returns boolean language plpgsql as $$
begin
    if not wisk.register_journal(owner, fence) then
        return false;
    end if;
    -- A repeat whose first answer was lost finds its place taken, and does nothing.
    update wisk.journals set segments = place + 1, new_work_run = case when has_new_work then fence else new_work_run end
    where job_id = owner and segments = place;
    if found then
        insert into wisk.journal_segments values (owner, place, segment)
        on conflict (job_id, position) do update set content = excluded.content;
    end if;
    return true;
end $$;
comment on function wisk.append_journal is 'Internal: stores the journal''s next segment.';

create or replace function wisk.truncate_journal(owner bigint, fence integer, kept bigint)
returns boolean language plpgsql set lock_timeout = '2s' as $$
begin
    perform from wisk.jobs where id = owner and state = 'running' and run = fence for share;
    if not found then
        return false;
    end if;
    -- The rows of later segments are overwritten, or go with the journal.
    update wisk.journals set segments = least(segments, kept), new_work_run = case when kept > 0 then new_work_run end
    where job_id = owner;
    return true;
end $$;
comment on function wisk.truncate_journal is 'Internal: forgets all but the first segments.';

create or replace function wisk.remove_ended_journal() returns boolean language plpgsql as $$
declare
    journal wisk.journals;
begin
    select * into journal from wisk.journals n
    where not exists (select from wisk.jobs where id = n.job_id and finished_at is null)
    limit 1 for update skip locked;
    if not found then
        return false;
    end if;
    delete from wisk.journal_segments where job_id = journal.job_id
        and position = any(array(select position from wisk.journal_segments where job_id = journal.job_id limit 64));
    if not exists (select from wisk.journal_segments where job_id = journal.job_id) then
        -- No run has the number 0, so that staging folder is the journal's.
        insert into wisk.cleanups (job_id, run, tenant, due_at)
        select journal.job_id, unnest(journal.staged_runs || 0), journal.tenant, now() on conflict do nothing;
        delete from wisk.journals where job_id = journal.job_id;
    end if;
    return true;
end $$;
comment on function wisk.remove_ended_journal is
    'Internal: removes part of the journal of a job that has ended, and says whether it found any.';
