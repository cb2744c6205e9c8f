//! Each way in which a guest can die is named, in the driver and in a task.

use super::*;

fn assert_fault_anywhere(case: &str, code: &str, texts: &[&str]) {
    let run = || Run::new("unruly").flags(["--memory", "32"]);
    assert_fault(&run().args([case]).finish(), code, texts);
    let in_task = run().args(["task", case]).finish();
    assert_fault(&in_task, code, texts);
    in_task.failure(1, &["stage 0, partition 1"]);
}

#[test]
fn a_panic_gives_its_message_line_and_the_jobs_own_calls() {
    let texts = ["one too many", "unruly.rs:", "backtrace:\n  unruly::give_up\n"];
    assert_fault_anywhere("panic", "panic", &texts);
}

#[test]
fn a_long_panic_still_says_where_it_was() {
    assert_fault_anywhere("long-panic", "panic", &["xxx…", "panicked at src/bin/unruly.rs:"]);
}

#[test]
fn a_failed_allocation_is_named() {
    assert_fault_anywhere("allocate", "out_of_memory", &["32 MiB"]);
}

#[test]
fn an_overflow_of_either_stack_is_named() {
    assert_fault_anywhere("recurse", "stack_overflow", &["unruly::recurse"]);
    assert_fault_anywhere("recurse-with-buffers", "stack_overflow", &["unruly::recurse"]);
}

#[test]
fn an_exit_or_an_abort_comes_with_its_last_words() {
    assert_fault_anywhere("exit", "exit", &["status 3, after printing:\nfarewell"]);
    assert_fault_anywhere("abort", "trap", &["after printing:\nfarewell"]);
}

#[test]
fn a_task_cannot_start_an_action() {
    let output = Run::new("unruly").args(["task", "partitions", "2"]).finish();
    assert_fault(&output, "nested_action", &["count at src/bin/unruly.rs:"]);
}
