//! A save to a table in each mode, with each injury at each step.

use std::time::Instant;

use wisk_tests::table_saves::{Injury, MODES, STEPS, TableSaves};
use wisk_tests::{Postgres, Run, wait_until};

fn run_trial(injury: Injury) {
    let (mut saves, start) = (TableSaves::start(), Instant::now());
    for mode in MODES {
        STEPS.into_iter().for_each(|step| saves.check(mode, step, injury));
    }
    let count = MODES.len() * STEPS.len();
    println!("{injury:?}: {count} saves were whole and made once, in {:.0?}", start.elapsed());
}

#[test]
fn a_worker_is_killed_at_each_step() {
    run_trial(Injury::KillWorker);
}

#[test]
fn a_worker_is_frozen_at_each_step() {
    run_trial(Injury::FreezeWorker);
}

#[test]
fn the_database_crashes_at_each_step() {
    run_trial(Injury::CrashDatabase);
}

/// The driver's session holds up the `alter`, which holds up the next task. Postgres sees no deadlock.
#[test]
fn a_read_gives_way_to_a_waiting_alter_table() {
    let postgres = Postgres::start();
    let (sql, alterer) = (postgres.sql(), postgres.sql());
    sql.execute(
        "create table accounts as select generate_series(1, 4)::int8 as id;
        create view gated as select id, length(pg_advisory_xact_lock_shared(1)::text) as balance from accounts;
        select pg_advisory_lock(1)",
    );
    let waiting = |count| {
        let waits = "select count(*) from pg_locks where not granted";
        wait_until("a wait for a lock", || sql.value::<i64>(waits) == count);
    };
    let job = Run::new("tables").flags(["--slots", "1"]).args(["partitions", "gated", "id"]);
    let job = job.env("WISK_CONNECTION", format!("db={}", postgres.url()));
    std::thread::scope(|scope| {
        let job = scope.spawn(|| job.finish());
        waiting(1);
        scope.spawn(move || alterer.execute("alter table accounts add note text"));
        waiting(2);
        sql.execute("select pg_advisory_unlock(1)");
        job.join().unwrap().failure(1, &["(io,", "lock timeout"]);
    });
}
