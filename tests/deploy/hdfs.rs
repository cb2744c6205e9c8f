//! A real HDFS as the data root and as a mount.

use std::process::Command;

use wisk_tests::commit_protocol::*;
use wisk_tests::*;

/// Enough that the test can stop a publisher half way.
const PARTS: usize = 250;

fn on_hdfs(check: impl FnOnce(&Site)) {
    in_namespaces(|| check(&Site::on_hdfs()));
}

#[test]
fn killing_a_worker_around_a_commit_leaves_one_output() {
    on_hdfs(kill_at_every_phase);
}

#[test]
fn a_failed_or_cancelled_overwrite_leaves_the_old_data() {
    on_hdfs(fail_and_cancel);
}

#[test]
fn appends_that_wait_for_a_killed_publisher_lose_nothing() {
    on_hdfs(|site| append_behind_killed_publisher(site, PARTS));
}

#[test]
fn an_overwrite_after_a_killed_one_is_not_mixed_with_it() {
    on_hdfs(|site| overwrite_after_killed_publisher(site, PARTS));
}

#[test]
fn a_publisher_that_wakes_up_changes_nothing() {
    on_hdfs(|site| wake_stale_publisher(site, PARTS, 5, 50));
}

#[test]
fn a_job_killed_between_its_lock_and_its_commit_holds_up_nobody() {
    on_hdfs(kill_between_lock_and_commit);
}

#[test]
fn a_worker_with_no_driver_finishes_what_a_killed_wisk_run_committed() {
    on_hdfs(|site| finish_killed_wisk_run(site, PARTS));
}

/// `wisk run FLAGS files -- ARGS`, in the site's data root unless the flags name another.
fn run_files(site: &Site, flags: &[&str], args: &[&str]) -> Command {
    let mut command = site.wisk(&["run"]);
    command.args(flags).arg(module("files")).arg("--").args(args);
    command
}

#[test]
fn files_of_several_blocks_are_read_in_splits_and_written_whole() {
    on_hdfs(|site| {
        let (client, hdfs) = (&site.cluster.client, site.hdfs.as_ref().unwrap());
        let _worker = site.worker(&[]);
        let text: String = (0..2_000_000).map(|number| format!("line {number}\n")).collect();
        hdfs.write("/data/theirs", text.as_bytes());
        assert_eq!(client.run("files", &["count", "theirs"]), [2_000_000]);
        assert!(client.get("/v1/files/theirs").expect(200).text() == text);

        site.put("a b/é%", "old");
        site.put("a b/é%", text.clone());
        assert!(hdfs.read("/data/a%20b/%C3%A9%25") == text.as_bytes());
        assert_eq!(site.names("a b"), ["é%"]);
        client.put("/v1/files/theirs/inside", "").expect(409);
        client.get("/v1/files/theirs/inside").expect(404);
        client.delete("/v1/files/a b").expect(409);
        client.delete("/v1/files/a b?recursive=true").expect(204);
        assert_eq!(site.stored_names(""), ["theirs"]);

        client.run("files", &["save-visits", "visits"]);
        let visits = site.inspect("parquet", "visits");
        assert_eq!([&visits[0]["site"], &visits[1]["site"]], ["a/b c", "é=%"]);
    });
}

#[test]
fn what_hdfs_refuses_is_a_clear_error_and_leaves_the_old_data() {
    on_hdfs(|site| {
        let hdfs = site.hdfs.as_ref().unwrap();
        let save = |flags: &[&str], path, mode| {
            run_files(site, flags, &["save", path, mode, "new", "2", ""]).finish()
        };
        save(&["--data", "hdfs:///missing"], "out", "error").failure(1, &["no such folder"]);
        save(&["--data", "hdfs://localhost:1/data"], "out", "error")
            .failure(1, &["no active NameNode answers at localhost:1"]);
        save(&["--data", "hdfs:///"], "out", "error").failure(1, &["Permission denied", "alice"]);
        save(&[], "a:b", "error").failure(1, &["no `:` in a name"]);

        site.store("out/old", "old 0\n");
        hdfs.administer("/data", "ALLOWSNAPSHOT");
        hdfs.administer("/data", "CREATESNAPSHOT&snapshotname=then");
        let count = |flags: &[&str], path| run_files(site, flags, &["count", path]).finish();
        count(&[], ".snapshot/then/out").failure(1, &["needs a --mount"]);
        let mount = ["--mount", "then=hdfs://localhost/data/.snapshot/then:ro"];
        assert_eq!(count(&mount, "then/out").rows(), [1]);

        hdfs.administer("/data", "SETQUOTA&storagespacequota=1000");
        save(&[], "out", "overwrite").failure(1, &["cannot be written", "quota"]);
        assert_eq!(site.stored_names("out"), ["old"]);
    });
}

#[test]
fn a_mount_of_a_name_service_follows_the_active_name_node() {
    in_namespaces(|| {
        let mut hdfs = Hdfs::start_highly_available(Hadoop::without_kerberos());
        let cluster = Cluster::start();
        let mut command = cluster.wisk(&["worker", "--mount", "lake=hdfs://lake/data"]);
        let _worker = cluster.worker_from(hdfs.hadoop.point_at(&mut command));
        let append =
            |tag| cluster.client.run("files", &["save", "lake/out", "append", tag, "3", ""]);
        append("before");
        hdfs.fail_over();
        append("after");
        let tally = cluster.client.run("files", &["tally", "lake/out"]);
        assert_eq!(tally, [json!({ "after": [3, 3], "before": [3, 3] })]);
        assert_eq!(hdfs.read("/data/out/part-00005"), b"after 2\n");
    });
}
