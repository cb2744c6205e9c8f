//! `wisk launcher` with local processes, and workers' registration through the Runtime API.

use std::fs;
use std::process::Command;
use std::time::Instant;

use wisk_tests::*;

/// A launcher's workers outlive it on purpose. This kills them when it is dropped, so it must be
/// made before the launcher.
pub fn sweeper(cluster: &Cluster) -> Process {
    let script = r#"
        sweep() { for file in "$0"/run/*.pid; do flock -ns "$file" true || kill -9 "$(cat "$file")"; done; }
        trap sweep TERM; echo ready now; sleep 3600 & wait"#;
    let mut command = Command::new("sh");
    let mut sweeper =
        Process::spawn_stopped_by(Signal::TERM, command.args(["-c", script]).arg(&cluster.state));
    sweeper.wait_until_ready();
    sweeper
}

fn launcher(cluster: &Cluster, flags: &[&str]) -> Process {
    Process::spawn(cluster.wisk(&["launcher"]).args(flags).env("WISK_LEASE_SECS", "3"))
}

/// `wisk scale`, then the workers' pids once they match.
fn scale(cluster: &Cluster, count: usize) -> Vec<u32> {
    cluster.wisk(&["scale", &count.to_string()]).finish().success();
    cluster.wait_for_workers(count)
}

#[test]
fn a_killed_worker_is_replaced_and_no_client_notices() {
    let cluster = Cluster::start();
    let _sweeper = sweeper(&cluster);
    let launcher = launcher(&cluster, &["--workers", "3"]);
    let before = cluster.wait_for_workers(3);
    Load::during(&cluster.client, &cluster.sql(), |_| {
        let killed_at = Instant::now();
        signal(before[0], Signal::KILL);
        wait_until("the worker's death", || !is_alive(before[0]));
        let after = cluster.wait_for_workers(3);
        println!("three serve again after {:?}", killed_at.elapsed());
        assert_eq!(after[..2], before[1..]);
    });
    assert!(launcher.stderr().contains("removed a dead worker from HAProxy"));
}

#[test]
fn replacing_every_worker_in_turn_fails_no_job_and_costs_no_attempt() {
    let cluster = Cluster::start();
    let _sweeper = sweeper(&cluster);
    let _launcher = launcher(&cluster, &["--workers", "3", "--", "--lease-secs", "30"]);
    let old = cluster.wait_for_workers(3);
    Load::during(&cluster.client, &cluster.sql(), |load| {
        for &pid in &old {
            signal(pid, Signal::TERM);
            wait_until("the worker to drain", || !is_alive(pid));
            cluster.wait_for_workers(3);
            load.wait_for_progress();
        }
    });
    assert_eq!(cluster.sql().value::<i32>("select max(attempt) from wisk.jobs"), 1);
}

#[test]
fn workers_come_back_unaided_after_haproxy_reloads_or_restarts() {
    let mut cluster = Cluster::start();
    let _workers = [(); 3].map(|()| cluster.worker(&[]));
    for forget in [|haproxy: &mut Haproxy| haproxy.reload(), Haproxy::restart] {
        forget(&mut cluster.haproxy);
        let forgotten_at = Instant::now();
        cluster.wait_for_workers(3);
        println!("all serve again after {:?}", forgotten_at.elapsed());
        assert_eq!(cluster.client.workers().len(), 3);
    }
}

#[test]
fn a_second_launcher_stands_by_and_adopts_the_workers_when_the_first_goes() {
    let cluster = Cluster::start();
    let _sweeper = sweeper(&cluster);
    let mut first = launcher(&cluster, &["--workers", "2"]);
    let pids = cluster.wait_for_workers(2);
    let mut second = launcher(&cluster, &[]);
    assert_eq!(scale(&cluster, 3)[..2], pids);
    assert!(!second.stderr().contains("keeping"), "{}", second.stderr());

    first.kill();
    second.wait_for_log("adopted worker-3");
    assert!(!second.stderr().contains("started"), "{}", second.stderr());
    let survivor = scale(&cluster, 1);
    assert!(pids.contains(&survivor[0]), "the newest should be drained first");
    second.terminate().success();
    assert!(is_alive(survivor[0]));
}

#[test]
fn workers_that_others_started_count_toward_the_wanted_number() {
    let cluster = Cluster::start();
    let _sweeper = sweeper(&cluster);
    let by_hand = cluster.worker(&[]);
    let launcher = launcher(&cluster, &["--workers", "2"]);
    assert_eq!(cluster.wait_for_workers(2)[0], by_hand.pid());
    assert_eq!(launcher.stderr().matches("started worker").count(), 1);
}

#[test]
fn the_count_follows_the_queue_between_its_bounds() {
    let cluster = Cluster::start();
    let _sweeper = sweeper(&cluster);
    let bounds = ["--min-workers=1", "--max-workers=3", "--jobs-per-worker=1", "--cooldown-secs=1"];
    let launcher = launcher(&cluster, &bounds);
    cluster.wait_for_workers(1);
    let jobs = [(); 5].map(|()| cluster.client.submit("paced", &["1", "600000"]));
    cluster.wait_for_workers(3);
    for id in jobs {
        cluster.client.cancel(id);
    }
    cluster.wait_for_workers(1);
    assert_eq!(launcher.stderr().matches("started worker").count(), 3);
}

#[test]
fn a_worker_that_crashes_at_its_start_is_backed_off_and_its_output_shown() {
    let cluster = Cluster::start();
    let _sweeper = sweeper(&cluster);
    fs::remove_dir(&cluster.data).unwrap();
    let mut launcher = launcher(&cluster, &["--workers", "1"]);
    launcher.wait_for_log("waiting 2 s");
    let log = launcher.stderr();
    assert!(log.contains("worker-1 ended (exit status: 1)"), "{log}");
    assert!(log.contains(cluster.data.to_str().unwrap()), "{log}");

    fs::create_dir(&cluster.data).unwrap();
    cluster.wait_for_workers(1);
}

#[test]
fn a_frozen_worker_is_pruned_and_replaced_and_leaves_when_it_wakes() {
    let cluster = Cluster::start();
    let _sweeper = sweeper(&cluster);
    let _launcher = launcher(&cluster, &["--workers", "1"]);
    let frozen = cluster.wait_for_workers(1)[0];
    signal(frozen, Signal::STOP);
    wait_until("a replacement", || cluster.wait_for_workers(1) != [frozen]);
    signal(frozen, Signal::CONT);
    wait_until("the frozen worker to end", || !is_alive(frozen));
}

#[test]
fn an_external_launcher_prunes_only_dead_workers_even_without_the_database() {
    let mut cluster = Cluster::start();
    let (mut dead, live) = (cluster.worker(&[]), cluster.worker(&[]));
    let vacant = Port::reserve();
    cluster.haproxy.command(&format!("add server wisk/the-operators {vacant}"));
    // A dead worker whose port a new one has got.
    cluster.haproxy.command(&format!("add server wisk/wisk-earlier {}", live.address));
    cluster.postgres.stop();
    let mut launcher = launcher(&cluster, &["--manager", "external"]);
    wait_until("the stale entry to go", || cluster.haproxy.servers().len() == 3);

    dead.kill();
    let mut expected = [live.address.clone(), vacant.to_string()];
    expected.sort();
    wait_until("the dead worker to go", || cluster.haproxy.servers() == expected);
    assert!(!launcher.terminate().stderr.contains("started"));
}

#[test]
fn a_wrong_proxy_or_count_is_named() {
    let cluster = Cluster::start();
    for (flags, cause) in [
        (&["--proxy", "/run/haproxy.sock"][..], "unix:///PATH"),
        (&["--workers", "3", "--max-workers", "2"], "more than --max-workers"),
        (&["--manager", "external", "--workers", "3"], "not the launcher's to set"),
    ] {
        launcher(&cluster, flags).wait().failure(2, &[cause]);
    }
    let proxy = format!("{}?backend=nothing", cluster.haproxy.admin_url());
    launcher(&cluster, &["--manager", "external", "--proxy", &proxy])
        .wait_for_log("Can't find backend");
}

#[test]
fn workers_get_the_variables_that_the_launcher_is_told_to_pass() {
    let cluster = Cluster::start();
    let _sweeper = sweeper(&cluster);
    let mut command = cluster.wisk(&["launcher", "--workers", "1"]);
    command.args(["--worker-env", "WISK_SLOTS=7", "--worker-env", "LIST=a=1,b=2"]);
    let _launcher = Process::spawn(command.args(["--worker-secret", "KEY"]).env("KEY", "k"));
    let pid = cluster.wait_for_workers(1)[0];
    assert_eq!(cluster.client.workers()[0]["slots"], 7);
    assert_eq!(["LIST", "KEY"].map(|name| variable_of(pid, name).unwrap()), ["a=1,b=2", "k"]);
}

#[test]
fn flags_that_could_start_no_worker_are_refused() {
    let yarn = "--manager yarn --yarn-url http://127.0.0.1:1";
    for (flags, code, reason) in [
        ("--worker-secret KEY=hidden", 2, "takes only a name"),
        ("--worker-secret NOT_SET_ANYWHERE", 2, "the launcher has no such variable"),
        ("--worker-env a;b=1", 2, "cannot name an environment variable"),
        ("--manager external --worker-env A=1", 2, "not the launcher's to set"),
        ("--manager nomad --nomad-client-cert a.crt", 2, "NOMAD_CLIENT_KEY"),
        ("--manager yarn", 2, "needs --yarn-url"),
        (yarn, 2, "need a data root"),
        (&format!("{yarn} -- --data hdfs:///data"), 1, "set HADOOP_CONF_DIR"),
    ] {
        let folder = scratch();
        let mut command = wisk(["launcher", "--proxy", "unix:///none", "--database-url", "x"]);
        command.args(flags.split(' ')).current_dir(&folder).env("HADOOP_CONF_DIR", folder.path());
        command.finish().failure(code, &[reason]);
    }
}
