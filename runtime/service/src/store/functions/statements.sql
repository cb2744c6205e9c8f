-- How the other functions are called and planned.

create or replace function wisk.expect_statement(is_expected boolean) returns boolean language plpgsql stable as $$
begin
    if not is_expected then
        raise invalid_sql_statement_name using message = 'the prepared statement is another client''s';
    end if;
    return true;
end $$;
comment on function wisk.expect_statement is 'Internal: notices a pooler that mixes up prepared statements.';

-- A queue swings between empty and huge faster than its statistics follow, and a plan made for an
-- empty table would read all of it. These functions, and those that they call, must always walk their
-- indexes.
do $$
declare
    name text;
begin
    foreach name in array array[
        'add_job', 'submit_and_claim', 'claim', 'report', 'report_all', 'store_result_piece', 'discard_result_pieces',
        'register_journal', 'append_journal', 'truncate_journal',
        'add_tick_jobs', 'release_held_jobs', 'why_waiting'
    ] loop
        execute format(
            'alter function wisk.%I set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
             set jit = off set plan_cache_mode = force_generic_plan', name);
    end loop;
end $$;
