//! No shape of code escapes its polls, and the page that they read is no way out.

use super::*;

const READ_POLL_PAGE: &str = "(i32.load8_u offset=1 (i32.const -1))";

#[test]
fn every_way_of_running_for_ever_is_stopped() {
    let tail_call = "(func $again (return_call $again))";
    let doubling: String = (0..60)
        .map(|n| format!("(func $f{n} (call $f{next}) (call $f{next}))", next = n + 1))
        .chain(["(func $f60)".to_owned()])
        .collect();
    for (fields, forever) in [
        ("", "(loop (br 0))"),
        ("(memory 1 1)", "(loop (br 0))"),
        ("", "(i32.const 0) (loop (param i32) (br_table 0 0 (i32.const 1)))"),
        ("", &format!("(drop {READ_POLL_PAGE}) (loop (drop {READ_POLL_PAGE}) (br 0))")),
        (tail_call, "(call $again)"),
        (&doubling, "(call $f0)"),
    ] {
        let output = run_bytes(&by_hand(fields, ACTION, forever), &["--timeout", "1"]);
        assert_fault(&output, "timeout", &[]);
    }
}

#[test]
fn the_poll_page_holds_zeros_and_cannot_be_written() {
    run_bytes(&by_hand("", &format!("(call $check (i32.eqz {READ_POLL_PAGE}))"), ""), &[])
        .success();
    let write = by_hand("", "(i32.store8 offset=1 (i32.const -1) (i32.const 1))", "");
    assert_fault(&run_bytes(&write, &["--timeout", "60"]), "trap", &["out of bounds"]);
}

#[test]
fn a_module_may_have_no_atomic_instruction_of_its_own() {
    let wait = "(drop (memory.atomic.wait32 (i32.const 0) (i32.const 0) (i64.const -1)))";
    assert_fault(&run_bytes(&by_hand("", wait, ""), &[]), "invalid_module", &["threads"]);
}

#[test]
fn tasks_that_are_paused_again_and_again_lose_nothing() {
    // Sums a range in registers, which a pause must leave as they were.
    let fields = "(func $sum (result i64) (local $n i64) (local $sum i64)
        (loop $next
            (local.set $n (i64.add (local.get $n) (i64.const 1)))
            (local.set $sum (i64.add (local.get $sum) (local.get $n)))
            (br_if $next (i64.lt_u (local.get $n) (i64.const 300000000))))
        (local.get $sum))";
    let task = "(call $check (i64.eq (call $sum) (i64.const 45000000150000000)))";
    let cluster = Cluster::start();
    let (_worker, client) = (cluster.worker(&["--slots", "1"]), &cluster.client);
    let upload = |task| client.upload_bytes(by_hand(fields, ACTION, task)).json()["digest"].take();
    let endless = client.submit_json(&json!({"module": upload("(loop (br 0))")}));
    let job = json!({"module": upload(task)});
    for id in [(); 3].map(|()| client.submit_json(&job)) {
        client.result(id);
    }
    assert_eq!(client.cancel(endless)["state"], "cancelled");
}
