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
