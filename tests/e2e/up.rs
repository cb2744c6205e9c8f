//! `wisk up` and `wisk psql`.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use wisk_tests::*;

fn pid_of(folder: impl AsRef<Path>, name: &str) -> u32 {
    let file = folder.as_ref().join(format!(".wisk/run/{name}.pid"));
    wait_for("a pid", || fs::read_to_string(&file).ok()?.parse().ok())
}

/// Of a cluster with one worker.
fn pids(folder: impl AsRef<Path>) -> [u32; 3] {
    ["worker-1", "haproxy", "postgres"].map(|name| pid_of(&folder, name))
}

#[test]
fn after_a_stop_nothing_runs_and_after_a_start_results_are_there_and_queued_jobs_run() {
    let folder = scratch();
    let mut up = Up::start(&folder, &["--workers", "1", "--drivers", "1"]);
    let done = up.client.submit("paced", &["3", "0"]);
    up.client.result(done);
    let running = up.client.submit("paced", &["1", "600000"]);
    up.client.wait_for_state(running, "running");
    let queued = up.client.submit("paced", &["4", "0"]);
    assert_eq!(up.client.job(queued)["state"], "queued");
    let started = pids(&folder);

    up.process.signal(Signal::INT);
    assert_eq!(up.process.wait().success(), format!("ready {}\n", up.client.url));
    assert_eq!(started.map(is_alive), [false; 3]);
    wisk(["psql"]).current_dir(&folder).finish().failure(1, &["start `wisk up`"]);

    let up = Up::start(&folder, &[]);
    assert_eq!(up.client.workers().len(), 2);
    assert_eq!(up.client.result(done), [6]);
    up.client.wait_for_state(running, "running");
    up.client.cancel(running);
    assert_eq!(up.client.result(queued), [10]);
}

#[test]
fn results_survive_kill_9_of_everything_or_of_wisk_up_alone() {
    let folder = scratch();
    let mut up = Up::start(&folder, &["--workers", "1"]);
    for kill_all in [true, false] {
        let id = up.client.submit("paced", &["3", "0"]);
        up.client.result(id);
        let old = pids(&folder);
        up.process.kill();
        if kill_all {
            old.iter().for_each(|&pid| signal(pid, Signal::KILL));
        }
        up = Up::start(&folder, &["--workers", "1"]);
        assert_eq!(old.map(is_alive), [false; 3]);
        assert_eq!(up.client.result(id), [6]);
    }
}

#[test]
fn haproxy_and_postgres_are_started_again_when_they_die() {
    let folder = scratch();
    let mut up = Up::start(&folder, &["--workers", "1"]);
    for (name, title) in [("haproxy", "HAProxy"), ("postgres", "Postgres")] {
        signal(pid_of(&folder, name), Signal::KILL);
        up.process.wait_for_log(&format!("{title} has been started again"));
        wait_until("the API to answer", || up.client.get("/v1/jobs").status == 200);
    }
    assert_eq!(up.client.run("paced", &["3", "0"]), [6]);
}

#[test]
fn the_private_postgres_admits_only_whoever_can_read_the_state() {
    // Closed to other users, as a home folder is, and too deep for a socket.
    let home = scratch();
    fs::set_permissions(&home, fs::Permissions::from_mode(0o700)).unwrap();
    let folder = home.path().join("a \"long\", $odd name ".repeat(5));
    fs::create_dir(&folder).unwrap();
    let up = Up::start(&folder, &["--workers", "1"]);

    let (password, place) = up.database_url["postgres://wisk:".len()..].split_once('@').unwrap();
    for user in ["wisk", "wisk:guess", "postgres"] {
        assert!(Sql::connect(&format!("postgres://{user}@{place}")).is_err());
    }
    let listening =
        "select current_setting('listen_addresses') || current_setting('unix_socket_directories')";
    assert_eq!(up.sql().value::<String>(listening), "127.0.0.1");
    for (path, mode) in [(".wisk", 0o700), (".wisk/database-url", 0o600)] {
        assert_eq!(fs::metadata(folder.join(path)).unwrap().permissions().mode() & 0o777, mode);
    }
    for pid in pids(&folder) {
        assert!(!fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains(password));
    }

    // The state lies under the data root.
    assert!(up.client.get("/v1/files/.wisk/database-url").status >= 400);
    let spy = up.client.wait(up.client.submit("wordcount", &[".wisk/database-url"]));
    assert_eq!(spy["state"], "failed");

    let script = [
        "psql",
        "--",
        "-At",
        "-c",
        "select count(*) from wisk.jobs",
        "-c",
        r"\! cat /proc/$PPID/cmdline",
    ];
    let psql = wisk(script).current_dir(&folder).finish();
    assert!(psql.success().starts_with("1\n") && psql.stdout.contains("--dbname"), "{psql:?}");
    assert!(!psql.stdout.contains(password));
}

#[test]
fn it_passes_flags_to_its_workers_uses_a_given_database_and_scales() {
    let (folder, postgres) = (scratch(), Postgres::start());
    let url = postgres.url();
    let flags =
        ["--workers", "1", "--database-url", &url, "--slots", "3", "--limit", "partitions=2"];
    let up = Up::start(&folder, &flags);
    assert!(!folder.path().join(".wisk/postgres").exists());
    assert_eq!(postgres.sql().value::<i32>("select slots from wisk.workers"), 3);
    assert_eq!(up.client.wait(up.client.submit("paced", &["3", "0"]))["state"], "failed");
    assert_eq!(up.client.run("paced", &["2", "0"]), [3]);

    wisk(["scale", "2"]).current_dir(&folder).finish().success();
    wait_until("a second worker", || up.client.workers().len() == 2);
}

#[test]
fn a_start_that_cannot_work_says_why_and_leaves_nothing_running() {
    let folder = scratch();
    let up = |flags: &[&str]| {
        let mut command = wisk(["up", "--workers", "1"]);
        Process::spawn_stopped_by(Signal::TERM, command.args(flags).current_dir(&folder)).wait()
    };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    up(&["--port", &taken.local_addr().unwrap().port().to_string()]).failure(1, &["--port"]);

    up(&["--port", "0", "--data", "no-such-folder"]).failure(1, &["no-such-folder"]);
    assert_eq!(pids(&folder).map(is_alive), [false; 3]);

    let first = Up::start(&folder, &["--workers", "1"]);
    up(&["--port", "0"]).failure(1, &["another `wisk up`"]);
    assert_eq!(first.client.workers().len(), 1);
    assert!(folder.path().join(".wisk/database-url").exists());
}
