//! An output is whole and single, whenever a worker dies or a job ends early.

use wisk_tests::commit_protocol::*;

use super::*;

#[test]
fn killing_a_worker_around_a_commit_leaves_one_output_on_disk() {
    kill_at_every_phase(&Site::on_disk());
}

#[test]
fn killing_a_worker_around_a_commit_leaves_one_output_on_s3() {
    kill_at_every_phase(&Site::on_s3());
}

#[test]
fn a_failed_or_cancelled_overwrite_leaves_the_old_data_on_disk() {
    fail_and_cancel(&Site::on_disk());
}

#[test]
fn a_failed_or_cancelled_overwrite_leaves_the_old_data_on_s3() {
    fail_and_cancel(&Site::on_s3());
}

#[test]
fn a_full_disk_is_a_clear_error_and_leaves_the_old_data() {
    // A file system of 1 MiB, in a namespace of the test's own.
    let script = r#"mount -t tmpfs -o size=1m none "$1" && cd "$1" &&
        "$2" run "$3" -- save out error old 2 '' >&2 &&
        ! "$2" run "$3" -- save out overwrite new 2 large &&
        find . -type f | sort && cat out/part-*"#;
    let (folder, settings) = (scratch(), wisk([""; 0]));
    let output = Command::new("unshare")
        .args(["--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"])
        .args([folder.path(), &wisk_binary(), &module("files")])
        .envs(settings.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .finish();
    assert_eq!(
        output.success(),
        "./out/_SUCCESS\n./out/part-00000\n./out/part-00001\nold 0\nold 1\n"
    );
    assert!(
        output.stderr.contains("`out` cannot be written, because the disk is full"),
        "{output:?}"
    );
}
