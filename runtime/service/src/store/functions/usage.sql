-- Keeps the totals of deleted jobs for the view wisk.usage.

create or replace function wisk.keep_usage() returns trigger language plpgsql as $$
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
