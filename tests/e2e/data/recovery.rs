//! A publisher is killed or frozen half way, while other jobs save to its folder.

use wisk_tests::commit_protocol::*;

use super::*;

#[test]
fn appends_that_wait_for_a_killed_publisher_lose_nothing() {
    append_behind_killed_publisher(&Site::on_disk(), 2000);
}

#[test]
fn an_overwrite_after_a_killed_one_is_not_mixed_with_it() {
    overwrite_after_killed_publisher(&Site::on_disk(), 2000);
}

#[test]
fn a_publisher_that_wakes_up_changes_nothing_on_disk() {
    wake_stale_publisher(&Site::on_disk(), 3000, 5, 500);
}

#[test]
fn a_publisher_that_wakes_up_changes_nothing_on_s3() {
    wake_stale_publisher(&Site::on_s3(), 20, 150, 20);
}

#[test]
fn a_job_killed_between_its_lock_and_its_commit_holds_up_nobody() {
    kill_between_lock_and_commit(&Site::on_disk());
}

#[test]
fn a_worker_with_no_driver_finishes_what_a_killed_wisk_run_committed() {
    finish_killed_wisk_run(&Site::on_disk(), 2000);
}

#[test]
fn what_the_first_release_committed_is_published_before_any_job_runs_on_disk() {
    publish_first_releases_commit(&Site::on_disk());
}

#[test]
fn what_the_first_release_committed_is_published_before_any_job_runs_on_s3() {
    publish_first_releases_commit(&Site::on_s3());
}
