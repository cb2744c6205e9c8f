//! Unusual modules under `--profile`, which rewrites them once more.

use super::*;

/// A compiler's output always has one, and a module without any is not rewritten.
const GLOBAL: &str = "(global (mut i32) (i32.const 0))";

#[test]
fn the_rewrite_keeps_tables_tail_calls_and_the_modules_own_memory() {
    let fields = format!(
        r#"{GLOBAL} (memory 1) (table funcref (elem $pair)) (data $passive "\07")
        (func $pair (result i32 i32) (br 0 (i32.const 3) (i32.const 4)))
        (func $tail (result i32 i32) (return_call_indirect (result i32 i32) (i32.const 0)))"#
    );
    let task = "(memory.init $passive (i32.const 8) (i32.const 0) (i32.const 1))
        (call $check (i32.eq (i32.add (call $tail)) (i32.load8_u (i32.const 8))))
        (call $check (i32.eq (memory.size) (i32.const 1)))
        (call $check (i32.eq (memory.grow (i32.const 1)) (i32.const 1)))";
    run_bytes(&by_hand(&fields, ACTION, task), &["--profile"]).success();
    run_bytes(&by_hand("", ACTION, ""), &["--profile"]).success();
}

#[test]
fn a_deep_stack_of_unnamed_functions_is_sampled_and_can_be_stopped() {
    // After the prelude's six imports and two functions.
    let dive = "(func (param i32)
        (if (local.get 0) (then (call 8 (i32.sub (local.get 0) (i32.const 1))))) (loop (br 0)))";
    let wasm = by_hand(&format!("{GLOBAL} {dive}"), ACTION, "(call 8 (i32.const 1000))");
    let output = run_bytes(&wasm, &["--profile", "--timeout", "1"]);
    assert_fault(&output, "timeout", &["%  function 8\n"]);
}

#[test]
fn a_module_cannot_import_what_the_profiler_uses() {
    for import in [r#""sample" (func (param i32) (result i32))"#, r#""clock" (memory 0 1 shared)"#]
    {
        let text = format!(
            r#"(module (import "wisk_profiler" {import}) (memory 1) (func (export "_start")))"#
        );
        let wasm = wat::parse_str(text).unwrap();
        assert_fault(&run_bytes(&wasm, &[]), "invalid_module", &[]);
        assert_fault(&run_bytes(&wasm, &["--profile"]), "profile_failed", &[]);
    }
    let small_pages = by_hand("(memory 65536 (pagesize 1))", "", "");
    assert_fault(&run_bytes(&small_pages, &[]), "invalid_module", &["page size"]);
}

#[test]
fn a_failure_to_compile_for_the_profiler_has_a_code_of_its_own() {
    let output = run_bytes(&slow_to_compile(), &["--profile", "--limit", "compile_mb=50"]);
    assert_fault(&output, "profile_failed", &["compile_mb=50"]);
}
