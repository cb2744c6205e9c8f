//! `gs://` and `az://` as the data root and as mounts, on fake-gcs-server and Azurite.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use wisk_tests::commit_protocol::*;
use wisk_tests::*;

/// The same tests for each service.
macro_rules! on_each_service {
    ($($name:ident: $check:expr,)*) => {
        mod gcs {
            use super::*;
            $(#[test] fn $name() { $check(&Site::on_emulator(FakeGcs::start())) })*
        }
        mod azure {
            use super::*;
            $(#[test] fn $name() { $check(&Site::on_emulator(Azurite::start())) })*
        }
    };
}

/// Enough that the test can stop a publisher half way.
const PARTS: usize = 200;

on_each_service! {
    killing_a_worker_around_a_commit_leaves_one_output: kill_at_every_phase,
    a_failed_or_cancelled_overwrite_leaves_the_old_data: fail_and_cancel,
    appends_that_wait_for_a_killed_publisher_lose_nothing: |site| append_behind_killed_publisher(site, PARTS),
    an_overwrite_after_a_killed_one_is_not_mixed_with_it: |site| overwrite_after_killed_publisher(site, PARTS),
    a_publisher_that_wakes_up_changes_nothing: |site| wake_stale_publisher(site, 20, 150, 20),
    a_job_killed_between_its_lock_and_its_commit_holds_up_nobody: kill_between_lock_and_commit,
    a_worker_with_no_driver_finishes_what_a_killed_wisk_run_committed: |site| finish_killed_wisk_run(site, PARTS),
    files_of_any_size_and_name_go_in_and_out: put_read_and_delete,
    a_bucket_is_a_mount: mount,
}

fn put_read_and_delete(site: &Site) {
    let (client, _worker) = (&site.cluster.client, site.worker(&[]));
    // Three parts of an upload, and several ranges of a read.
    let text: String = (0..1_500_000).map(|number| format!("row {number:08}\n")).collect();
    let path = "in/%C3%A9%20%25%2B%23%3F";
    site.put(path, "old");
    site.put(path, text.clone());
    site.put("in/deeper/empty", "");
    assert_eq!(site.names("in"), ["deeper", "é %+#?"]);
    assert!(client.get(&format!("/v1/files/{path}")).expect(200).text() == text);
    assert_eq!(client.run("files", &["count", "in"]), [1_500_000]);
    client.get("/v1/files/missing").expect(404);
    client.put("/v1/files/in", "a file over a folder").expect(409);

    // Parquet, in folders whose names are escaped.
    client.run("files", &["save-visits", "visits"]);
    let sites: Vec<_> =
        site.inspect("parquet", "visits").iter().map(|it| it["site"].clone()).collect();
    assert_eq!(sites, ["a/b c", "é=%"]);
    for folder in ["in", "visits"] {
        client.delete(&format!("/v1/files/{folder}?recursive=true")).expect(204);
    }
    wait_until("the bucket to be empty", || site.stored_names("").is_empty());
}

fn mount(site: &Site) {
    let bucket = site.emulator.as_ref().unwrap();
    bucket.write("theirs/in", "one\ntwo\n");
    let run = |args: &[&str]| run_files(&**bucket, args).finish();
    assert_eq!(run(&["count", "theirs/in"]).rows(), [2]);
    run(&["save", "theirs/out", "error", "a", "1", ""]).failure(1, &["read-only"]);
    run(&["save", "ours/out", "error", "a", "2", ""]).success();
    assert_eq!(bucket.keys("ours/out/").len(), 3);
    assert_eq!(run(&["tally", "ours/out"]).rows(), [json!({ "a": [2, 2] })]);
}

/// `wisk run files -- ARGS` on an empty data root, with two prefixes of the bucket as mounts.
fn run_files(bucket: &dyn Emulator, args: &[&str]) -> Command {
    let (url, mut command) = (bucket.url(), wisk(["run"]));
    bucket.point_at(&mut command);
    command.args(["--data", &format!("{url}/empty")]);
    command.args(["--mount", &format!("theirs={url}/theirs:ro")]);
    command.args(["--mount", &format!("ours={url}/ours")]);
    command.arg(module("files")).arg("--").args(args);
    command
}

#[test]
fn gcs_folder_markers_go_with_their_folders() {
    let gcs = FakeGcs::start();
    for key in ["ours/out/", "ours/out/old é/", "ours/out/old é/file"] {
        gcs.write(key, "");
    }
    run_files(&gcs, &["save", "ours/out", "overwrite", "a", "1", ""]).finish().success();
    let keys = gcs.keys("ours/out/");
    assert!(!keys.iter().any(|key| key.contains("old")), "{keys:?}");
}

#[test]
fn azure_takes_a_sas_token() {
    let azurite = Azurite::start();
    let with_token = |args: &[&str]| {
        let mut command = run_files(&azurite, args);
        command.env_remove("AZURE_STORAGE_ACCOUNT_KEY");
        command.env("AZURE_STORAGE_SAS_TOKEN", &azurite.sas_token).finish()
    };
    with_token(&["save", "ours/out", "error", "a", "2", ""]).success();
    assert_eq!(with_token(&["tally", "ours/out"]).rows(), [json!({ "a": [2, 2] })]);
}

/// Azurite copies at once, so the proxy leaves a copy as Azure shows one that is pending.
#[test]
fn azure_copies_that_are_pending_are_waited_for_and_not_taken_for_done() {
    let azurite = Arc::new(Azurite::start());
    let (store, polls) = (azurite.clone(), Arc::new(AtomicUsize::new(0)));
    let counter = polls.clone();
    let proxy = S3Proxy::in_front_of(&azurite.port, move |request| {
        let Some((_, part)) = request.uri.path().split_once("/ours/out/part-") else {
            return Intervention::None;
        };
        if request.method != "PUT" {
            counter.fetch_add(1, SeqCst);
            return Intervention::None;
        }
        // A blocking client may not run on the proxy's threads.
        std::thread::scope(|scope| {
            drop(scope.spawn(|| store.write(&format!("ours/out/part-{part}"), "")))
        });
        Intervention::Answer(202, String::new())
    });
    let mut command = run_files(&*azurite, &["save", "ours/out", "error", "a", "1", ""]);
    let mut publisher =
        Process::spawn(command.env("AZURE_STORAGE_ENDPOINT", Azurite::endpoint(&proxy.url)));
    publisher.wait_for("it to ask after the copy", |_| (polls.load(SeqCst) > 3).then_some(()));
    assert_eq!(azurite.keys("ours/out/_SUCCESS"), [""; 0]);
    publisher.kill();
    let tally = run_files(&*azurite, &["tally", "ours/out"]).finish();
    assert_eq!(tally.rows(), [json!({ "a": [1, 1] })]);
}

#[test]
fn wrong_credentials_are_named_but_not_shown() {
    let (gcs, azurite) = (FakeGcs::start(), Azurite::start());
    let wrong = "d3Jvbmctc2VjcmV0";
    for (bucket, variable, value) in [
        (&gcs as &dyn Emulator, "GOOGLE_BEARER_TOKEN", wrong.to_owned()),
        (&azurite, "AZURE_STORAGE_ACCOUNT_KEY", wrong.to_owned()),
        (&azurite, "AZURE_STORAGE_SAS_TOKEN", format!("{}{wrong}", azurite.sas_token)),
    ] {
        let mut command = run_files(bucket, &["count", "in"]);
        let output = command.env_remove("AZURE_STORAGE_ACCOUNT_KEY").env(variable, value).finish();
        output.failure(1, &["`in` is out of reach"]);
        assert!(!output.stderr.contains(wrong), "{}", output.stderr);
    }
}

#[test]
fn missing_settings_are_named() {
    for (root, variables, cause) in [
        ("gs://bucket", vec![], "set GOOGLE_APPLICATION_CREDENTIALS"),
        ("az://bucket", vec![], "set AZURE_STORAGE_ACCOUNT_NAME"),
        ("az://bucket", vec![("AZURE_STORAGE_ACCOUNT_NAME", "a")], "set AZURE_STORAGE_ACCOUNT_KEY"),
    ] {
        // With no network, so that even without wisk's check no metadata service could be asked.
        let mut command = Command::new(tool("unshare"));
        command.args(["--user", "--map-root-user", "--net"]).arg(wisk_binary());
        command.args(["run", "--data", root, "--cache-dir", "cache"]).arg(module("hello"));
        let folder = scratch();
        command.env_clear().envs(variables).current_dir(&folder).finish().failure(1, &[cause]);
    }
}
