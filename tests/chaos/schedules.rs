//! Schedules through real minutes, with a fault as each minute begins.

use std::thread::sleep;
use std::time::Duration;

use wisk_tests::*;

const SCHEDULES: i64 = 30;
const FLAGS: [&str; 2] = ["--lease-secs", "3"];

fn wait_for_second(sql: &Sql, second: u32) {
    let reached = format!("select floor(extract(second from clock_timestamp())) = {second}");
    wait_until("the next minute", || sql.value(&reached));
}

/// Returns once some of a new minute's ticks have their jobs, and most likely not all.
fn wait_for_first_tick(sql: &Sql) {
    wait_for_second(sql, 59);
    let minute: String = sql.value("select date_trunc('minute', now() + '30 seconds')::text");
    let ticked = format!("select exists (select from wisk.jobs where scheduled_for >= '{minute}')");
    wait_until("a tick", || (0..200).any(|_| sql.value(&ticked)));
}

#[test]
fn no_tick_is_missed_or_doubled_through_kills_a_freeze_and_postgres_restarts() {
    let mut cluster = Cluster::start();
    let mut workers = [(); 3].map(|()| cluster.worker(&FLAGS));
    let digest = cluster.client.upload("puppet");
    let mut sql = cluster.sql();
    sql.execute(&format!(
        "select wisk.put_schedule('s' || n, '* * * * *', '{digest}', array['echo', '{{{{time}}}}'],
            overlap => case n % 2 when 0 then 'wait' else 'allow' end, options => '{{\"max_attempts\": 20}}')
        from generate_series(1, {SCHEDULES}) n;
        create table started as select name, ticked_through from wisk.schedules"
    ));

    wait_for_first_tick(&sql);
    workers[0].kill();
    workers[1].kill();
    workers[0] = cluster.worker(&FLAGS);
    workers[1] = cluster.worker(&FLAGS);

    wait_for_first_tick(&sql);
    workers[2].freeze();
    cluster.postgres.restart();
    sql = cluster.sql();

    // The frozen worker wakes with what it had read a minute before.
    wait_for_first_tick(&sql);
    workers[2].thaw();

    // A whole tick passes with no database and no worker.
    wait_for_second(&sql, 55);
    workers.iter_mut().for_each(|worker| worker.kill());
    cluster.postgres.stop();
    sleep(Duration::from_secs(10));
    cluster.postgres.resume();
    let (_workers, sql) = ([(); 3].map(|()| cluster.worker(&FLAGS)), cluster.sql());

    let count = |rows: &str| sql.value::<i64>(&format!("select count(*) from {rows}"));
    wait_until("every due tick", || {
        count("wisk.schedules where next_tick_at > now()") == SCHEDULES
    });
    sql.execute("create table ended as select name, next_tick_at from wisk.schedules");
    sql.execute("select wisk.pause_schedule(name) from wisk.schedules");
    wait_until("every job", || count("wisk.jobs where finished_at is null") == 0);
    let ticks = "(select name, tick from started join ended using (name), generate_series(
        date_trunc('minute', ticked_through) + '1 minute', next_tick_at - interval '1 minute', '1 minute') tick) t";
    let wrong = sql.rows(&format!(
        "select name, tick, array_agg(id) as jobs from {ticks}
        left join (select id, schedule, scheduled_for from wisk.jobs) j on (schedule, scheduled_for) = (name, tick)
        group by 1, 2 having count(id) <> 1"
    ));
    assert_eq!(wrong, [] as [Value; 0]);
    assert!(count(ticks) >= 4 * SCHEDULES);
    let right = "wisk.jobs join wisk.results on job_id = id where (value #>> '{}')::timestamptz = scheduled_for";
    assert_eq!(count(right), count("wisk.jobs"));
    assert_eq!(count("wisk.jobs where created_at < scheduled_for"), 0);
    let overlapping = "wisk.jobs a join wisk.jobs b using (schedule) join wisk.schedules s on s.name = schedule
        where overlap = 'wait' and a.scheduled_for < b.scheduled_for and b.started_at < a.finished_at";
    assert_eq!(count(overlapping), 0);
    println!(
        "{} ticks, {} jobs, {} with a second attempt",
        count(ticks),
        count("wisk.jobs"),
        count("wisk.jobs where attempt > 1")
    );
}
