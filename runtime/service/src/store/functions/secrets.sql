-- A tenant's secrets. Postgres sees only their names and ciphertexts.

create or replace function wisk.put_secret(owner text, secret text, key_id text, ciphertext bytea)
returns timestamptz language plpgsql as $$
begin
    -- Count only once the lock is held, so that no other new secret is missed.
    perform pg_advisory_xact_lock(hashtext('wisk.secrets'), hashtext(owner));
    if (select count(*) from wisk.tenant_secrets where tenant = owner and name <> secret) >= 1000 then
        perform wisk.refuse(403, 'tenant_ceiling', 'a tenant may have 1,000 secrets; delete some');
    end if;
    insert into wisk.tenant_secrets values (owner, secret, key_id, ciphertext, now())
    on conflict (tenant, name) do update
    set key_id = excluded.key_id, ciphertext = excluded.ciphertext, updated_at = now();
    return now();
end $$;
comment on function wisk.put_secret is 'Internal: stores what a worker has encrypted.';

create or replace function wisk.check_secrets(owner text, names text[], env jsonb) returns void language plpgsql as $$
declare
    wanted text;
begin
    if array_ndims(names) > 1 or cardinality(names) > 32 then
        perform wisk.refuse(422, 'invalid_request', '`secrets` must be a flat list of at most 32 names');
    end if;
    foreach wanted in array names loop
        if env ? wanted then
            perform wisk.refuse(422, 'invalid_request',
                format('`%s` names both a variable and a secret', left(wanted, 128)));
        elsif not exists (select from wisk.tenant_secrets where tenant = owner and name = wanted) then
            perform wisk.refuse(404, 'secret_not_found',
                format('there is no secret `%s`; store it with `wisk secrets put`', left(wanted, 128)));
        end if;
    end loop;
end $$;

create or replace function wisk.encrypted_secrets_of(job wisk.jobs) returns json language plpgsql stable as $$
begin
    return (
        select json_object_agg(name, json_build_object('key_id', key_id, 'ciphertext', encode(ciphertext, 'hex')))
        from wisk.tenant_secrets where tenant = job.tenant and name = any(job.secrets));
end $$;
comment on function wisk.encrypted_secrets_of is 'Internal: for the claim of a job.';
