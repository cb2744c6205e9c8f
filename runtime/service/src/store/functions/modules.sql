-- Finding and deleting modules.

create or replace function wisk.find_module(owner text, reference text) returns text language plpgsql as $$
declare
    wanted text := lower(reference);
begin
    if length(reference) <> 64 then
        select digest into wanted from wisk.module_names where tenant = owner and name = reference;
    end if;
    -- The lock keeps the module until the caller's job is visible.
    perform from wisk.modules where tenant = owner and digest = wanted for key share;
    if not found then
        perform wisk.refuse(404, 'module_not_found',
            format('there is no module `%s`; upload it first', left(reference, 100)));
    end if;
    return wanted;
end $$;

create or replace function wisk.delete_module(owner text, reference text) returns void language plpgsql as $$
declare
    doomed text := wisk.find_module(owner, reference);
begin
    -- Deleting first waits for submissions under way, so the check sees them.
    delete from wisk.modules where tenant = owner and digest = doomed;
    if exists (select from wisk.jobs where state = 'queued' and tenant = owner and module = doomed)
        or exists (select from wisk.jobs where state = 'running' and tenant = owner and module = doomed)
    then
        perform wisk.refuse(409, 'module_in_use', 'a queued or running job uses the module; cancel it first');
    end if;
end $$;

create or replace function wisk.remove_unused_modules(keep interval) returns bigint language plpgsql as $$
declare
    unused record;
    removed bigint := 0;
begin
    for unused in
        select tenant, digest from wisk.modules m
        where now() - uploaded_at >= keep
            and not exists (select from wisk.module_names n where (n.tenant, n.digest) = (m.tenant, m.digest))
            and not exists (select from wisk.jobs j where (j.tenant, j.module) = (m.tenant, m.digest))
    loop
        begin
            perform wisk.delete_module(unused.tenant, unused.digest);
            removed := removed + 1;
        exception when sqlstate 'WK404' or sqlstate 'WK409' then
            -- It was deleted or used in the meantime.
            null;
        end;
    end loop;
    return removed;
end $$;
