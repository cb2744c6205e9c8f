//! `memory.copy`, whose short cases the engine rewrites.

use super::*;

/// `$copy` has a parameter and a local of its own, which the rewrite's locals must leave alone.
const COPY: &str = "
    (memory 1)
    (func $copy (param $target i32) (param $source i32) (param $length i32) (local $kept i32)
        (local.set $kept (local.get $length))
        (memory.copy (local.get $target) (local.get $source) (local.get $length))
        (call $check (i32.eq (local.get $kept) (local.get $length))))";

fn copy(target: i32, source: i32, length: i32) -> String {
    format!("(call $copy (i32.const {target}) (i32.const {source}) (i32.const {length}))")
}

#[test]
fn a_copy_of_any_length_and_overlap_changes_exactly_its_target() {
    // Each of 200 bytes starts as its own offset. The source is at 80, and the target at any of 30 to 130.
    let main = "
        (local $length i32) (local $target i32) (local $at i32)
        (loop $lengths
            (local.set $target (i32.const 30))
            (loop $targets
                (local.set $at (i32.const 0))
                (loop $fill
                    (i32.store8 offset=1000 (local.get $at) (local.get $at))
                    (br_if $fill (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (i32.const 200))))
                (call $copy (i32.add (local.get $target) (i32.const 1000)) (i32.const 1080) (local.get $length))
                (local.set $at (i32.const 0))
                (loop $compare
                    (call $check (i32.eq (i32.load8_u offset=1000 (local.get $at)) (select
                        (i32.add (i32.sub (local.get $at) (local.get $target)) (i32.const 80))
                        (local.get $at)
                        (i32.lt_u (i32.sub (local.get $at) (local.get $target)) (local.get $length)))))
                    (br_if $compare (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (i32.const 200))))
                (br_if $targets (i32.le_u (local.tee $target (i32.add (local.get $target) (i32.const 1))) (i32.const 130))))
            (br_if $lengths (i32.le_u (local.tee $length (i32.add (local.get $length) (i32.const 1))) (i32.const 40))))";
    run_bytes(&by_hand(COPY, main, ""), &[]).success();
}

#[test]
fn a_copy_may_reach_the_end_of_the_memory_and_no_further() {
    for length in [0, 1, 3, 4, 16, 17, 32, 33] {
        let last = (1 << 16) - length;
        let within = copy(last, 0, length) + &copy(0, last, length);
        run_bytes(&by_hand(COPY, &within, ""), &[]).success();
        for past in [copy(last + 1, 0, length), copy(0, last + 1, length), copy(-1, 0, length)] {
            assert_fault(&run_bytes(&by_hand(COPY, &past, ""), &[]), "trap", &["out of bounds"]);
        }
    }
}
