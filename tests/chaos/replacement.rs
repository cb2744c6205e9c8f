//! Long jobs with default options, while every worker is replaced in turn.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use wisk_tests::*;

const WORKERS: usize = 3;
const BETWEEN_REPLACEMENTS: Duration = Duration::from_secs(8);

/// The jobs' tasks sleep, so `rounds` decides how long the jobs take on even the fastest machine.
fn replace_workers(signal: Signal, rounds: u64) {
    let tasks = 6 * rounds;
    let cluster = Cluster::start();
    let start = || (cluster.worker(&["--slots", "1"]), Instant::now());
    let mut workers: VecDeque<_> = (0..WORKERS).map(|_| start()).collect();
    let (sql, began) = (cluster.sql(), Instant::now());
    let jobs = [("long-loop", rounds), ("long-save", tasks)]
        .map(|(case, size)| cluster.client.submit("resumable", &[case, &size.to_string()]));

    let (mut replaced, mut longest_life) = (0, Duration::ZERO);
    let has_ended = || sql.value::<bool>("select bool_and(finished_at is not null) from wisk.jobs");
    while !has_ended() {
        assert!(replaced < 100, "the jobs make no progress");
        std::thread::sleep(BETWEEN_REPLACEMENTS);
        let (mut oldest, born) = workers.pop_front().unwrap();
        oldest.signal(signal);
        workers.push_back(start());
        oldest.wait();
        if sql.value("select bool_and(finished_at is null) from wisk.jobs") {
            (replaced, longest_life) = (replaced + 1, longest_life.max(born.elapsed()));
        }
    }

    let client = &workers[0].0.client;
    assert_eq!(client.result(jobs[0]), [100 * (0..rounds).sum::<u64>()]);
    assert_eq!(client.result(jobs[1]), [json!([tasks, (0..tasks).sum::<u64>()])]);
    let drivers: i64 = sql.value("select count(*) from wisk.attempts");
    println!(
        "{signal:?}: {replaced} workers replaced in {:.0?}, none older than {longest_life:.0?}; \
         the two jobs had {drivers} drivers",
        began.elapsed()
    );
    let shortest: f64 = sql
        .value("select min(extract(epoch from finished_at - created_at))::float8 from wisk.jobs");
    assert!(replaced >= 3 * WORKERS && shortest > longest_life.as_secs_f64());
}

#[test]
fn long_jobs_outlive_three_rolling_upgrades() {
    // A worker that drains takes longer to exit than one that is killed.
    replace_workers(Signal::TERM, 600);
}

#[test]
fn long_jobs_outlive_the_death_of_every_worker_three_times() {
    replace_workers(Signal::KILL, 200);
}
