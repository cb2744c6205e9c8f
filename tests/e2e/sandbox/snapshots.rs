//! What a task inherits from its driver, and what it does not.

use std::collections::HashSet;

use super::*;

fn closures(case: &str) -> Output {
    Run::new("closures").flags(["--slots", "1", "--seed", "7"]).args([case, "extra"]).finish()
}

#[test]
fn a_closure_captures_a_regex_a_map_and_an_earlier_result() {
    assert_eq!(closures("captures").rows(), [json!(["pear", 5]), json!(["fig", 28])]);
}

#[test]
fn statics_below_the_stack_and_every_mutable_global_reach_tasks() {
    let fields = "
        (global $stack (mut i32) (i32.const 60000))
        (global $fixed i32 (i32.const 1))
        (global $long (mut i64) (i64.const 0))
        (global $float (mut f32) (f32.const 0))
        (global $double (mut f64) (f64.const 0))
        (global $vector (mut v128) (v128.const i64x2 0 0))
        (data (i32.const 16) \"ab\")
        (data (i32.const 20000) \"c\")";
    let main = format!(
        "(i32.store8 (i32.const 0) (i32.const 9))
        (i32.store8 (i32.const 17) (i32.const 0))
        (i32.store8 (i32.const 20000) (i32.const 0))
        (global.set $stack (i32.const 50000))
        (global.set $long (i64.const -2))
        (global.set $float (f32.const -1.5))
        (global.set $double (f64.const 1e300))
        (global.set $vector (v128.const i64x2 3 -4))
        {ACTION}"
    );
    let task = "
        (call $check (i32.eq (i32.load8_u (i32.const 0)) (i32.const 9)))
        (call $check (i32.eq (i32.load16_u (i32.const 16)) (i32.const 97)))
        (call $check (i32.eqz (i32.load8_u (i32.const 20000))))
        (call $check (i32.eq (global.get $stack) (i32.const 50000)))
        (call $check (i64.eq (global.get $long) (i64.const -2)))
        (call $check (f32.eq (global.get $float) (f32.const -1.5)))
        (call $check (f64.eq (global.get $double) (f64.const 1e300)))
        (call $check (i64x2.all_true (i64x2.eq (global.get $vector) (v128.const i64x2 3 -4))))
        (global.set $long (i64.const 0))";
    run_bytes(&by_hand(fields, &main, task), &["--slots", "1"]).success();
    assert_fault(&run_bytes(&by_hand(fields, ACTION, task), &[]), "trap", &["stage 0"]);
}

#[test]
fn half_a_line_is_printed_once_and_never_lost() {
    let output = closures("half-lines");
    output.success();
    for (text, times) in [("before, after\n", 1), ("before", 1), ("task 0\n", 1), ("task 2\n", 1)] {
        assert_eq!(output.stderr.matches(text).count(), times, "{text:?} in {}", output.stderr);
    }
}

#[test]
fn a_captured_generator_repeats_and_the_offered_ones_do_not() {
    let rows = closures("generators").rows();
    let distinct = |row: &Value| row.as_array().unwrap().iter().collect::<HashSet<_>>().len();
    // Captured, the partition's own, and one that a task-start hook reseeds.
    assert_eq!(rows.iter().map(distinct).collect::<Vec<_>>(), [1, 4, 4]);
    assert_eq!(closures("generators").rows(), rows);
}

#[test]
fn tasks_go_on_from_the_drivers_clock_and_have_its_arguments() {
    assert_eq!(closures("clock").rows(), [json!([true, ["job", "clock", "extra"]])]);
}

#[test]
fn a_tasks_writes_to_captured_state_vanish_but_a_counters_do_not() {
    let (in_tasks, in_driver, counter) = ([11, 11, 11], 10, 3);
    assert_eq!(closures("writes").rows(), [json!([in_tasks, in_driver, counter])]);
}

#[test]
fn a_lineage_ten_thousand_deep_runs() {
    assert_eq!(Run::new("unruly").args(["lineage", "10000"]).finish().rows(), [10_000]);
}

#[test]
fn a_seed_gives_the_random_bytes_that_it_did_in_the_first_release() {
    // Draws 3 bytes, then 70,000, and prints the first four and the last two as letters.
    let fields = "(memory 3)
        (func $letters (param $from i32) (param $to i32)
            (i32.store (local.get $to) (i32.add (i32.const 0x61616161) (i32.and (i32.const 0x0f0f0f0f)
                (i32.or (i32.load16_u (local.get $from))
                    (i32.shl (i32.load16_u (local.get $from)) (i32.const 12)))))))";
    let print = "(drop (call $random_get (i32.const 65536) (i32.const 3)))
        (drop (call $random_get (i32.const 65539) (i32.const 70000)))
        (call $letters (i32.const 65536) (i32.const 16)) (call $letters (i32.const 65538) (i32.const 20))
        (call $letters (i32.const 135537) (i32.const 24)) (i32.store8 (i32.const 28) (i32.const 10))
        (i32.store (i32.const 0) (i32.const 16)) (i32.store (i32.const 4) (i32.const 13))
        (drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))";
    let wasm = by_hand(fields, &format!("{print} {ACTION}"), print);
    let output = run_bytes(&wasm, &["--seed", "7", "--slots", "1", "--quiet"]);
    assert_eq!(output.stderr, "gjdkopfjhage\nbnfggpippddk\ngnjcdhmeommn\n");
}
