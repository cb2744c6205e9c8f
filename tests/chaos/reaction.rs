//! How soon the cluster reacts, with its default lease.

use std::time::{Duration, Instant};

use wisk_tests::*;

const MODES: [(&str, &[&str]); 2] = [("with NOTIFY", &[]), ("without NOTIFY", &["--poll-only"])];

/// Prints the median and the longest of the times that `trial` gives.
fn measure(what: &str, trials: usize, mut trial: impl FnMut() -> Duration) {
    let mut times: Vec<_> = (0..trials).map(|_| trial()).collect();
    times.sort();
    println!(
        "{what}: median {:.2?}, longest {:.2?} of {trials}",
        times[trials / 2],
        times[trials - 1]
    );
}

/// From just before `cause` until `effect` is seen.
fn time(cause: impl FnOnce(), mut effect: impl FnMut() -> bool) -> Duration {
    // Otherwise each trial would meet the workers' timers at the same point.
    std::thread::sleep(Duration::from_millis(rand::random_range(0..1000)));
    let start = Instant::now();
    cause();
    while !effect() {
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(5));
    }
    start.elapsed()
}

#[test]
fn a_killed_drivers_job_runs_again() {
    for (mode, flags) in MODES {
        let (fleet, flags) = (Fleet::start(), [flags, &["--lease-secs", "5"]].concat());
        let mut owner = fleet.driver(&flags, &["map"]);
        measure(&format!("from SIGKILL to the next attempt, {mode}"), 5, || {
            let job = fleet.submit("sums", 2);
            job.wait_for_run(&owner, 0, "running");
            let heir = fleet.driver(&flags, &["map"]);
            let took = time(|| owner.process.kill(), || job.get("attempt") == 2);
            owner = heir;
            owner.open("map");
            job.assert_right();
            owner.close("map");
            took
        });
    }
}

#[test]
fn a_cancel_stops_spinning_tasks_on_every_worker() {
    for (mode, flags) in MODES {
        let fleet = Fleet::start();
        let nodes = fleet.trio(flags, &[]);
        let is_busy =
            |node: &Node| node.gauge("tasks_running") + node.gauge("drivers_running") > 0.0;
        measure(&format!("from wisk.cancel to three idle workers, {mode}"), 20, || {
            let job = fleet.submit("spin", 1);
            job.wait_for("tasks everywhere", || nodes.iter().all(is_busy).then_some(()));
            let cancel = || fleet.sql.execute(&format!("select wisk.cancel({})", job.id));
            let took = time(cancel, || !nodes.iter().any(is_busy));
            job.assert_ends("cancelled");
            took
        });
    }
}
