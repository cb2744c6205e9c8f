//! Each limit ends the job that passes it, with its own code.

use super::*;

#[test]
fn each_limit_on_a_job_has_its_own_code() {
    for (limit, case, code) in [
        ("partitions=99", "partitions 100", "partition_limit"),
        ("plan_mb=1", "lineage 10000", "plan_too_large"),
        ("plan_depth=50", "lineage 50", "plan_too_deep"),
        ("snapshot_mb=2", "capture 3", "snapshot_limit"),
        ("shuffle_mb=1", "shuffle 2", "shuffle_limit"),
        ("cache_mb=1", "cache 2", "cache_limit"),
        ("output_mb=1", "save 2", "output_limit"),
        ("collect_mb=1", "collect 2", "collect_limit"),
        ("result_rows=999", "rows 1000", "result_rows_limit"),
        ("result_mb=1", "rows 2000", "result_bytes_limit"),
        ("log_mb=1", "print 2000", "log_limit"),
        ("counters=9", "counters 10", "counter_limit"),
    ] {
        let run = || Run::new("unruly").args(case.split(' '));
        let (name, value) = limit.split_once('=').unwrap();
        assert_fault(&run().flags(["--limit", limit]).finish(), code, &[name]);
        let higher = format!("{name}={}", value.parse::<u32>().unwrap() + 4);
        run().flags(["--limit", &higher]).finish().success();
    }
}

#[test]
fn each_limit_on_a_module_or_its_streams_has_its_own_code() {
    let spill = r#"(call $ask `"create_spill"`)"#;
    let write = "(drop (call $write (i32.const 2) (i32.const 0) (i32.const 0) (i32.const 65536)))";
    let elements = format!("(elem func {})", "$check ".repeat(10));
    for (limit, wasm, code) in [
        (
            "module_mb=1",
            by_hand("", &format!("`{}` return", "x".repeat(1 << 20)), ""),
            "module_too_large",
        ),
        ("compile_secs=1", slow_to_compile(), "compile_timeout"),
        ("compile_mb=50", slow_to_compile(), "compile_memory"),
        ("table_elements=9", by_hand("(table 5 funcref) (table 5 funcref)", "", ""), "table_limit"),
        ("table_elements=9", by_hand(&elements, "", ""), "table_limit"),
        ("streams=3", by_hand("", ACTION, &spill.repeat(4)), "stream_limit"),
        ("spill_mb=1", by_hand("", ACTION, &format!("{spill}{}", write.repeat(17))), "spill_limit"),
    ] {
        assert_fault(&run_bytes(&wasm, &["--limit", limit]), code, &[limit]);
    }
}

#[test]
fn the_operator_sets_the_default_and_the_ceiling_of_memory_and_time() {
    for (flags, case, code, said) in [
        ("--limit default_memory_mb=20", "allocate", "out_of_memory", "20 MiB"),
        ("--limit memory_mb=30 --memory 90", "allocate", "out_of_memory", "30 MiB"),
        ("--limit default_timeout_secs=1", "sleep", "timeout", "of 1s"),
        ("--limit timeout_secs=1 --timeout 9000", "sleep", "timeout", "of 1s"),
    ] {
        assert_fault(
            &Run::new("unruly").flags(flags.split(' ')).args([case]).finish(),
            code,
            &[said],
        );
    }
}

/// Runs `on_return` in each of 100,000 nested calls.
fn recursion(on_return: &str) -> Vec<u8> {
    let function = format!(
        "(global $state (mut i64) (i64.const 0))
        (func $down (param i32)
            (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1)))))
            {on_return})"
    );
    by_hand(&function, "(call $down (i32.const 100000))", "")
}

#[test]
fn the_operator_sets_the_stack() {
    run_bytes(&recursion(""), &[]).success();
    assert_fault(&run_bytes(&recursion(""), &["--limit", "stack_mb=1"]), "stack_overflow", &[]);
}

#[test]
fn code_with_no_loop_is_stopped_too() {
    let divide = "i64.const -1 global.get $state i64.const 3 i64.or i64.div_u global.set $state ";
    let fill = "(drop (memory.grow (i32.sub (i32.const 1024) (memory.size))))
        (memory.fill (i32.const 0) (i32.const 1) (i32.const 0x4000000))";
    for on_return in [&divide.repeat(30_000), fill] {
        assert_fault(&run_bytes(&recursion(on_return), &["--timeout", "1"]), "timeout", &[]);
    }
}

#[test]
fn a_long_log_keeps_its_head_and_its_tail() {
    let output =
        Run::new("unruly").flags(["--limit", "log_kept_mb=1"]).args(["print", "3000"]).finish();
    output.success();
    let has = |text| output.stderr.contains(text);
    assert!(has("line 0 ") && has("bytes of the log are left out") && has("line 2999 "));
    assert!(!has("line 1500 "));
}
